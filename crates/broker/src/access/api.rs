//! The credentials of the REST interface.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use brooklet_core::data::{Timestamp, hex};
use parking_lot::RwLock;
use ring::digest::{SHA256, digest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::JwtKeys;

const HASH_PREFIX: &str = "sha256:";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    #[default]
    ReadOnly,
    /// For a device: it opens the push listener, and nothing of the REST interface.
    Push,
    Admin,
}

/// Whoever sent a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Caller {
    /// The token's name, or a JWT's issuer.
    pub name: Option<Arc<str>>,
    pub role: Role,
}

/// One of the `[api_tokens]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    #[serde(default)]
    role: Role,
    hash: TokenHash,
}

/// A token is too random to be guessed, so a fast hash will do, and so will comparing it in variable time.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
struct TokenHash(String);

impl TokenHash {
    fn of(token: &str) -> Self {
        let digest = digest(&SHA256, token.as_bytes());
        Self(format!("{HASH_PREFIX}{}", hex(digest.as_ref())))
    }
}

impl TryFrom<String> for TokenHash {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim().to_ascii_lowercase();
        match text.strip_prefix(HASH_PREFIX) {
            Some(digits) if digits.len() == 64 && digits.bytes().all(|it| it.is_ascii_hexdigit()) => Ok(Self(text)),
            _ => {
                Err("it must be `sha256:` and 64 hex digits, never the token itself; `brooklet token NAME` makes both")
            }
        }
    }
}

/// A token, and its hash for the configuration.
pub fn new_token() -> std::io::Result<(String, String)> {
    let token = format!("brk_{}", BASE64_URL_SAFE_NO_PAD.encode(super::random::<32>()?));
    let TokenHash(hash) = TokenHash::of(&token);
    Ok((token, hash))
}

/// By default there are none, and everyone is an admin.
#[derive(Clone, Default)]
pub struct Credentials {
    pub tokens: BTreeMap<String, Token>,
    pub jwt_keys: JwtKeys,
    pub needs_certificate: bool,
}

/// A listener's credentials, which can be replaced while it runs.
#[derive(Clone, Default)]
pub struct SharedCredentials(Arc<RwLock<Arc<Credentials>>>);

impl From<Credentials> for SharedCredentials {
    fn from(credentials: Credentials) -> Self {
        Self(Arc::new(RwLock::new(Arc::new(credentials))))
    }
}

impl SharedCredentials {
    pub fn current(&self) -> Arc<Credentials> {
        self.0.read().clone()
    }

    pub fn replace(&self, credentials: Arc<Credentials>) {
        *self.0.write() = credentials;
    }
}

/// Why a caller is not let in. Each text starts with a word for programs, as eKuiper's do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuthError {
    #[error("missing_certificate: connect with a client certificate from the server's `client_ca`")]
    MissingCertificate,
    #[error("missing_token: send `Bearer` and a token in the header `Authorization`")]
    MissingToken,
    #[error("invalid_token: {0}")]
    InvalidToken(&'static str),
}

impl Credentials {
    pub fn are_asked_for(&self) -> bool {
        self.needs_certificate || self.needs_token()
    }

    fn needs_token(&self) -> bool {
        !self.tokens.is_empty() || !self.jwt_keys.is_empty()
    }

    /// The names of two tokens that are the same, of which only one's role could count.
    pub fn twins(&self) -> Option<(&str, &str)> {
        let mut names = BTreeMap::new();
        self.tokens.iter().find_map(|(name, token)| Some((names.insert(&token.hash.0, name.as_str())?, name.as_str())))
    }

    /// `authorization` is the header of that name.
    pub fn identify(&self, authorization: &str, is_certified: bool, now: Timestamp) -> Result<Caller, AuthError> {
        if self.needs_certificate && !is_certified {
            return Err(AuthError::MissingCertificate);
        }
        if !self.needs_token() {
            return Ok(Caller { name: None, role: Role::Admin });
        }
        // eKuiper's clients send the token bare.
        let token = match authorization.trim().split_once(' ') {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim(),
            _ => authorization.trim(),
        };
        if token.is_empty() {
            return Err(AuthError::MissingToken);
        }
        let hash = TokenHash::of(token);
        if let Some((name, known)) = self.tokens.iter().find(|(_, known)| known.hash == hash) {
            return Ok(Caller { name: Some(name.as_str().into()), role: known.role });
        }
        let issuer = match token.contains('.') && !self.jwt_keys.is_empty() {
            true => self.jwt_keys.verify(token, now),
            false => Err("it is not among `api_tokens`; the server reads them when it starts, and at SIGHUP"),
        };
        let caller = issuer.map(|issuer| Caller { name: Some(issuer.into()), role: Role::Admin });
        caller.map_err(AuthError::InvalidToken)
    }
}

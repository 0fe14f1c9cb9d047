//! Password hashes: PBKDF2 with SHA-512, written as Mosquitto 2 writes them, so that its users can move.

use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{Context, SHA256, SHA512_OUTPUT_LEN};
use ring::pbkdf2::{self, PBKDF2_HMAC_SHA512};
use serde::Deserialize;

#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct PasswordHash {
    rounds: NonZeroU32,
    salt: Vec<u8>,
    hash: [u8; SHA512_OUTPUT_LEN],
}

impl PasswordHash {
    /// What OWASP advises for this function.
    pub const ROUNDS: u32 = 210_000;
    /// More would keep every other login waiting.
    pub const MAX_ROUNDS: u32 = 10_000_000;

    pub fn new(password: &[u8], rounds: NonZeroU32) -> std::io::Result<Self> {
        let salt = super::random::<12>()?.to_vec();
        let mut hash = [0; SHA512_OUTPUT_LEN];
        pbkdf2::derive(PBKDF2_HMAC_SHA512, rounds, &salt, password, &mut hash);
        Ok(Self { rounds, salt, hash })
    }

    /// Slow on purpose.
    pub(super) fn is_of(&self, password: &[u8]) -> bool {
        pbkdf2::verify(PBKDF2_HMAC_SHA512, self.rounds, &self.salt, password, &self.hash).is_ok()
    }

    /// A quick digest by which a password that has passed is known again. It is never stored. No
    /// client knows the salt, so the time that comparing it takes tells nothing.
    pub(super) fn fingerprint(&self, password: &[u8]) -> Vec<u8> {
        let mut digest = Context::new(&SHA256);
        [&self.salt, &self.hash[..], password].into_iter().for_each(|part| digest.update(part));
        digest.finish().as_ref().to_vec()
    }

    pub fn to_text(&self) -> String {
        format!("$7${}${}${}", self.rounds, BASE64_STANDARD.encode(&self.salt), BASE64_STANDARD.encode(self.hash))
    }

    fn parse(text: &str) -> Option<Self> {
        let ["", "7", rounds, salt, hash] = text.trim().split('$').collect::<Vec<_>>()[..] else { return None };
        Some(Self {
            rounds: rounds.parse().ok().filter(|rounds: &NonZeroU32| rounds.get() <= Self::MAX_ROUNDS)?,
            salt: BASE64_STANDARD.decode(salt).ok()?,
            hash: BASE64_STANDARD.decode(hash).ok()?.try_into().ok()?,
        })
    }
}

impl TryFrom<String> for PasswordHash {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text)
            .ok_or("it must be a hash that starts with `$7$`, never the password; `brooklet user NAME` makes one")
    }
}

impl std::fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(brooklet_core::secrets::HIDDEN)
    }
}

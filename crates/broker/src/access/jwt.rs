//! eKuiper's tokens: a JWT signed with RS256, whose issuer names a public key.
//!
//! Invariant: a token chooses only among the keys that the server has read. It never chooses a
//! path or an algorithm.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use brooklet_core::data::Timestamp;
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use serde_json::Value as Json;

use super::x509;

const AUDIENCE: &str = "eKuiper";

/// By issuer.
#[derive(Clone, Default)]
pub struct JwtKeys(BTreeMap<String, Vec<u8>>);

impl JwtKeys {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `pem` holds a public key in either form, or a certificate.
    pub fn add(&mut self, issuer: String, pem: &str) -> Result<(), &'static str> {
        let block = |label: &str| {
            let (_, rest) = pem.split_once(&format!("-----BEGIN {label}-----"))?;
            BASE64_STANDARD.decode(rest.split_once("-----END")?.0.split_whitespace().collect::<String>()).ok()
        };
        let key = block("RSA PUBLIC KEY")
            .or_else(|| x509::rsa_key_in_public_key(&block("PUBLIC KEY")?))
            .or_else(|| x509::rsa_key_in_certificate(&block("CERTIFICATE")?))
            .ok_or("it holds no RSA public key in PEM")?;
        if !x509::rsa_bits(&key).is_some_and(|bits| (2048..=8192).contains(&bits)) {
            return Err("its key must have from 2048 to 8192 bits");
        }
        self.0.insert(issuer, key);
        Ok(())
    }

    /// Returns the issuer.
    pub(super) fn verify(&self, token: &str, now: Timestamp) -> Result<&str, &'static str> {
        const MALFORMED: &str = "it is not a JWT";
        let bytes = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).map_err(|_| MALFORMED);
        let json = |part: &str| serde_json::from_slice::<Json>(&bytes(part)?).map_err(|_| MALFORMED);
        let (signed, signature) = token.rsplit_once('.').ok_or(MALFORMED)?;
        let (header, claims) = signed.split_once('.').ok_or(MALFORMED)?;
        let header = json(header)?;
        let claims = json(claims)?;
        let signature = bytes(signature)?;
        if header["alg"] != "RS256" {
            return Err("it must be signed with RS256");
        }
        let is_signed_by = |(_, key): &(_, &Vec<u8>)| {
            UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key).verify(signed.as_bytes(), &signature).is_ok()
        };
        let named = claims["iss"].as_str().and_then(|issuer| self.0.get_key_value(issuer));
        let (issuer, _) =
            named.filter(is_signed_by).ok_or("its `iss` names no file in `jwt_keys` whose key signed it")?;
        check_claims(&claims, now).map(|()| issuer.as_str())
    }
}

pub(super) fn check_claims(claims: &Json, now: Timestamp) -> Result<(), &'static str> {
    let has_come = |name: &str| match &claims[name] {
        Json::Null => Ok(None),
        time => {
            time.as_f64().map(|seconds| Some(seconds * 1000.0 <= now as f64)).ok_or("`exp` and `nbf` must be numbers")
        }
    };
    let audience = &claims["aud"];
    if audience != AUDIENCE && !audience.as_array().is_some_and(|all| all.iter().any(|it| it == AUDIENCE)) {
        Err("its `aud` must include eKuiper")
    } else if has_come("exp")? == Some(true) {
        Err("it has expired")
    } else if has_come("nbf")? == Some(false) {
        Err("it is not valid yet; check the clocks")
    } else {
        Ok(())
    }
}

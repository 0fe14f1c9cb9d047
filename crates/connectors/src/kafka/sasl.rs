//! Logins: SASL PLAIN, and SCRAM as in RFC 5802.

use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use brooklet_core::settings::{Props, SettingError};
use ring::{digest, hmac, pbkdf2};

use super::error::BrokerError;

/// RFC 7677 asks for the least. Kafka allows 16,384 at most, and far more would only hold a thread up.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=100_000;

/// A way to log in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }
}

/// A user, and how it proves who it is.
#[derive(Clone)]
pub struct Login {
    pub mechanism: Mechanism,
    user: String,
    password: String,
}

impl Login {
    pub fn take(props: &mut Props) -> Result<Option<Self>, SettingError> {
        let choices = [
            ("none", None),
            ("plain", Some(Mechanism::Plain)),
            ("scram", Some(Mechanism::ScramSha512)),
            ("scram-sha-256", Some(Mechanism::ScramSha256)),
            ("scram-sha-512", Some(Mechanism::ScramSha512)),
        ];
        let mechanism = props.take_choice("saslAuthType", &choices)?.flatten();
        let user = props.take::<String>("saslUserName")?;
        let password = props.take::<String>("password")?.or(props.take("saslPassword")?);
        match (mechanism, user, password) {
            (None, None, None) => Ok(None),
            (None, ..) => {
                let warning = "`saslUserName` and `password` have no effect until `saslAuthType` is plain or scram";
                props.warn_about("saslAuthType", warning);
                Ok(None)
            }
            (Some(mechanism), Some(user), Some(password)) => Ok(Some(Self { mechanism, user, password })),
            _ => Err(SettingError::about("saslAuthType", "`saslAuthType` needs both `saslUserName` and `password`")),
        }
    }

    /// The one message of PLAIN.
    pub fn plain(&self) -> String {
        format!("\0{}\0{}", self.user, self.password)
    }
}

/// A SCRAM login that has begun.
pub struct Scram {
    login: Login,
    nonce: String,
}

/// The client's last message of SCRAM, and the answer that only a server which knows the password can give.
pub struct Proof {
    pub message: String,
    pub expected_answer: String,
}

impl Scram {
    pub fn new(login: Login, nonce: String) -> Self {
        Self { login, nonce }
    }

    fn introduction(&self) -> String {
        format!("n={},r={}", self.login.user.replace('=', "=3D").replace(',', "=2C"), self.nonce)
    }

    pub fn first_message(&self) -> String {
        format!("n,,{}", self.introduction())
    }

    /// Answers the server's first message. This blocks for some milliseconds.
    pub fn prove(&self, challenge: &[u8]) -> Result<Proof, BrokerError> {
        let challenge = str::from_utf8(challenge).map_err(|_| BrokerError::Scram)?;
        let field = |start: &str| challenge.split(',').find_map(|field| field.strip_prefix(start));
        let nonce = field("r=").filter(|nonce| nonce.starts_with(&self.nonce));
        let salt = field("s=").and_then(|salt| BASE64_STANDARD.decode(salt).ok());
        let iterations = field("i=").and_then(|count| count.parse::<u32>().ok());
        let iterations = iterations.filter(|count| ITERATIONS.contains(count)).and_then(NonZeroU32::new);
        let (Some(nonce), Some(salt), Some(iterations)) = (nonce, salt, iterations) else {
            return Err(BrokerError::Scram);
        };

        let (derivation, signing) = match self.login.mechanism {
            Mechanism::ScramSha256 => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            _ => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
        };
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(signing, key), text.as_bytes());
        let mut salted = vec![0; signing.digest_algorithm().output_len()];
        pbkdf2::derive(derivation, iterations, &salt, self.login.password.as_bytes(), &mut salted);

        let unsigned = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unsigned}", self.introduction());
        let client_key = sign(&salted, "Client Key");
        let stored_key = digest::digest(signing.digest_algorithm(), client_key.as_ref());
        let signature = sign(stored_key.as_ref(), &transcript);
        let proof = Vec::from_iter(client_key.as_ref().iter().zip(signature.as_ref()).map(|(key, mask)| key ^ mask));
        let server_signature = sign(sign(&salted, "Server Key").as_ref(), &transcript);
        Ok(Proof {
            message: format!("{unsigned},p={}", BASE64_STANDARD.encode(proof)),
            expected_answer: format!("v={}", BASE64_STANDARD.encode(server_signature)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scram() -> Scram {
        let login = Login { mechanism: Mechanism::ScramSha256, user: "user".into(), password: "pencil".into() };
        Scram::new(login, "rOprNGfwEbeRWgbNEkqO".into())
    }

    #[test]
    fn the_exchange_of_rfc_7677_comes_out() {
        assert_eq!(scram().first_message(), "n,,n=user,r=rOprNGfwEbeRWgbNEkqO");
        let challenge = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
        let proof = scram().prove(challenge.as_bytes()).unwrap();
        assert!(proof.message.ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="), "{}", proof.message);
        assert_eq!(proof.expected_answer, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
    }

    #[test]
    fn a_challenge_that_is_foreign_weak_or_endless_is_refused() {
        let ours = "r=rOprNGfwEbeRWgbNEkqOx,s=AAAA";
        for challenge in ["", "r=other,s=AAAA,i=4096", &format!("{ours},i=1"), &format!("{ours},i=4000000000")] {
            assert!(scram().prove(challenge.as_bytes()).is_err(), "{challenge}");
        }
    }
}

//! Who a caller is, and what it may do: API tokens and JWTs, and the broker's users.
//!
//! Invariant: the configuration holds only hashes and public keys, and no credential that a caller
//! sends reaches an error or the log.

mod api;
mod jwt;
mod password;
#[cfg(test)]
mod tests;
mod users;
mod x509;

pub use api::{AuthError, Caller, Credentials, Role, SharedCredentials, Token, new_token};
pub use jwt::JwtKeys;
pub use password::PasswordHash;
use ring::rand::{SecureRandom, SystemRandom};
pub use users::{Admission, Login, Logins, Pattern, Rights, Users};
pub use x509::common_name;
pub(crate) use x509::public_key_in_certificate;

fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| std::io::Error::other("the system gives no random numbers"))?;
    Ok(bytes)
}

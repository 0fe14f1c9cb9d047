//! Listening on sockets: TLS, and the one loop that serves HTTP.
//!
//! Invariant: a peer cannot hold a connection by doing nothing, unless it is the server's turn to speak.

pub mod certificates;
#[cfg(feature = "http")]
pub mod http;
mod pem;
#[cfg(feature = "http")]
mod stalls;
#[cfg(all(test, feature = "http"))]
mod tests;
mod tls;

pub use pem::{Pem, provider};
pub use tls::{ClientCertificates, ServerTls};

/// After a failure to accept. The usual cause is a lack of file descriptors, which trying again at once does not cure.
pub const PAUSE_AFTER_FAILURE: std::time::Duration = std::time::Duration::from_millis(100);

/// The first ten times, and then ever more rarely, so that a peer cannot fill the log.
pub fn is_worth_logging(count: u64) -> bool {
    count <= 10 || count.is_power_of_two()
}

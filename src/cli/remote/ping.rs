//! `brooklet ping`: a health check that needs no other program in the image.

use std::time::Duration;

use super::client::Remote;
use crate::cli::Failure;
use crate::cli::config::{Config, Flags};

const TIMEOUT: Duration = Duration::from_secs(3);

pub fn run(flags: &Flags) -> Result<(), Failure> {
    Remote::default().local_client(&Config::load(flags)?)?.with_timeout(TIMEOUT).get("/ping").map(drop)
}

//! `brooklet ping`: a health check that needs no other program in the image.

use std::time::{Duration, Instant};

use super::client::Remote;
use crate::cli::Failure;
use crate::cli::config::{Config, Flags};

const TIMEOUT: Duration = Duration::from_secs(3);
const START_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Arguments {
    /// Keep trying for up to 30 seconds, for a server that is starting
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let client = Remote::default().local_client(&Config::load(&arguments.flags)?)?.with_timeout(TIMEOUT);
    let started = Instant::now();
    loop {
        match client.get("/ping") {
            Err(_) if arguments.wait && started.elapsed() < START_TIMEOUT => std::thread::sleep(RETRY_PAUSE),
            outcome => return outcome.map(drop),
        }
    }
}

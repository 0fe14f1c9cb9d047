//! A Mosquitto of a test's own, on a free loopback port. It keeps nothing across a restart.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

const CONFIG_FILE: &str = "mosquitto.conf";
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Mosquitto {
    folder: TempDir,
    port: u16,
    process: Option<Child>,
}

impl Mosquitto {
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// `settings` are further lines of its configuration.
    pub fn start_with(settings: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = tempfile::tempdir().unwrap();
        // By default it drops what a subscriber is 1,000 messages behind with.
        let config = format!("listener {port} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\n{settings}\n");
        std::fs::write(folder.path().join(CONFIG_FILE), config).unwrap();
        let mut mosquitto = Self { folder, port, process: None };
        mosquitto.restart();
        mosquitto
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Without warning, as a crash would.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().ok();
            process.wait().ok();
        }
    }

    /// Kills it if it is running, and returns once it listens on the same port again.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(program());
        command.arg("-c").arg(self.folder.path().join(CONFIG_FILE)).stdout(Stdio::null()).stderr(Stdio::null());
        let process = self.process.insert(command.spawn().unwrap());
        let started = Instant::now();
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            assert_eq!(process.try_wait().unwrap(), None, "mosquitto ended at its start");
            assert!(started.elapsed() < PATIENCE, "mosquitto does not listen");
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Mosquitto {
    fn drop(&mut self) {
        self.kill();
    }
}

fn program() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain([PathBuf::from("/usr/sbin")]);
    folders.map(|folder| folder.join("mosquitto")).find(|file| file.is_file()).expect("mosquitto is not installed")
}

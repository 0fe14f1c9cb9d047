//! A Mosquitto of a test's own, on a free loopback port. It keeps nothing across a restart.

use std::fs::File;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use tempfile::TempDir;

const CONFIG_FILE: &str = "mosquitto.conf";
const TIMEOUT: Duration = Duration::from_secs(20);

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
        // Another test can take the port between its being found and Mosquitto binding it.
        let attempt = |_| {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let folder = tempfile::tempdir().unwrap();
            // By default it drops what a subscriber is 1,000 messages behind with.
            let basics = format!("listener {port} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0");
            std::fs::write(folder.path().join(CONFIG_FILE), format!("{basics}\nlog_dest stderr\n{settings}\n"))
                .unwrap();
            let mut mosquitto = Self { folder, port, process: None };
            mosquitto.launch().then_some(mosquitto)
        };
        (0..5).find_map(attempt).expect("mosquitto ends at its start")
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
        assert!(self.launch(), "mosquitto ends at its start");
    }

    /// Goes by its log, because whoever answers on the port may be someone else.
    fn launch(&mut self) -> bool {
        let log = self.folder.path().join("log");
        let mut command = Command::new(program());
        command.arg("-c").arg(self.folder.path().join(CONFIG_FILE)).stderr(File::create(&log).unwrap());
        let process = self.process.insert(command.spawn().unwrap());
        let started = Instant::now();
        while !std::fs::read_to_string(&log).unwrap().lines().any(|line| line.ends_with(" running")) {
            if process.try_wait().unwrap().is_some() {
                return false;
            }
            assert!(started.elapsed() < TIMEOUT, "mosquitto does not start");
            std::thread::sleep(Duration::from_millis(5));
        }
        true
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

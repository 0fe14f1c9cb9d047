//! Real database servers, each in a temporary folder and on a free loopback port.

use std::fs::{self, File};
use std::io::Write as _;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// With every character that a URL or a string could trip on.
pub const PASSWORD: &str = "s3cret p@ss:/#?%+";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product {
    MariaDb,
    Postgres,
    Redis,
}

/// Its user is `gateway`, and its database `plant`.
pub struct Server {
    pub port: u16,
    product: Product,
    folder: TempDir,
    process: Option<Child>,
    has_tls: bool,
}

fn output_of(command: &mut Command, input: &str) -> Result<String, String> {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

impl Server {
    pub fn start(product: Product) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut server = Self { port, product, folder: tempfile::tempdir().unwrap(), process: None, has_tls: false };
        let install = match product {
            Product::MariaDb => {
                let mut install = server.mariadb("mariadb-install-db");
                output_of(install.args(["--auth-root-authentication-method=normal", "--skip-test-db"]), "")
            }
            Product::Postgres => {
                let options = ["-U", "admin", "-E", "UTF8", "--no-locale", "--no-sync", "--auth-local=trust"];
                output_of(server.postgres("initdb").args(options).arg("--auth-host=scram-sha-256"), "")
            }
            Product::Redis => Ok(String::new()),
        };
        install.unwrap();
        server.restart();
        let setup = match product {
            Product::MariaDb => format!(
                "CREATE DATABASE plant CHARACTER SET utf8mb4; CREATE USER gateway@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';
                 GRANT SELECT ON plant.* TO gateway@'127.0.0.1'"
            ),
            Product::Postgres => {
                format!("CREATE DATABASE plant; CREATE USER gateway PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data")
            }
            Product::Redis => String::new(),
        };
        server.client(false, &setup).unwrap();
        server
    }

    /// Restarts a database with a certificate and its key, in PEM. It still takes plain connections too.
    #[allow(dead_code, reason = "the unit tests share this file, and do not call it")]
    pub fn offer_tls(&mut self, certificate: &str, key: &str) {
        let owner = self.folder.path().metadata().unwrap();
        for (name, text) in [("tls.pem", certificate), ("tls.key", key)] {
            fs::write(self.path(name), text).unwrap();
            fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o600)).unwrap();
            chown(self.path(name), Some(owner.uid()), Some(owner.gid())).unwrap();
        }
        self.has_tls = true;
        self.restart();
    }

    /// Runs statements, or Redis commands one to a line, and returns what they print.
    pub fn run(&self, script: &str) -> String {
        self.client(true, script).unwrap()
    }

    /// Its address and login, as parameters of a dictionary's source.
    pub fn parameters(&self) -> Vec<(&'static str, String)> {
        let mut parameters = vec![("HOST", "127.0.0.1".into()), ("PORT", self.port.to_string())];
        parameters.push(("PASSWORD", PASSWORD.into()));
        if self.product != Product::Redis {
            parameters.extend([("USER", "gateway".into()), ("DB", "plant".into())]);
        }
        parameters
    }

    /// How many queries for keys it has been sent, by its own account. Redis counts from its last start.
    pub fn key_queries(&self) -> usize {
        let count = |file: &str, marks: [&str; 2]| {
            let log = fs::read(self.path(file)).unwrap();
            String::from_utf8_lossy(&log).lines().filter(|line| marks.iter().all(|mark| line.contains(mark))).count()
        };
        match self.product {
            Product::MariaDb => count("queries", ["Execute", "k.n"]),
            Product::Postgres => count("log", ["execute", "= ANY(CAST($1"]),
            Product::Redis => {
                let metrics = self.client(true, "INFO commandstats").unwrap();
                let calls = metrics.split_once("cmdstat_mget:calls=").and_then(|(_, rest)| rest.split_once(','));
                calls.map_or(0, |(calls, _)| calls.parse().unwrap())
            }
        }
    }

    /// Without warning to its clients.
    pub fn kill(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        match self.product {
            // The one signal on which it takes its child processes along at once.
            Product::Postgres => _ = Command::new("sh").args(["-c", &format!("kill -QUIT {}", process.id())]).status(),
            Product::MariaDb | Product::Redis => _ = process.kill(),
        }
        let _ = process.wait();
    }

    /// Returns once it answers.
    pub fn restart(&mut self) {
        self.kill();
        let port = self.port.to_string();
        let (mut command, greeting) = match self.product {
            Product::MariaDb => (self.mariadb("/usr/sbin/mariadbd"), "SELECT 1"),
            Product::Postgres => (self.postgres("postgres"), "SELECT 1"),
            Product::Redis => (Command::new("redis-server"), "DBSIZE"),
        };
        match self.product {
            Product::MariaDb => command
                .args(["--bind-address=127.0.0.1", "--skip-name-resolve", "--general-log", "--port", &port])
                .arg(format!("--socket={}", self.path("socket").display()))
                .arg(format!("--general-log-file={}", self.path("queries").display())),
            Product::Postgres => command
                .args(["-h", "127.0.0.1", "-p", &port, "-F", "-c", "log_statement=all", "-k"])
                .arg(self.folder.path())
                .args(["-c", "log_parameter_max_length=0"]),
            Product::Redis => command
                .args(["--bind", "127.0.0.1", "--port", &port, "--appendonly", "yes", "--requirepass", PASSWORD])
                .current_dir(self.folder.path()),
        };
        if self.has_tls {
            let [certificate, key] = ["tls.pem", "tls.key"].map(|name| self.path(name).display().to_string());
            match self.product {
                Product::Postgres => command.args([
                    "-l".into(),
                    format!("--ssl_cert_file={certificate}"),
                    format!("--ssl_key_file={key}"),
                ]),
                _ => command.args([format!("--ssl-cert={certificate}"), format!("--ssl-key={key}")]),
            };
        }
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let process = command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn();
        self.process = Some(process.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", self.product)));
        let deadline = Instant::now() + Duration::from_secs(120);
        while !self.client(false, greeting).is_ok_and(|reply| reply.trim().parse::<u64>().is_ok()) {
            let is_running = self.process.as_mut().is_some_and(|process| process.try_wait().unwrap().is_none());
            assert!(is_running && Instant::now() < deadline, "{}", fs::read_to_string(self.path("log")).unwrap());
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn mariadb(&self, program: &str) -> Command {
        let user = output_of(Command::new("id").arg("-un"), "").unwrap();
        let mut command = Command::new(program);
        command.args(["--no-defaults", "--innodb-log-file-size=8M", "--innodb-buffer-pool-size=32M"]);
        command.arg(format!("--user={}", user.trim())).arg(format!("--datadir={}", self.path("data").display()));
        command.arg(format!("--tmpdir={}", self.folder.path().display()));
        command
    }

    fn postgres(&self, program: &str) -> Command {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let installed = versions.map(|version| version.path().join("bin").join(program)).filter(|it| it.exists()).max();
        let mut command = Command::new(installed.unwrap_or_else(|| program.into()));
        command.arg("-D").arg(self.path("data")).current_dir(self.folder.path());
        // It refuses to run as root.
        const NOBODY: u32 = 65534;
        if matches!(self.folder.path().metadata().unwrap().uid(), 0 | NOBODY) {
            chown(self.folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn client(&self, in_plant: bool, script: &str) -> Result<String, String> {
        let port = self.port.to_string();
        match self.product {
            Product::MariaDb => output_of(
                Command::new("mariadb")
                    .args(["--no-defaults", "-N", "-u", "root", "--default-character-set=utf8mb4", "-S"])
                    .arg(self.path("socket"))
                    .args(in_plant.then_some("plant")),
                script,
            ),
            Product::Postgres => output_of(
                Command::new("psql")
                    .args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-U", "admin", "-p", &port, "-h"])
                    .arg(self.folder.path())
                    .arg(if in_plant { "plant" } else { "postgres" })
                    .env("PGCLIENTENCODING", "UTF8"),
                script,
            ),
            Product::Redis => output_of(
                Command::new("redis-cli").args(["-h", "127.0.0.1", "-p", &port]).env("REDISCLI_AUTH", PASSWORD),
                script,
            ),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

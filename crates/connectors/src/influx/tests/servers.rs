//! Real servers, which go away and return.

use std::fs;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use brooklet_connector::{ConnectivityState, DeliveryErrorKind};
use brooklet_core::data::{Row, Value, now};
use reqwest::header::HeaderMap;
use reqwest::{Method, Url};
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use super::{Action, Version, row};
use crate::http::{Client, Redirects, Request};

/// A tag's value with all that must be escaped.
const DEVICE: &str = "hall 1,row=2";

/// A server on a port and a folder of its own, which is killed when this is dropped.
struct Server {
    command: Command,
    process: Option<Child>,
    port: u16,
    _folder: TempDir,
}

impl Server {
    fn influxdb() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let port = free_port();
        let config = format!(
            "reporting-enabled = false\nbind-address = '127.0.0.1:{backup_port}'\n\
             [meta]\ndir = '{path}/meta'\n\
             [data]\ndir = '{path}/data'\nwal-dir = '{path}/wal'\n\
             [monitor]\nstore-enabled = false\n\
             [http]\nbind-address = '127.0.0.1:{port}'\nauth-enabled = true\n",
            backup_port = free_port(),
            path = folder.path().display(),
        );
        let config_path = folder.path().join("influxdb.conf");
        fs::write(&config_path, config).unwrap();
        let mut command = Command::new("influxd");
        command.arg("-config").arg(config_path);
        Self { command, process: None, port, _folder: folder }
    }

    fn victoria_metrics() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let port = free_port();
        let mut command = Command::new("victoria-metrics");
        command.arg(format!("-httpListenAddr=127.0.0.1:{port}")).arg("-memory.allowedBytes=64MB");
        command.arg("-storageDataPath").arg(folder.path());
        Self { command, process: None, port, _folder: folder }
    }

    async fn start(&mut self) {
        let process = self.command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        self.process = Some(process.expect("the server is installed"));
        self.until("/ping", |_| true).await;
    }

    /// Lets it save what it holds, which VictoriaMetrics does not do before it answers.
    fn stop(&mut self) {
        let mut process = self.process.take().unwrap();
        assert!(Command::new("sh").arg("-c").arg(format!("kill {}", process.id())).status().unwrap().success());
        process.wait().unwrap();
    }

    /// The body of a successful reply.
    async fn ask(&self, method: Method, route: &str) -> Option<String> {
        let url = Url::parse(&format!("http://127.0.0.1:{}{route}", self.port)).unwrap();
        let client = Client::take(&mut Default::default(), Redirects::Faithful).unwrap();
        let request = Request { method, url, headers: HeaderMap::new(), body: None };
        let reply = client.send(request, 1 << 20).await.ok()?.successful().ok()?;
        String::from_utf8(reply.body).ok()
    }

    /// Asks until the reply is the one that is wanted.
    async fn until(&self, route: &str, is_wanted: impl Fn(&str) -> bool) -> String {
        for _ in 0..600 {
            if let Some(body) = self.ask(Method::GET, route).await.filter(|body| is_wanted(body.as_str())) {
                return body;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        panic!("{route} never gives what is wanted");
    }

    async fn influxql(&self, statement: &str) -> Json {
        let route = format!("/query?u=gateway&p=s3cret&db=plant&epoch=ms&q={statement}");
        serde_json::from_str(&self.ask(Method::POST, &route).await.expect(statement)).unwrap()
    }

    /// Stops while `rows` are made at `made`, and returns to take them.
    async fn miss(&mut self, action: &mut Action, made: i64, rows: &[Row]) {
        self.stop();
        action.make(made, rows);
        // The first try may meet the old connection.
        action.deliver().await.unwrap_err();
        assert_eq!(action.deliver().await.unwrap_err().kind, DeliveryErrorKind::Unreachable);
        action.connectivity.down("as the engine notes it");
        self.start().await;
        action.deliver().await.unwrap();
        assert_eq!(action.connectivity.state(), ConnectivityState::Up);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            _ = process.kill();
            _ = process.wait();
        }
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs influxdb"]
async fn influxdb_gets_each_row_once_with_its_time_across_an_outage() {
    let mut server = Server::influxdb();
    server.start().await;
    server.influxql("CREATE USER gateway WITH PASSWORD 's3cret' WITH ALL PRIVILEGES").await;
    let props = |password: &str| json!({"username": "gateway", "password": password, "tags": {"device": DEVICE}});
    let note = r#"a "b", c\"#;
    let first = [Row::from_pairs([("v", Value::Whole(1)), ("count", Value::Int(1)), ("note", Value::from(note))])];

    let mut stranger = Action::open(Version::One, server.port, props("wrong")).unwrap();
    stranger.make(1_000, &first);
    assert!(stranger.deliver().await.unwrap_err().reason.contains("check `username` and `password`"));

    let mut action = Action::open(Version::One, server.port, props("s3cret")).unwrap();
    action.make(1_000, &first);
    assert!(action.deliver().await.unwrap_err().reason.contains("create the `database`"));
    server.influxql("CREATE DATABASE plant").await;
    action.deliver().await.unwrap();

    let missed = [json!(2.5), json!("not a float"), json!(3)].map(|v| row(json!({"v": v})));
    server.miss(&mut action, 2_000, &missed).await;

    assert_eq!(action.rejected(), [2]);
    assert!(action.progress.rejected[0].to_string().contains("field type conflict"));
    let stored = server.influxql("SELECT device, v, note FROM m").await;
    let expected = json!([[1_000, DEVICE, 1, note], [2_000, DEVICE, 2.5, null], [2_000, DEVICE, 3, null]]);
    assert_eq!(stored["results"][0]["series"][0]["values"], expected);
    let types = server.influxql("SHOW FIELD KEYS").await;
    let expected = json!([["count", "integer"], ["note", "string"], ["v", "float"]]);
    assert_eq!(types["results"][0]["series"][0]["values"], expected);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs victoria-metrics"]
async fn victoria_metrics_gets_each_row_once_with_its_time_across_an_outage() {
    let mut server = Server::victoria_metrics();
    server.start().await;
    let props = json!({"token": "s3cret", "tags": {"device": "{{.device}}"}, "fields": ["v"]});
    let mut action = Action::open(Version::Two, server.port, props).unwrap();
    let reading = |v: i64| [row(json!({"device": DEVICE, "v": v}))];
    // It drops what is older than a month.
    let start = now() - 60_000;
    let export = "/api/v1/export?match[]=m_v";

    action.make(start, &reading(1));
    action.deliver().await.unwrap();
    server.until(export, |body| !body.is_empty()).await;
    server.miss(&mut action, start + 1_000, &reading(2)).await;

    let series = server.until(export, |body| body.contains(&(start + 1_000).to_string())).await;
    let series: Json = serde_json::from_str(&series).unwrap();
    assert_eq!(series["metric"]["device"], DEVICE);
    assert_eq!(series["values"], json!([1, 2]));
    assert_eq!(series["timestamps"], json!([start, start + 1_000]));
}

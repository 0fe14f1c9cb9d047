//! Each network sink behind a relay that stalls, cuts, throttles and refuses at random.

use brooklet_broker::{Broker, BrokerConfig};
use brooklet_connector::Registry;
use brooklet_connector::contract::{BadMessage, Contract, End, Relay};
use brooklet_core::settings::Limits;
use serde_json::json;

use crate::tests::registry;

/// `BROOKLET_SEED` gives another order and other lengths of the troubles.
fn seed() -> u64 {
    std::env::var("BROOKLET_SEED").map_or(1, |seed| seed.parse().expect("BROOKLET_SEED is a number"))
}

pub async fn check(registry: Registry, source: End, sink: End, relay: Relay, bad: BadMessage) {
    let folder = tempfile::tempdir().unwrap();
    Contract { registry, folder: folder.path(), source: Some(source), sink: Some(sink), relay: Some(relay) }
        .check_bad_link(seed(), bad)
        .await;
}

async fn check_mqtt(version: &str, qos: u8) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let relay = Relay::to(address.port()).await;
    let broker = Broker::new(BrokerConfig::default(), &Limits::default());
    broker.serve(listener);
    let source = End::direct("mqtt", json!({"server": format!("tcp://{address}"), "qos": 1})).reading("rows");
    let server = format!("tcp://{}", relay.address);
    let sink =
        End::relayed("mqtt", json!({"server": server, "topic": "{{.t}}", "protocolVersion": version, "qos": qos}));
    check(registry(None), source, sink.writing("rows"), relay, BadMessage::Destination("rows/+")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mqtt_loses_nothing() {
    tokio::join!(check_mqtt("3.1.1", 1), check_mqtt("3.1.1", 2), check_mqtt("5", 1), check_mqtt("5", 2));
}

#[cfg(all(feature = "server", feature = "http"))]
pub mod web {
    use std::sync::Arc;

    use super::*;
    use crate::Listening;

    /// A registry whose httppush sources listen, and a relay to them.
    pub async fn listening() -> (Registry, Relay) {
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let registry = registry(Some(Listening { address, tls: None, guard: Ok(Arc::new(|router| router)) }));
        (registry, Relay::to(address.port()).await)
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn rest_loses_nothing() {
        let (registry, relay) = listening().await;
        let source = End::direct("httppush", json!({})).reading("/rows");
        let sink = End::relayed("rest", json!({"url": format!("http://{}/rows", relay.address), "method": "post"}));
        check(registry, source, sink, relay, BadMessage::Payload).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn websocket_loses_nothing() {
        let (registry, relay) = listening().await;
        let source = End::direct("websocket", json!({"path": "/rows"}));
        let sink = End::relayed("websocket", json!({"addr": relay.address, "path": "/rows"}));
        check(registry, source, sink, relay, BadMessage::Impossible).await;
    }
}

#[cfg(feature = "databases")]
mod databases {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

    use super::*;
    use crate::servers::{PASSWORD, Product, Server};

    /// `url` is given the credentials and the address.
    async fn check_table(server: Server, url: fn(&str) -> String) {
        let relay = Relay::to(server.port).await;
        let password = utf8_percent_encode(PASSWORD, NON_ALPHANUMERIC);
        let dburl = |port: u16| url(&format!("gateway:{password}@127.0.0.1:{port}"));
        let query = json!({"table": "numbers", "indexFields": [{"indexField": "id"}]});
        let source =
            End::direct("sql", json!({"dburl": dburl(server.port), "interval": 10, "internalSqlQueryCfg": query}));
        let sink = End::relayed("sql", json!({"dburl": dburl(relay.address.port()), "table": "numbers"}));
        check(registry(None), source, sink, relay, BadMessage::Payload).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs PostgreSQL"]
    async fn postgres_loses_nothing() {
        let server = Server::start(Product::Postgres);
        server.run(
            "CREATE TABLE numbers (id bigint GENERATED ALWAYS AS IDENTITY, n bigint); GRANT INSERT ON numbers TO gateway",
        );
        check_table(server, |at| format!("postgres://{at}/plant?sslmode=disable")).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs MariaDB"]
    async fn mysql_loses_nothing() {
        let server = Server::start(Product::MariaDb);
        server.run(
            "CREATE TABLE numbers (id bigint AUTO_INCREMENT PRIMARY KEY, n bigint);
             GRANT INSERT ON plant.numbers TO gateway@'127.0.0.1'",
        );
        check_table(server, |at| format!("mysql://{at}/plant")).await;
    }
}

#[cfg(feature = "redis")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn redis_loses_nothing() {
    use crate::servers::{PASSWORD, Product, Server};

    let server = Server::start(Product::Redis);
    let relay = Relay::to(server.port).await;
    let source = json!({"address": format!("127.0.0.1:{}", server.port), "password": PASSWORD, "channels": ["rows"]});
    let sink = End::relayed("redisPub", json!({"address": relay.address, "password": PASSWORD, "channel": "rows"}));
    check(registry(None), End::direct("redisSub", source), sink, relay, BadMessage::Impossible).await;
}

#[cfg(feature = "nats")]
pub mod nats {
    use std::process::Stdio;

    use async_nats::Client;

    use super::*;

    /// A NATS server with JetStream, which is killed when this is dropped.
    pub struct Server {
        process: std::process::Child,
        pub port: u16,
        _folder: tempfile::TempDir,
    }

    impl Server {
        pub async fn start() -> (Self, Client) {
            let folder = tempfile::tempdir().unwrap();
            let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let mut command = std::process::Command::new("nats-server");
            command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()));
            command.args(["-a", "127.0.0.1", "-p", &port.to_string(), "-js", "-sd"]).arg(folder.path());
            let process = command.stderr(Stdio::null()).spawn().expect("nats-server is installed");
            let server = Self { process, port, _folder: folder };
            let options = async_nats::ConnectOptions::new().retry_on_initial_connect().request_timeout(None);
            let client = options.connect(format!("nats://127.0.0.1:{port}")).await.unwrap();
            client.flush().await.unwrap();
            (server, client)
        }
    }

    impl Drop for Server {
        fn drop(&mut self) {
            _ = self.process.kill();
            _ = self.process.wait();
        }
    }

    async fn check_nats(server: &Server, stream: Option<&str>) {
        let relay = Relay::to(server.port).await;
        let source =
            End::direct("nats", json!({"server": format!("nats://127.0.0.1:{}", server.port)})).reading("rows");
        let mut sink = json!({"server": format!("nats://{}", relay.address), "subject": "{{.s}}"});
        stream.into_iter().for_each(|stream| sink["stream"] = stream.into());
        check(
            registry(None),
            source,
            End::relayed("nats", sink).writing("rows"),
            relay,
            BadMessage::Destination("a b"),
        )
        .await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs nats-server"]
    async fn core_nats_loses_nothing() {
        check_nats(&Server::start().await.0, None).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs nats-server"]
    async fn jetstream_loses_nothing() {
        let (server, client) = Server::start().await;
        let stream = json!({"name": "ROWS", "subjects": ["rows"]}).to_string();
        client.request("$JS.API.STREAM.CREATE.ROWS", stream.into()).await.unwrap();
        check_nats(&server, Some("ROWS")).await;
    }
}

//! An engine, a broker and the REST routes, driven as their clients would drive them.
//!
//! The runtime's time must be paused. It then moves only when every task is idle, so a short sleep
//! means "until everything has settled".

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, Request};
use brooklet_broker::{Broker, BrokerConfig, Message, Messages};
use brooklet_connectors::mqtt::DefaultBroker;
use brooklet_connectors::{Listening, Setup};
use brooklet_core::clock::Clock;
use brooklet_core::data::Timestamp;
use brooklet_core::settings::Limits;
use brooklet_core::topic::TopicFilter;
use brooklet_engine::{Engine, Settings};
use brooklet_store::{SimulatedDisk, Store};
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tower::ServiceExt;

use crate::api::{Guard, router};
use crate::rule_files::RuleFolder;

/// The start of 2030, in UTC.
pub const START: Timestamp = 1_893_456_000_000;

type Seen = Arc<Mutex<Vec<(String, Json)>>>;

pub struct Gateway {
    pub engine: Engine,
    pub folder: RuleFolder,
    router: Router,
    broker: Broker,
    pub disk: SimulatedDisk,
    pub store: Store,
    settings: Settings,
    push: Option<Listening>,
    seen: Seen,
    home: TempDir,
    listening: JoinSet<()>,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    pub fn json(&self) -> Json {
        parsed(self.text.as_bytes())
    }
}

fn parsed(payload: &[u8]) -> Json {
    serde_json::from_slice(payload).unwrap_or_else(|_| json!({"$text": String::from_utf8_lossy(payload)}))
}

pub async fn pass(duration: Duration) {
    tokio::time::sleep(duration).await;
}

pub async fn settle() {
    pass(Duration::from_millis(1)).await;
}

async fn boot(
    settings: &Settings,
    store: &Store,
    broker: &Broker,
    push: Option<Listening>,
) -> (Engine, RuleFolder, Router) {
    let default_broker = DefaultBroker::BuiltIn { broker: broker.clone(), address: None };
    let setup = Setup { store: store.clone(), clock: settings.clock, limits: settings.limits, default_broker, push };
    let engine =
        Engine::open(settings.clone(), store.clone(), brooklet_connectors::registry(setup).unwrap()).await.unwrap();
    let folder = RuleFolder::new(&engine, &settings.data.join("rules"));
    folder.load().await.unwrap();
    engine.start().await.unwrap();
    (engine.clone(), folder.clone(), router(engine, Some(folder), Some(broker.clone()), Guard::default()))
}

fn watched_broker(settings: &Settings, store: &Store, seen: &Seen) -> (Broker, JoinSet<()>) {
    let broker = Broker::open(BrokerConfig::default(), &settings.limits, store, settings.clock).unwrap();
    let everything = broker.subscribe(&[TopicFilter::parse("#").unwrap()]);
    let record = seen.clone();
    let listening = JoinSet::from_iter([async move {
        let mut messages = Messages::default();
        while everything.recv(&mut messages).await {
            record.lock().extend(messages.iter().map(|it| (it.topic.to_owned(), parsed(it.payload))));
        }
    }]);
    (broker, listening)
}

impl Gateway {
    pub async fn start() -> Self {
        Self::with_limits(Limits::default()).await
    }

    pub async fn with_limits(limits: Limits) -> Self {
        Self::with_clock(limits, Clock::virtual_from(START)).await
    }

    pub async fn with_clock(limits: Limits, clock: Clock) -> Self {
        let home = tempfile::tempdir().unwrap();
        let disk = SimulatedDisk::default();
        let seen = Seen::default();
        let store = Store::on(&disk);
        let data = home.path().to_owned();
        let settings = Settings {
            assignment: Default::default(),
            history: Default::default(),
            limits,
            zone: TimeZone::UTC,
            clock,
            data,
            file_roots: Vec::new(),
            processors: Default::default(),
            interpreter: crate::ekuiper::scripts::INTERPRETER,
        };
        let (broker, listening) = watched_broker(&settings, &store, &seen);
        let (engine, folder, router) = boot(&settings, &store, &broker, None).await;
        Self { engine, folder, router, broker, disk, store, settings, seen, home, listening, push: None }
    }

    /// A clean stop, and a start on the same data.
    pub async fn restart(&mut self) {
        self.engine.shutdown().await.unwrap();
        self.boot().await;
    }

    /// Restarts with a push listener.
    pub async fn serve_pushes(&mut self, address: SocketAddr) {
        self.push = Some(Listening { address, tls: None, guard: Ok(crate::api::push_guard(Guard::default())) });
        self.restart().await;
    }

    pub async fn boot(&mut self) {
        (self.engine, self.folder, self.router) =
            boot(&self.settings, &self.store, &self.broker, self.push.clone()).await;
    }

    /// A power cut, and a start on what the disk has kept. Nothing that the old engine does is seen.
    pub async fn crash(&mut self, seed: u64) {
        self.disk = self.disk.reboot(seed);
        self.listening.shutdown().await;
        _ = self.engine.shutdown().await;
        self.broker.shutdown().await;
        self.store = Store::on(&self.disk);
        (self.broker, self.listening) = watched_broker(&self.settings, &self.store, &self.seen);
        self.boot().await;
    }

    /// Has the broker listen on another port, until the next crash.
    pub async fn listen(&self) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        self.broker.serve(listener);
        address
    }

    /// The same routes, behind another guard.
    pub fn router_with(&self, guard: Guard) -> Router {
        router(self.engine.clone(), Some(self.folder.clone()), Some(self.broker.clone()), guard)
    }

    /// A path in the data folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// As [`Gateway::http`], with the body still to be read.
    pub async fn respond(&self, call: &str, body: Json) -> axum::response::Response {
        let (method, path) = call.split_once(' ').unwrap();
        let body = match body {
            Json::Null => String::new(),
            Json::String(text) => text,
            other => other.to_string(),
        };
        let request = Request::builder().method(method).uri(path).body(Body::from(body)).unwrap();
        self.router.clone().oneshot(request).await.unwrap()
    }

    /// `call` is a method and a path. A string is sent as it is, and null as no body.
    /// Every reply is checked against the OpenAPI document.
    pub async fn http(&self, call: &str, body: Json) -> Answer {
        let (head, body) = self.respond(call, body).await.into_parts();
        let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let text = String::from_utf8(bytes.into()).unwrap();
        let answer = Answer { status: head.status.as_u16(), headers: head.headers, text };
        if let Err(mismatch) = super::openapi::check_reply(call, &answer) {
            panic!("the reply to {call} is not as the OpenAPI document says: {mismatch}\n{}", answer.text);
        }
        answer
    }

    pub async fn ok(&self, call: &str, body: Json) -> Json {
        let answer = self.http(call, body).await;
        assert!(answer.status < 300, "{call}: {}", answer.text);
        answer.json()
    }

    pub async fn get(&self, path: &str) -> Json {
        self.ok(&format!("GET {path}"), Json::Null).await
    }

    pub async fn post(&self, path: &str) {
        self.ok(&format!("POST {path}"), Json::Null).await;
    }

    /// The message of a call that must be refused.
    pub async fn refusal(&self, call: &str, body: Json) -> String {
        let answer = self.http(call, body).await;
        assert!(answer.status >= 400, "{call}: {}", answer.text);
        answer.json()["message"].as_str().unwrap_or(&answer.text).to_owned()
    }

    pub async fn sql(&self, sql: &str) -> Json {
        self.ok("POST /sql", json!({"sql": sql})).await
    }

    pub async fn rule(&self, id: &str, sql: &str, action: Json, options: Json) {
        self.ok(&format!("PUT /rules/{id}"), json!({"sql": sql, "actions": [action], "options": options})).await;
    }

    pub async fn status(&self, id: &str) -> Json {
        self.get(&format!("/rules/{id}/status")).await
    }

    pub async fn send(&self, topic: &str, payloads: &[String], retain: bool) {
        let message =
            |index: usize| Message { topic, payload: payloads[index].as_bytes(), retain, ..Message::default() };
        self.broker.publish(&mut 0, payloads.len(), message).await.unwrap();
    }

    pub async fn publish(&self, topic: &str, rows: impl IntoIterator<Item = Json>) {
        self.send(topic, &rows.into_iter().map(|row| row.to_string()).collect::<Vec<_>>(), false).await;
        settle().await;
    }

    /// Takes what has been published on `topic` so far.
    pub fn take(&self, topic: &str) -> Vec<Json> {
        self.seen.lock().extract_if(.., |(seen, _)| seen == topic).map(|(_, payload)| payload).collect()
    }

    pub fn take_all(&self) -> Vec<(String, Json)> {
        std::mem::take(&mut self.seen.lock())
    }
}

pub fn mqtt(topic: &str) -> Json {
    json!({"mqtt": {"topic": topic, "sendSingle": true}})
}

pub fn memory(topic: &str) -> Json {
    json!({"memory": {"topic": topic, "sendSingle": true}})
}

pub fn numbered(numbers: std::ops::Range<i64>) -> Vec<Json> {
    numbers.map(|n| json!({"n": n})).collect()
}

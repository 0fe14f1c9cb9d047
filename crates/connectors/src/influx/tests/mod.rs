//! What the tests share: an action as the engine runs it, and a server that notes its requests.

mod points;
mod servers;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use brooklet_codec::{MessageEncoder, SinkEncoding, Target, TargetKind, json};
use brooklet_connector::file::FileRoots;
use brooklet_connector::{Connectivity, ConnectorContext, DeliveryError, DeliveryProgress, Transport};
use brooklet_core::clock::Clock;
use brooklet_core::data::{Batch, EncodedMessages, Envelope, Row, Timestamp, Value};
use brooklet_core::settings::{Limits, Props, SettingError};
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use serde_json::Value as Json;
use tokio::net::TcpListener;

use super::server::Version;

/// A server that answers each body with the status that a function gives.
pub struct Mock {
    pub port: u16,
    requests: Arc<Mutex<Vec<Seen>>>,
}

/// One request to a [`Mock`].
#[derive(Clone)]
struct Seen {
    uri: String,
    authorization: String,
    body: String,
}

impl Mock {
    pub async fn start(status_of: fn(&str) -> u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let requests = Arc::<Mutex<Vec<Seen>>>::default();
        let noted = requests.clone();
        let answer = move |uri: Uri, headers: HeaderMap, body: String| {
            let status = StatusCode::from_u16(status_of(&body)).unwrap();
            let authorization = headers.get("authorization").map_or("", |value| value.to_str().unwrap()).to_owned();
            // A careless proxy repeats the credentials.
            let reply = if status.is_success() { String::new() } else { format!("not for {authorization}") };
            noted.lock().push(Seen { uri: uri.to_string(), authorization, body });
            std::future::ready((status, reply))
        };
        let router: Router = Router::new().fallback(answer);
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { port, requests }
    }

    fn seen(&self) -> Vec<Seen> {
        self.requests.lock().clone()
    }
}

/// An open sink with its encoder, and the rows that it has been given.
struct Action {
    encoder: MessageEncoder,
    transport: Box<dyn Transport>,
    connectivity: Arc<Connectivity>,
    messages: EncodedMessages,
    progress: DeliveryProgress,
}

impl Action {
    /// `extra` is laid over the properties that are required.
    fn open(version: Version, port: u16, extra: Json) -> Result<Self, SettingError> {
        let required = match version {
            Version::One => serde_json::json!({"database": "plant"}),
            Version::Two => serde_json::json!({"org": "acme", "bucket": "plant"}),
        };
        let mut props = Props::new(required.as_object().unwrap());
        props.set("addr", Json::from(format!("http://127.0.0.1:{port}")));
        props.set("measurement", Json::from("m"));
        props.overlay(extra.as_object().unwrap());
        let limits = Limits::default();
        let folder = tempfile::tempdir().unwrap();
        let engine = ConnectorContext {
            limits: &limits,
            zone: &TimeZone::UTC,
            clock: Clock::Wall,
            roots: &FileRoots::new(folder.path(), []),
            assignment: Default::default(),
        };
        let sink = super::sink::sink(version, &mut props, engine)?;
        let addressing = sink.addressing();
        let target = Target {
            destination: addressing.destination,
            attributes: addressing.attributes,
            kind: TargetKind::Other,
            send_error: false,
            zone: TimeZone::UTC,
        };
        let encoder = SinkEncoding::for_stores(&mut props, target, &limits)?.messages();
        assert_eq!(props.finish(), Vec::<String>::new());
        let connectivity = Arc::<Connectivity>::default();
        let transport = sink.open(connectivity.clone());
        Ok(Self {
            encoder,
            transport,
            connectivity,
            messages: EncodedMessages::default(),
            progress: DeliveryProgress::default(),
        })
    }

    fn make(&mut self, now: Timestamp, rows: &[Row]) {
        let mut errors = Vec::new();
        self.encoder.shape(&Batch::of_rows(rows, Envelope::at(now)), now, &mut self.messages, &mut errors);
        assert!(errors.is_empty(), "{errors:?}");
    }

    async fn deliver(&mut self) -> Result<(), DeliveryError> {
        while self.progress.settled < self.messages.len() {
            self.transport.deliver(&self.messages, &mut self.progress).await?;
        }
        Ok(())
    }

    /// The positions of the rows that were rejected.
    fn rejected(&self) -> Vec<usize> {
        self.progress.rejected.iter().map(|rejection| rejection.index).collect()
    }
}

/// A row as a stream without types reads it.
fn row(object: Json) -> Row {
    match json::parse_value(&object.to_string(), &Limits::default()).unwrap() {
        Value::Object(row) => row.view().to_row(),
        other => panic!("{other:?} is no object"),
    }
}

//! The test that every connector passes: bad input, an outage and the return, a stop under load, and masked secrets.
//!
//! A connector's own test describes a [`Contract`], whose sink feeds its source through a real server. A network
//! sink also passes [`Contract::check_bad_link`].

mod bad_link;
mod relay;
mod traffic;

use std::path::Path;
use std::time::Duration;

use brooklet_codec::Schemas;
use brooklet_core::clock::Clock;
use brooklet_core::data::Schema;
use brooklet_core::secrets::hide_props;
use brooklet_core::settings::{Limits, Props, SettingError};
use jiff::tz::TimeZone;
use serde_json::{Value as Json, json};

pub use self::bad_link::BadMessage;
use self::relay::Condition;
pub use self::relay::Relay;
use self::traffic::{Reader, Writer};
use crate::file::FileRoots;
use crate::{
    Connectivity, ConnectivityState, ConnectorContext, Descriptor, Medium, PropertyType, Registry, Role, Sink,
    SinkContext, Source, SourceContext, StreamDefinition,
};

/// What each password and token in a contract's properties must hold, so that a leak can be seen.
pub const SECRET: &str = "s3cret";

/// A source or a sink, as a user describes it.
pub struct End {
    pub type_name: &'static str,
    pub datasource: &'static str,
    pub props: Json,
    /// Whether it reaches its server through the contract's relay.
    pub is_relayed: bool,
    /// The declared properties that only another use of the connector takes, or that it leaves for the encoder.
    pub not_taken: Vec<&'static str>,
}

impl End {
    pub fn direct(type_name: &'static str, props: Json) -> Self {
        Self { type_name, datasource: "", props, is_relayed: false, not_taken: Vec::new() }
    }

    pub fn relayed(type_name: &'static str, props: Json) -> Self {
        Self { is_relayed: true, ..Self::direct(type_name, props) }
    }

    pub fn reading(self, datasource: &'static str) -> Self {
        Self { datasource, ..self }
    }

    /// For a sink whose destination is a template: what that gives.
    pub fn writing(self, destination: &'static str) -> Self {
        Self { datasource: destination, ..self }
    }

    pub fn not_taking(mut self, names: impl IntoIterator<Item = &'static str>) -> Self {
        self.not_taken.extend(names);
        self
    }

    fn props(&self) -> Props {
        Props::new(self.props.as_object().expect("properties are an object"))
    }
}

/// The ends to test. With both, the source must give what the sink is sent.
pub struct Contract<'a> {
    pub registry: Registry,
    /// Where relative file paths start.
    pub folder: &'a Path,
    pub source: Option<End>,
    pub sink: Option<End>,
    /// Only a connector that stays on this machine may go without.
    pub relay: Option<Relay>,
}

impl Contract<'_> {
    /// Panics at the first promise that is broken.
    pub async fn check(self) {
        let ends = [(Role::Source, &self.source), (Role::Sink, &self.sink)];
        for (role, end) in ends.into_iter().filter_map(|(role, end)| Some((role, end.as_ref()?))) {
            let descriptor = self.registry.find(role, end.type_name).unwrap().descriptor();
            assert!(self.relay.is_some() || descriptor.medium == Medium::Local, "{} needs a relay", descriptor.name);
            self.check_wrong_types(descriptor, role, end);
            if role == Role::Sink && descriptor.medium != Medium::Local {
                let address = [descriptor.server_properties, descriptor.target_properties].concat();
                assert!(!address.is_empty(), "{} must say which properties name its destination", descriptor.name);
            }
            let shown = Json::from(hide_props(end.props.as_object().unwrap())).to_string();
            assert!(!shown.contains(SECRET), "a secret is shown in {shown}");
        }

        let reader = self.source.as_ref().map(|end| Reader::open(&*self.make_source(end, &mut end.props()).unwrap()));
        let writer = self.sink.as_ref().map(|end| Writer::open(&*self.make_sink(end, &mut end.props()).unwrap()));
        self.registry.all().for_each(|connector| connector.begin());
        until_flowing(reader.as_ref(), writer.as_ref()).await;

        if let (Some(reader), Some(writer)) = (&reader, &writer)
            && writer.sends_garbage
        {
            until("a payload that is not JSON is reported", || reader.faults() > 0).await;
            until_flowing(Some(reader), Some(writer)).await;
        }
        if let Some(relay) = &self.relay {
            let is_relayed = |end: &Option<End>| end.as_ref().is_some_and(|end| end.is_relayed);
            let of_source = reader.as_ref().filter(|_| is_relayed(&self.source)).map(|it| &*it.connectivity);
            let of_sink = writer.as_ref().filter(|_| is_relayed(&self.sink)).map(|it| &*it.connectivity);
            check_outage(relay, of_source.into_iter().chain(of_sink).collect()).await;
            until_flowing(reader.as_ref(), writer.as_ref()).await;
        }

        // The writer is still sending while the source closes.
        self.registry.all().for_each(|connector| connector.stop_taking());
        if let Some(reader) = reader {
            soon("the source closes", reader.close()).await;
        }
        if let Some(writer) = writer {
            soon("the sink closes", writer.close()).await;
        }
        for connector in self.registry.all() {
            soon("the connector finishes", connector.finish()).await;
        }
    }

    /// A value of no declared type must be refused or warned of by its property's name, and a secret not quoted.
    fn check_wrong_types(&self, descriptor: &Descriptor, role: Role, end: &End) {
        let is_checked = |name, value_type| value_type != PropertyType::Any && !end.not_taken.contains(&name);
        for property in descriptor.properties(role).filter(|it| is_checked(it.name, it.value_type)) {
            let mut props = end.props();
            props.set(property.name, json!([[SECRET]]));
            let made = match role {
                Role::Source => self.make_source(end, &mut props).map(drop),
                _ => self.make_sink(end, &mut props).map(drop),
            };
            let messages = made.map_or_else(|error| vec![error.to_string()], |()| props.finish());
            let name = format!("`{}`", property.name);
            let explains = |message: &String| message.contains(&name) && !message.contains("is unknown");
            assert!(messages.iter().any(explains), "{} says of a wrong {name}: {messages:?}", descriptor.name);
            assert!(!property.is_secret || !messages.concat().contains(SECRET), "{messages:?}");
        }
    }

    fn with_context<T>(&self, make: impl FnOnce(ConnectorContext<'_>) -> T) -> T {
        make(ConnectorContext {
            limits: &Limits::default(),
            zone: &TimeZone::UTC,
            clock: Clock::Wall,
            roots: &FileRoots::new(self.folder, []),
            assignment: Default::default(),
        })
    }

    fn make_source(&self, end: &End, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        let stream = StreamDefinition {
            name: "contract",
            schema: &Schema::default(),
            datasource: end.datasource,
            format: "json",
            delimiter: None,
            timestamp_format: None,
            has_timestamp_unit: false,
            is_strict: false,
            is_shared: false,
            is_table: false,
            is_whole_table: false,
        };
        let connector = self.registry.find(Role::Source, end.type_name)?;
        let schemas = Schemas::default();
        self.with_context(|engine| connector.source(&mut SourceContext::new(engine, stream, &schemas), props))
    }

    fn make_sink(&self, end: &End, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        let connector = self.registry.find(Role::Sink, end.type_name)?;
        self.with_context(|engine| {
            let context =
                SinkContext { engine, rule: "contract", is_cache_asked_for: false, shared_table: &|_| Ok(None) };
            connector.sink(&context, props)
        })
    }
}

/// Each of `relayed` must say that it is down and why, and then come back by itself.
async fn check_outage(relay: &Relay, relayed: Vec<&Connectivity>) {
    assert!(!relayed.is_empty(), "no end goes through the relay");
    relay.set(Condition::Cut);
    for connectivity in &relayed {
        until("the outage shows", || connectivity.state() == ConnectivityState::Down).await;
        let reason = connectivity.status().last_failure;
        assert!(!reason.is_empty() && !reason.contains(SECRET), "the outage's reason is {reason:?}");
    }
    relay.set(Condition::Clear);
    for connectivity in relayed {
        until("the return shows", || connectivity.state() == ConnectivityState::Up).await;
    }
}

/// Waits until each end has got further, and the source has a row that was sent after now.
async fn until_flowing(reader: Option<&Reader>, writer: Option<&Writer>) {
    let delivered = writer.map_or(0, Writer::delivered);
    if let Some(writer) = writer {
        until("the sink delivers", || writer.delivered() > delivered).await;
    }
    if let Some(reader) = reader {
        let rows = reader.rows();
        let is_fresh = || writer.is_none() || reader.greatest() > delivered;
        until("the source gives new rows", || reader.rows() > rows && is_fresh()).await;
    }
}

/// Turns a test that would hang into one that fails.
async fn soon<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.unwrap_or_else(|_| panic!("it never happens that {what}"))
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    let poll = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    soon(what, poll).await;
}

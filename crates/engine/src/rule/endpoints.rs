//! The connectors that a run uses, kept so that nobody need plan the rule again to learn them.

use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_core::settings::Props;
use brooklet_plan::Relation;

/// The connector of one source, lookup table or sink.
#[derive(Clone)]
pub struct Endpoint {
    pub connector: Text,
    /// The named connection that it uses, as its `connectionSelector` has it.
    pub selector: Option<Text>,
}

impl Endpoint {
    /// `props` are its own, without those of the named connection.
    pub fn new(connector: &str, props: &Props) -> Self {
        let selector = props.peek("connectionSelector").and_then(|name| name.as_str().map(Text::from));
        Self { connector: connector.into(), selector }
    }
}

/// What one run is connected to.
#[derive(Clone, Default)]
pub struct Endpoints {
    /// Its sources and then its sinks, in the order of its metrics.
    pub nodes: Vec<Endpoint>,
    /// The tables that it joins, whose connections can change while it runs.
    pub lookups: Vec<Arc<Relation>>,
}

//! Which broker a person's watch or message goes to, and with what login.
//!
//! Invariant: a visitor never has a stream's session or its place in a group, either of which would
//! take messages from the rules.

use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::topic::TopicFilter;
use brooklet_plan::Relation;
use serde_json::Value as Json;

use super::TopicKind;
use crate::connector::mqtt;
use crate::engine::Core;
use crate::engine::conf_keys::ConfKind;

const SESSION_PROPERTIES: [&str; 3] = ["clientid", "enableClientSession", "sessionExpiryIntervalSeconds"];

pub struct Observer {
    pub props: Props,
    /// The address of the broker, where that is an outside one and not the usual one.
    pub detour: Option<String>,
    /// The streams that read the topics on that broker, and those that read them on another.
    pub streams: Vec<Text>,
    pub elsewhere: Vec<Text>,
}

/// A stream on MQTT or on files as a visitor reads it, who leaves the files where they are.
pub fn as_visitor(relation: &Relation) -> Relation {
    let mut relation = relation.clone();
    let options = &mut relation.options;
    let unset: &[&str] = if options.source_type == "file" {
        &["actionAfterRead", "moveTo"]
    } else {
        options.datasource = mqtt::unshared(&options.datasource).into();
        &SESSION_PROPERTIES
    };
    options.extra.retain(|name, _| !unset.iter().any(|it| it.eq_ignore_ascii_case(name)));
    options.extra.extend(unset.iter().map(|name| ((*name).to_owned(), Json::Null)));
    relation
}

impl Core {
    /// The streams and tables that are defined on some of `topics`, by name.
    pub(super) fn readers_of(&self, topics: &TopicFilter, kind: TopicKind) -> Vec<Arc<Relation>> {
        let reads = |datasource: &str| match kind {
            TopicKind::Memory => TopicFilter::parse(datasource).is_ok_and(|filter| filter.overlaps(topics)),
            TopicKind::Mqtt => mqtt::reads(datasource, topics),
        };
        let mut all: Vec<_> = self.relations.iter().map(|declared| declared.declaration.relation.clone()).collect();
        all.retain(|it| it.link.is_none() && it.options.source_type == kind.name() && reads(&it.options.datasource));
        all.sort_by(|left, right| left.name.cmp(&right.name));
        all
    }

    /// The broker of a stream that names none, unless all the streams on `topics` name others.
    pub(super) fn observer(&self, topics: &TopicFilter) -> Result<Observer, SettingError> {
        let mut props = Props::new(&self.conf_keys.get(ConfKind::Sources, "mqtt", "default").unwrap_or_default());
        self.overlay_connection("mqtt", &mut props)?;
        SESSION_PROPERTIES.iter().for_each(|name| props.set(name, Json::Null));
        let usual = self.mqtt.broker_of(props.clone())?;
        let mut broker = usual.clone();
        let locate = |stream: Arc<Relation>| {
            let props = self.source_props(&as_visitor(&stream)).ok()?;
            Some((stream.name.clone(), self.mqtt.broker_of(props.clone()).ok()?, props))
        };
        let streams: Vec<_> = self.readers_of(topics, TopicKind::Mqtt).into_iter().filter_map(locate).collect();
        // A stream's own login is the one that is known to have access to its topics.
        if let Some((_, theirs, login)) = streams.iter().find(|(_, theirs, _)| *theirs == broker).or(streams.first()) {
            (broker, props) = (theirs.clone(), login.clone());
        }
        let names =
            |is_here: bool| streams.iter().filter(|it| (it.1 == broker) == is_here).map(|it| it.0.clone()).collect();
        Ok(Observer {
            props,
            detour: broker.clone().filter(|_| broker != usual),
            streams: names(true),
            elsewhere: names(false),
        })
    }
}

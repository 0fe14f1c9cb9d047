//! Which broker a person's watch or message goes to, and with what login.
//!
//! Invariant: a visitor never has a stream's session or its place in a group, either of which would
//! take messages from the rules.

use std::sync::Arc;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::Text;
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::topic::TopicFilter;
use brooklet_engine::{ConfKind, Planner, Space};
use brooklet_plan::Relation;
use serde_json::Value as Json;

use super::TopicKind;

pub struct Observer {
    pub props: Props,
    /// The address of the broker, where that is an outside one and not the usual one.
    pub detour: Option<String>,
    /// The streams that read the topics on that broker, and those that read them on another.
    pub streams: Vec<Text>,
    pub elsewhere: Vec<Text>,
}

/// The streams and tables that are defined on some of `topics`, by name.
pub(super) fn readers_of(planner: &Planner, topics: &TopicFilter, kind: TopicKind) -> Vec<Arc<Relation>> {
    let wanted = match kind {
        TopicKind::Memory => Space::Memory,
        TopicKind::Mqtt => Space::Broker,
    };
    let reads = |relation: &Relation| {
        let read = planner.topics_read_by(relation);
        read.is_some_and(|(space, filters)| space == wanted && filters.iter().any(|it| it.overlaps(topics)))
    };
    let mut all: Vec<_> = planner.catalog().relations().map(|declared| declared.declaration.relation.clone()).collect();
    all.retain(|it| it.link.is_none() && reads(it));
    all.compact_sort_by(|left, right| left.name.cmp(&right.name));
    all
}

/// The broker of a stream that names none, unless all the streams on `topics` name others.
pub(super) fn observer(planner: &Planner, topics: &TopicFilter) -> Result<Observer, SettingError> {
    let (descriptor, access) = planner.connectors().broker()?;
    let mut props =
        Props::new(&planner.conf_keys().get(ConfKind::Sources, descriptor.name, "default").unwrap_or_default());
    planner.overlay_connection(descriptor.name, &mut props)?;
    descriptor.intrusive_properties.iter().for_each(|name| props.set(name, Json::Null));
    let usual = access.address(props.clone())?;
    let mut broker = usual.clone();
    let locate = |stream: Arc<Relation>| {
        let props = planner.source_props(&planner.as_visitor(&stream)?).ok()?;
        Some((stream.name.clone(), access.address(props.clone()).ok()?, props))
    };
    let streams: Vec<_> = readers_of(planner, topics, TopicKind::Mqtt).into_iter().filter_map(locate).collect();
    // A stream's own login is the one that is known to have access to its topics.
    if let Some((_, theirs, login)) = streams.iter().find(|(_, theirs, _)| *theirs == broker).or(streams.first()) {
        broker = theirs.clone();
        props = login.clone();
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

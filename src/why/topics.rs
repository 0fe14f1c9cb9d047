//! Why a topic has no messages: a slip in its name, the wrong kind of topic, or a rule that does not write it.

use brooklet_core::data::counted;
use brooklet_core::topic::TopicFilter;
use brooklet_engine::{Phase, Rule, Space};
use brooklet_plan::Relation;

use super::evidence::Evidence;
use super::words;
use crate::watch::{TopicKind, topic_traffic};

/// Longer text is not a slip of the keys, and comparing it would take quadratic time.
const MAX_FILTER_LENGTH: usize = 256;

/// A message and a remedy. `None` for a stream that reads no topic.
pub fn explain(evidence: &Evidence<'_>, stream: &Relation, when: &str) -> Option<(String, String)> {
    let name = &stream.name;
    let written = &stream.options.datasource;
    let (space, filters) = evidence.engine.planner().topics_read_by(stream)?;
    let kind = match space {
        Space::Memory => TopicKind::Memory,
        Space::Broker => TopicKind::Mqtt,
    };
    let message = format!("No message has come for `{name}` on the {} topic `{written}` {when}", title(kind));
    let writers = writers(evidence, space, &filters);
    if let Some((first, is_running)) = writers.first() {
        let rules = words::list(writers.iter().map(|(id, _)| format!("`{id}`")));
        let remedy = match is_running {
            true => format!("Ask `brooklet why {first}`."),
            false => format!("`{first}` is not running; ask `brooklet why {first}`."),
        };
        return Some((format!("{message}. It is written by {rules}."), remedy));
    }
    if let Some((also, remedy)) = neighbour(evidence, kind, &filters) {
        return Some((format!("{message}{also}."), remedy));
    }
    let remedy = match kind {
        TopicKind::Memory if may_be_written(evidence, &filters) => {
            "Only a topic's template could give it. `brooklet topics` shows the topics that are written."
        }
        TopicKind::Memory => "No rule writes it; give one a memory action with this topic.",
        TopicKind::Mqtt => {
            "Check that the sender is connected to this broker. `brooklet tail '#'` shows what comes in."
        }
    };
    Some((format!("{message}."), remedy.to_owned()))
}

fn title(kind: TopicKind) -> &'static str {
    if kind == TopicKind::Mqtt { "MQTT" } else { "memory" }
}

/// The other rules that write what `filters` read, and whether each is running. A rule whose template may or may not
/// give such a topic is not among them.
fn writers(evidence: &Evidence<'_>, space: Space, filters: &[TopicFilter]) -> Vec<(String, bool)> {
    let catalog = evidence.engine.catalog();
    let writes = |rule: &Rule| {
        let is_read = |topics: &TopicFilter| filters.iter().any(|filter| filter.matches(topics.as_str()));
        let mut writes = catalog.graph().get(&rule.definition.id).into_iter().flat_map(|it| &it.writes);
        writes.any(|(written, topics)| *written == space && is_read(topics))
    };
    // Devices write to a broker too, so there only a filter that names the rule's topic points at it.
    let has_wildcards = filters.iter().any(TopicFilter::has_wildcards);
    let rules = catalog.rules().filter(|_| space == Space::Memory || !has_wildcards);
    let writers = rules.filter(|rule| rule.definition.id != evidence.id() && writes(rule));
    writers.map(|rule| (rule.definition.id.clone(), rule.status.state().phase == Phase::Running)).collect()
}

/// Whether the template of some rule could give a memory topic that `filters` read.
fn may_be_written(evidence: &Evidence<'_>, filters: &[TopicFilter]) -> bool {
    let catalog = evidence.engine.catalog();
    let mut writes = catalog.graph().rules().filter(|(id, _)| *id != evidence.id()).flat_map(|(_, it)| &it.writes);
    writes.any(|(space, topics)| *space == Space::Memory && filters.iter().any(|filter| filter.overlaps(topics)))
}

/// The end of a sentence about the topic that was most probably meant, and what to do about it.
fn neighbour(evidence: &Evidence<'_>, kind: TopicKind, filters: &[TopicFilter]) -> Option<(String, String)> {
    let traffic = topic_traffic(evidence.engine).topics;
    let is_read = |topic: &str| filters.iter().any(|filter| filter.matches(topic));
    // A filter that has had messages is spelled right, and its neighbours are just other devices.
    if let Some(own) = traffic.iter().filter(|it| it.kind == kind && is_read(&it.topic)).max_by_key(|it| it.last_seen) {
        let topic = &own.topic;
        let ago = words::span(evidence.now - own.last_seen);
        let broker = own.server.as_deref().unwrap_or("the built-in broker");
        let remedy = match kind == TopicKind::Mqtt
            && own.last_seen > evidence.started
            && evidence.is_recent(own.last_seen)
        {
            true => format!(
                "That was on {broker}; check that the stream's `server` is the same, and that it is in no `$share` group."
            ),
            false => {
                "Check the sender. A topic has no history: a rule sees only what is sent while it runs.".to_owned()
            }
        };
        return Some((format!(". The last on `{topic}` was {ago} ago"), remedy));
    }
    let scored = traffic.iter().filter_map(|entry| {
        let slips = filters.iter().filter_map(|filter| slips(filter.as_str(), &entry.topic)).min()?;
        Some(((slips + usize::from(entry.kind != kind), u64::MAX - entry.messages), entry))
    });
    let (_, near) = scored.min_by_key(|(score, _)| *score)?;
    let topic = &near.topic;
    let messages = counted(near.messages, "message");
    let remedy = match near.kind == kind {
        true => format!("Set the stream's DATASOURCE to a filter that matches `{topic}`; case and slashes count."),
        false => format!(
            "Memory and MQTT topics are apart; to read that one, give the stream TYPE=\"{}\".",
            near.kind.name()
        ),
    };
    Some((format!(", though the {} topic `{topic}` has had {messages}", title(near.kind)), remedy))
}

/// How many slips would make `filter` match `topic`, if they are few. Case and slashes at the ends are
/// none, and a forgotten `/#` is one.
fn slips(filter: &str, topic: &str) -> Option<usize> {
    if filter.len().max(topic.len()) > MAX_FILTER_LENGTH {
        return None;
    }
    let [filter, topic] = [filter, topic].map(|text| text.trim_matches(['/', ' ']).to_lowercase());
    let mut levels = topic.split('/');
    let mut filled = Vec::new();
    for level in filter.split('/') {
        match (level, levels.next()) {
            ("#", theirs) => filled.extend(theirs.into_iter().chain(&mut levels)),
            ("+", theirs) => filled.extend(theirs),
            _ => filled.push(level),
        }
    }
    let allowed = filter.chars().filter(|it| !matches!(it, '+' | '#' | '/')).count().div_ceil(4).min(3);
    let filled = filled.join("/");
    let is_deeper = topic.strip_prefix(&filled).is_some_and(|rest| rest.starts_with('/'));
    if is_deeper { Some(1) } else { Some(strsim::osa_distance(&filled, &topic)).filter(|&slips| slips <= allowed) }
}

#[cfg(test)]
mod tests {
    use super::slips;

    #[test]
    fn only_a_topic_within_a_few_slips_is_similar() {
        assert_eq!(slips("sensor/+/temp", "sensors/17/temp"), Some(1));
        assert_eq!(slips("/Plant/#", "plant/a/b"), Some(0));
        assert_eq!(slips("plant", "plant/line1/temp"), Some(1));
        assert_eq!(slips("plnat/#", "plant/a/b"), Some(1));
        assert_eq!(slips("in/#", "out/a"), None);
        assert_eq!(slips("doors/+", "sensors/17/temp"), None);
    }
}

//! Rules that feed each other through the built-in broker.
//!
//! History does not tell a rule's messages from those of devices. So a reader gets them as they were recorded, unless an
//! edit changes one of their writers. Then all its writers are played, in place of what was recorded on their topics.

use std::collections::BTreeSet;

use brooklet_core::topic::TopicFilter;

use super::blueprint::{Blueprint, Input};
use super::channel::Channel;
use super::comparison::Side;
use super::wiring::WiredRule;

fn writers<'a>(rules: &'a [WiredRule], topics: &'a Channel) -> impl Iterator<Item = &'a WiredRule> {
    rules.iter().filter(move |rule| rule.blueprint.writes_to(topics))
}

/// The inputs of `reader` on which rules publish, each with its position and its topics.
fn written_inputs<'a>(reader: &'a Blueprint, rules: &[WiredRule]) -> Vec<(usize, &'a Channel)> {
    let inputs = reader.inputs.iter().enumerate();
    let on_broker = inputs.filter_map(|(position, input)| Some((position, input.broker_topics.as_ref()?)));
    on_broker.filter(|(_, topics)| writers(rules, topics).next().is_some()).collect()
}

fn reads_plain_json(input: &Input, reader: &Blueprint) -> bool {
    let options = &input.relation.options;
    let props = reader.definitions.engine().planner().own_source_props(&input.relation);
    options.source_type == "mqtt" && options.format == "json" && props.peek("decompression").is_none()
}

/// Whether the results of `start` may come back to it on `topics`. Its devices then publish there too.
fn closes_cycle(start: &Blueprint, topics: &Channel, rules: &[WiredRule]) -> bool {
    let mut visited = BTreeSet::new();
    let mut unvisited = vec![start];
    while let Some(writer) = unvisited.pop() {
        if writer.writes_to(topics) {
            return true;
        }
        for (position, reader) in rules.iter().enumerate() {
            let on_broker = reader.blueprint.inputs.iter().filter_map(|input| input.broker_topics.as_ref());
            let mut channels = on_broker.chain(reader.channels.iter().map(|(_, channel)| channel));
            if channels.any(|channel| writer.writes_to(channel)) && visited.insert(position) {
                unvisited.push(&reader.blueprint);
            }
        }
    }
    false
}

/// Has each rule listen to the rules that publish on its topics, where their messages can be played.
pub fn link(rules: &mut [WiredRule]) {
    for position in 0..rules.len() {
        let reader = rules[position].blueprint.clone();
        for (input, topics) in written_inputs(&reader, rules) {
            if reads_plain_json(&reader.inputs[input], &reader) && !closes_cycle(&reader, topics, rules) {
                rules[position].channels.push((input, topics.clone()));
            }
        }
    }
}

/// Undoes the links of which no writer is changed, and says what becomes of the others.
pub fn keep_changed(rules: &mut [WiredRule], notes: &mut Vec<String>) {
    for position in 0..rules.len() {
        let reader = rules[position].blueprint.clone();
        let id = &reader.id;
        for (input, topics) in written_inputs(&reader, rules) {
            let changed = writers(rules, topics).find(|writer| writer.side.is_some());
            let Some(writer) = changed.map(|writer| writer.blueprint.id.clone()) else {
                rules[position].channels.retain(|(linked, _)| *linked != input);
                continue;
            };
            let is_linked = rules[position].channels.iter().any(|(linked, _)| *linked == input);
            let outcome = match is_linked {
                true => "what others published on the same topics is left out",
                false => "it gets those messages as they were recorded, without the edit",
            };
            notes.push(format!("`{id}` reads over MQTT what `{writer}` sends; {outcome}"));
        }
    }
}

/// Those of `topics` on which the server's running rules publish.
pub fn topics_of_rules(rules: &[WiredRule], topics: &Channel) -> Vec<TopicFilter> {
    let live = writers(rules, topics).filter(|writer| writer.side != Some(Side::After) && writer.is_triggered);
    let mut written = Vec::new();
    for output in live.flat_map(|writer| &writer.blueprint.outputs) {
        if let Channel::Broker(filters) = &output.channel {
            written.extend_from_slice(filters);
        }
    }
    written
}

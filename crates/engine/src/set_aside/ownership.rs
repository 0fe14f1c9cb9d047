//! Which backlog belongs to which of a rule's actions.
//!
//! A backlog has a name, under which its queue is stored. A rule that has never been edited numbers its actions of each
//! type from 0, as data format 1 did. An edit gives each action the backlog of its destination.
//!
//! Invariant: a backlog goes to another destination only where the edit can be nothing but a correction.

use brooklet_connector::Descriptor;
use brooklet_core::data::{Persist, StateError, StateReader, StateWriter, Text, hex};
use brooklet_core::secrets::hide_props;
use brooklet_core::settings::Props;
use serde_json::{Map, Value as Json};
use sha2::{Digest, Sha256};

/// A named connection stands for a server, for every type of sink.
const CONNECTION_PROPERTY: &str = "connectionSelector";
/// The target of a memory or queue action, which has no descriptor.
const LOCAL_TARGET_PROPERTIES: &[&str] = &["topic", "name", "queue"];

/// Where one action sends its messages. An address may hold a secret, so its parts are kept as digests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub sink_type: Text,
    /// The address as it may be shown.
    shown: Text,
    server: Text,
    /// The topic, table or path, with a URL's query.
    target: Text,
    /// Of all its properties, which tells apart two actions that differ only in their credentials, say.
    properties: Text,
    /// Whether each payload is a row with its types, which an export has to know once the action is gone.
    pub holds_rows: bool,
}

impl Destination {
    pub fn of(sink_type: &str, descriptor: Option<&Descriptor>, members: &Map<String, Json>, holds_rows: bool) -> Self {
        let server_names = [&[CONNECTION_PROPERTY][..], descriptor.map_or(&[][..], |it| it.server_properties)].concat();
        let target_names = descriptor.map_or(LOCAL_TARGET_PROPERTIES, |it| it.target_properties);
        let props = Props::new(members);
        let address = values_of(&props, &server_names);
        let (server, path) = split_url(&address);
        let shown = values_of(&Props::new(&hide_props(members)), &[&server_names[..], target_names].concat());
        let mut properties = Json::Object(members.clone());
        properties.sort_all_objects();
        Self {
            sink_type: sink_type.into(),
            shown: shown.into(),
            server: digest(server),
            target: digest(&format!("{path} {}", values_of(&props, target_names))),
            properties: digest(&properties.to_string()),
            holds_rows,
        }
    }

    /// Such as `mqtt tcp://cloud.example:1883 plant/1`.
    pub fn describe(&self) -> String {
        format!("{} {}", self.sink_type, self.shown).trim_end().to_owned()
    }
}

/// The values of those properties that are set, with spaces between them.
fn values_of(props: &Props, names: &[&str]) -> String {
    let values = names.iter().filter_map(|name| props.peek(name));
    Vec::from_iter(values.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))).join(" ")
}

fn digest(text: &str) -> Text {
    hex(&Sha256::digest(text)[..8]).into()
}

/// The host and port of a URL, and what follows them. Other text is all server.
fn split_url(address: &str) -> (&str, &str) {
    let Some((_, rest)) = address.split_once("://") else { return (address, "") };
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    (authority.rsplit_once('@').map_or(authority, |(_, host)| host), path)
}

/// A backlog, and the destination that it is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnedBacklog {
    pub name: Text,
    pub destination: Destination,
}

/// The backlogs of one rule.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ownership {
    /// One for each action of the rule's last definition, with its dead-letter action last.
    pub of_actions: Vec<OwnedBacklog>,
    /// Those whose actions were removed.
    pub orphans: Vec<OwnedBacklog>,
}

/// The name of the backlog of a type's action of that rank, in a rule that has not been edited.
pub fn backlog_name(rank: usize, sink_type: &str) -> Text {
    format!("{rank}-{sink_type}").into()
}

impl Ownership {
    /// That of a rule which has only ever had these actions.
    pub fn by_position(actions: &[Destination]) -> Self {
        Self::default().edited(actions)
    }

    /// The ownership once the rule has these actions.
    pub fn edited(&self, actions: &[Destination]) -> Self {
        let mut pairing = Pairing::new(self, actions);
        pairing.pair(|old, new| old == new);
        pairing.pair(|old, new| old.server == new.server && old.target == new.target);
        pairing.pair_corrections(|old, new| old.server == new.server);
        pairing.pair_corrections(|old, new| old.target == new.target);
        pairing.pair_corrections(|_, _| true);

        let Pairing { old, names, .. } = pairing;
        let mut taken = Vec::from_iter(self.of_actions.iter().chain(&self.orphans).map(|it| it.name.clone()));
        let mut of_actions = Vec::new();
        for (destination, name) in actions.iter().zip(names) {
            let name = name.unwrap_or_else(|| {
                let mut names = (0..).map(|rank| backlog_name(rank, &destination.sink_type));
                names.find(|name| !taken.contains(name)).unwrap_or_default()
            });
            taken.push(name.clone());
            of_actions.push(OwnedBacklog { name, destination: destination.clone() });
        }
        Self { of_actions, orphans: old.into_iter().map(|it| it.backlog.clone()).collect() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Candidates {
    All,
    /// The backlogs that had an action until this edit.
    Current,
}

/// A backlog that no new action has taken yet.
struct Unpaired<'a> {
    backlog: &'a OwnedBacklog,
    is_orphan: bool,
}

/// Gives backlogs to actions, the surest pairs first.
struct Pairing<'a> {
    old: Vec<Unpaired<'a>>,
    new: &'a [Destination],
    /// For each new action, the backlog that it has taken.
    names: Vec<Option<Text>>,
}

type Likeness = fn(&Destination, &Destination) -> bool;

impl<'a> Pairing<'a> {
    fn new(ownership: &'a Ownership, new: &'a [Destination]) -> Self {
        let current = ownership.of_actions.iter().map(|backlog| Unpaired { backlog, is_orphan: false });
        let orphans = ownership.orphans.iter().map(|backlog| Unpaired { backlog, is_orphan: true });
        Self { old: current.chain(orphans).collect(), new, names: vec![None; new.len()] }
    }

    /// The positions of the backlogs that an action could take.
    fn matches(&self, action: &Destination, candidates: Candidates, is_like: Likeness) -> Vec<usize> {
        let is_match = |old: &Unpaired<'_>| {
            let destination = &old.backlog.destination;
            (candidates == Candidates::All || !old.is_orphan)
                && destination.sink_type == action.sink_type
                && is_like(destination, action)
        };
        (0..self.old.len()).filter(|&position| is_match(&self.old[position])).collect()
    }

    fn pair(&mut self, is_like: Likeness) {
        for index in self.unpaired_actions() {
            if let Some(&position) = self.matches(&self.new[index], Candidates::All, is_like).first() {
                self.take(index, position);
            }
        }
    }

    /// Pairs an action with a backlog only where neither has another candidate.
    fn pair_corrections(&mut self, is_like: Likeness) {
        for index in self.unpaired_actions() {
            let [position] = self.matches(&self.new[index], Candidates::Current, is_like)[..] else { continue };
            let is_rival = |other: usize| {
                other != index && self.matches(&self.new[other], Candidates::Current, is_like).contains(&position)
            };
            if !self.unpaired_actions().into_iter().any(is_rival) {
                self.take(index, position);
            }
        }
    }

    fn unpaired_actions(&self) -> Vec<usize> {
        (0..self.new.len()).filter(|&index| self.names[index].is_none()).collect()
    }

    fn take(&mut self, action: usize, backlog: usize) {
        self.names[action] = Some(self.old.remove(backlog).backlog.name.clone());
    }
}

impl Persist for OwnedBacklog {
    fn save(&self, into: &mut StateWriter) {
        let Destination { sink_type, shown, server, target, properties, holds_rows } = &self.destination;
        [&self.name, sink_type, shown, server, target, properties].into_iter().for_each(|text| into.put(text));
        into.put(holds_rows);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let name = from.get()?;
        let destination = Destination {
            sink_type: from.get()?,
            shown: from.get()?,
            server: from.get()?,
            target: from.get()?,
            properties: from.get()?,
            holds_rows: from.get()?,
        };
        Ok(Self { name, destination })
    }
}

impl Persist for Ownership {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.of_actions);
        into.put(&self.orphans);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(Self { of_actions: from.get()?, orphans: from.get()? })
    }
}

#[cfg(test)]
mod tests {
    use brooklet_connector::{Medium, Role};
    use serde_json::json;

    use super::*;

    const SINK: Descriptor = Descriptor {
        server_properties: &["server", "url"],
        target_properties: &["topic"],
        ..Descriptor::new("sink", &[Role::Sink], Medium::Network)
    };

    /// Each version lists its actions as `server/topic`, or `server/topic/qos`. `expected` has the ranks of the last
    /// version's backlogs, and after `|` those of the orphans.
    #[track_caller]
    fn check(versions: &[&str], expected: &str) {
        let action = |text: &str| {
            let parts = Vec::from_iter(text.split('/'));
            let members = json!({"server": parts[0], "topic": parts[1], "qos": parts.get(2)});
            Destination::of("mqtt", Some(&SINK), members.as_object().unwrap(), false)
        };
        let edit = |old: Ownership, version: &&str| old.edited(&Vec::from_iter(version.split(' ').map(action)));
        let Ownership { of_actions, orphans } = versions.iter().fold(Ownership::default(), edit);
        let ranks = |backlogs: &[OwnedBacklog]| String::from_iter(backlogs.iter().map(|it| &it.name[..1]));
        assert_eq!(format!("{}|{}", ranks(&of_actions), ranks(&orphans)), expected);
    }

    #[test]
    fn a_backlog_follows_its_destination() {
        check(&["a/t b/t"], "01|");
        check(&["a/t", "b/t a/t"], "10|");
        check(&["a/t b/t", "b/t a/t"], "10|");
        check(&["a/t b/t", "b/t"], "1|0");
        check(&["a/t/0", "b/t/0 a/t/1"], "10|");
        check(&["a/t/0 a/t/1", "a/t/1"], "1|0");
    }

    #[test]
    fn the_paths_of_one_server_are_told_apart_although_they_are_not_shown() {
        let action = |url: &str| Destination::of("rest", Some(&SINK), json!({"url": url}).as_object().unwrap(), false);
        let before = Ownership::by_position(&[action("https://u:old@h/a"), action("https://u:old@h/b")]);
        let after = before.edited(&[action("https://u:new@h/b")]);
        assert_eq!(after.of_actions[0].name, "1-rest");
        assert!(!after.orphans[0].destination.describe().contains("old"));
    }

    #[test]
    fn a_correction_redirects_it() {
        check(&["a/t", "b/u"], "0|");
        check(&["a/t b/t", "b/t c/t"], "10|");
        check(&["a/t", "b/t a/u"], "10|");
        check(&["a/t b/u", "d/u c/t"], "10|");
    }

    #[test]
    fn an_edit_that_can_be_read_in_two_ways_redirects_nothing() {
        check(&["a/t", "b/t c/t"], "12|0");
        check(&["a/t b/t", "c/t"], "2|01");
    }

    #[test]
    fn an_orphan_goes_only_to_its_own_destination() {
        check(&["a/t b/t", "b/t", "b/t c/t"], "12|0");
        check(&["a/t b/t", "b/t", "b/t c/t", "a/t/1 b/t c/t"], "012|");
    }
}

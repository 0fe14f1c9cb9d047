//! What can be known of a type of connector without making one.

use std::time::Duration;

use brooklet_codec::TargetKind;

use crate::{Property, PropertyGroup};

/// A use to which a type of connector can be put.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The `TYPE` of a stream or a scan table.
    Source,
    /// An action of a rule.
    Sink,
    /// The `TYPE` of a lookup table.
    Lookup,
    /// The `typ` of a named connection.
    Connection,
}

/// What a connector's rows pass through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Medium {
    /// The topics of an MQTT broker, which rules also read and write among themselves.
    Broker,
    /// A store whose values have types of their own.
    Database,
    /// Any other system that is reached over a socket.
    Network,
    /// This process, or the files of its machine.
    Local,
}

/// The names, roles, properties and capabilities of one type of connector.
#[derive(Debug)]
pub struct Descriptor {
    /// As an action or a connection spells it. A stream's `TYPE` may be in any case.
    pub name: &'static str,
    pub roles: &'static [Role],
    pub medium: Medium,
    /// Those of its sources, sinks and connections, without the ones that the engine and the formats take.
    pub property_groups: &'static [PropertyGroup],
    /// The words for it in a dictionary's `SOURCE(…)`: each kind's name, and then its aliases.
    pub dictionary_kinds: &'static [&'static [&'static str]],
    /// The keys that `meta()` finds on its rows.
    pub metadata_keys: &'static [&'static str],
    /// What a sink's destination is, which decides how the values in its template are escaped.
    pub target_kind: TargetKind,
    /// The properties that say which system a sink writes to. A backlog follows them through an edit of its rule.
    pub server_properties: &'static [&'static str],
    /// The properties that say where in that system, such as a topic or a table.
    pub target_properties: &'static [&'static str],
    /// The properties that a form shows first. Where it is empty, they are those of the target and the server.
    pub main_properties: &'static [&'static str],
    /// The `expiry` of an action that sets none, for a sink whose messages are commands.
    pub default_expiry: Option<Duration>,
    /// A valid `DATASOURCE`, for checking a set of properties apart from any stream.
    pub sample_datasource: &'static str,
    /// The properties by which a source changes what it reads, or takes the place of another reader.
    /// Someone who only looks in goes without them.
    pub intrusive_properties: &'static [&'static str],
    /// Whether a user can move a source to a position that is given by value.
    pub has_positions: bool,
    /// Whether a source writes times, so that one opened in another time zone is not the same.
    pub depends_on_zone: bool,
}

impl Descriptor {
    /// A connector with none of the optional capabilities.
    pub const fn new(name: &'static str, roles: &'static [Role], medium: Medium) -> Self {
        Self {
            name,
            roles,
            medium,
            property_groups: &[],
            dictionary_kinds: &[],
            metadata_keys: &[],
            target_kind: TargetKind::Other,
            server_properties: &[],
            target_properties: &[],
            main_properties: &[],
            default_expiry: None,
            sample_datasource: "0",
            intrusive_properties: &[],
            has_positions: false,
            depends_on_zone: false,
        }
    }

    pub fn has_role(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    pub fn properties(&self, role: Role) -> impl Iterator<Item = &'static Property> + use<> {
        self.property_groups.iter().filter(move |group| group.roles.contains(&role)).flat_map(|group| group.properties)
    }

    /// The name of the dictionary kind that `word` stands for, in any case.
    pub fn dictionary_kind(&self, word: &str) -> Option<&'static str> {
        let has_word = |words: &&&[&str]| words.iter().any(|known| known.eq_ignore_ascii_case(word));
        self.dictionary_kinds.iter().find(has_word)?.first().copied()
    }
}

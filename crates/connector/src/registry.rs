//! The types of connector that an engine has, found by their names.

use std::sync::Arc;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::did_you_mean;
use brooklet_core::settings::{Props, SettingError};

use crate::lookup::{Built, LookupSource, Wanted};
use crate::{
    BrokerAccess, Bucket, BucketDefinition, Connector, ConnectorContext, Descriptor, Medium, Probe, Role, Sink,
    SinkContext, Source, SourceContext, unsupported,
};

/// The type of the engine's own topics. Like [`QUEUE`], it is no outside system and has no connector.
pub const MEMORY: &str = "memory";
/// The type of the engine's own durable logs.
pub const QUEUE: &str = "queue";

/// The connectors of one engine, in the order in which messages list them.
#[derive(Clone, Default)]
pub struct Registry {
    connectors: Vec<Arc<dyn Connector>>,
}

impl Registry {
    /// Adds a connector, in the place of any that has its name.
    pub fn add(&mut self, connector: impl Connector + 'static) {
        let name = connector.descriptor().name;
        match self.connectors.iter_mut().find(|known| known.descriptor().name == name) {
            Some(known) => *known = Arc::new(connector),
            None => self.connectors.push(Arc::new(connector)),
        }
    }

    /// Adds a type that this build lacks, so that whoever asks for it is told of the cargo `feature`.
    pub fn add_absent(&mut self, descriptor: &'static Descriptor, feature: &'static str) {
        self.add(Absent { descriptor, feature });
    }

    /// A registry of the same types, with each connector behind a wrapper.
    pub fn wrapped<W: Connector + 'static>(self, mut wrap: impl FnMut(Arc<dyn Connector>) -> W) -> Self {
        Self { connectors: self.connectors.into_iter().map(|real| Arc::new(wrap(real)) as _).collect() }
    }

    pub fn all(&self) -> impl Iterator<Item = &dyn Connector> {
        self.connectors.iter().map(|connector| &**connector)
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &dyn Connector> {
        self.all().filter(move |connector| connector.descriptor().has_role(role))
    }

    /// Finds a type by its name in any case, whatever its roles.
    pub fn get(&self, name: &str) -> Option<&dyn Connector> {
        self.all().find(|connector| connector.descriptor().name.eq_ignore_ascii_case(name))
    }

    /// As [`Registry::get`], for a connector that is built on another and keeps it.
    pub fn shared(&self, name: &str) -> Option<Arc<dyn Connector>> {
        self.connectors.iter().find(|connector| connector.descriptor().name.eq_ignore_ascii_case(name)).cloned()
    }

    /// Finds a type that has `role`, or says which there are. Only an action must spell its type exactly.
    pub fn find(&self, role: Role, name: &str) -> Result<&dyn Connector, SettingError> {
        let fits = |found: &Descriptor| found.has_role(role) && (role != Role::Sink || found.name == name);
        self.get(name).filter(|found| fits(found.descriptor())).ok_or_else(|| self.unknown_type(role, name))
    }

    /// The connector behind a dictionary's `SOURCE(kind(…))`.
    pub fn find_dictionary(&self, kind: &str) -> Result<&dyn Connector, SettingError> {
        self.all().find(|connector| connector.descriptor().dictionary_kind(kind).is_some()).ok_or_else(|| {
            let mut descriptors: Vec<_> = self.all().map(Connector::descriptor).collect();
            descriptors.compact_sort_by_key(|descriptor| descriptor.medium != Medium::Database);
            let kinds: Vec<_> = descriptors.iter().flat_map(|it| it.dictionary_kinds).map(|words| words[0]).collect();
            let hint = did_you_mean(kind, kinds.iter().copied());
            SettingError::about(
                "SOURCE",
                format!("there is no source `{kind}`: the sources are {}{hint}", kinds.join(", ")),
            )
        })
    }

    /// The source of a dictionary's `SOURCE(kind(…))`.
    pub fn dictionary(&self, kind: &str, props: &mut Props, wanted: Wanted<'_>) -> Built {
        self.find_dictionary(kind)?.dictionary(kind, props, wanted)
    }

    /// The type through which people watch a broker and publish on it, and the way to do so.
    pub fn broker(&self) -> Result<(&'static Descriptor, &dyn BrokerAccess), SettingError> {
        let found = self.all().find_map(|connector| Some((connector.descriptor(), connector.broker()?)));
        found.ok_or_else(|| SettingError::new("this engine has no MQTT broker; use a memory topic"))
    }

    fn unknown_type(&self, role: Role, name: &str) -> SettingError {
        let word = match role {
            Role::Source => "source",
            Role::Sink => "sink",
            Role::Connection => "connection",
            Role::Lookup => return self.unknown_lookup_type(name),
        };
        if let Some(why) = unsupported::connector(name) {
            return SettingError::new(format!("there is no {word} type `{name}`: {why}"));
        }
        let mut known: Vec<_> = self.with_role(role).map(|it| it.descriptor().name.to_owned()).collect();
        if role == Role::Source {
            known.iter_mut().for_each(|name| name.make_ascii_lowercase());
        }
        if role != Role::Connection {
            // The default type leads, and the engine's own follow it.
            let after_first = known.len().min(1);
            known.splice(after_first..after_first, [MEMORY, QUEUE].map(str::to_owned));
        }
        let hint = did_you_mean(name, known.iter().map(String::as_str));
        SettingError::new(format!(
            "the {word} type `{name}` is not supported; the types are {}{hint}",
            known.join(", ")
        ))
    }

    fn unknown_lookup_type(&self, name: &str) -> SettingError {
        let mut descriptors: Vec<_> = self.with_role(Role::Lookup).map(Connector::descriptor).collect();
        descriptors.compact_sort_by_key(|descriptor| descriptor.medium);
        let mut known = MEMORY.to_owned();
        for (index, descriptor) in descriptors.iter().enumerate() {
            known += if index + 1 == descriptors.len() { " or " } else { ", " };
            known += descriptor.name;
        }
        SettingError::about("TYPE", format!("a lookup table's TYPE must be {known}, not `{name}`"))
    }
}

/// Stands in for a connector whose cargo feature is off. The logs that a fuller build wrote are left for that.
struct Absent {
    descriptor: &'static Descriptor,
    feature: &'static str,
}

impl Absent {
    fn refuse<T>(&self) -> Result<T, SettingError> {
        Err(SettingError::unsupported(self.descriptor.name, self.feature))
    }
}

impl Connector for Absent {
    fn descriptor(&self) -> &'static Descriptor {
        self.descriptor
    }

    fn is_built_in(&self) -> bool {
        false
    }

    fn source(&self, _: &mut SourceContext<'_>, _: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        self.refuse()
    }

    fn sink(&self, _: &SinkContext<'_>, _: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        self.refuse()
    }

    fn lookup(&self, _: &str, _: &mut Props, _: Wanted<'_>) -> Result<LookupSource, SettingError> {
        self.refuse()
    }

    fn dictionary(&self, kind: &str, _: &mut Props, _: Wanted<'_>) -> Built {
        Err(SettingError::unsupported(kind, self.feature))
    }

    fn bucket(&self, _: ConnectorContext<'_>, _: &mut BucketDefinition) -> Result<Arc<dyn Bucket>, SettingError> {
        self.refuse()
    }

    fn probe<'a>(&'a self, _: ConnectorContext<'a>, _: Props) -> Probe<'a> {
        Box::pin(async { self.refuse() })
    }
}

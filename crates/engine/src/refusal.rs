//! The reasons for which the engine refuses a change, each with its remedy.

use brooklet_core::data::{RowError, StateError, Text};
use brooklet_core::diagnostic::Diagnostic;

use crate::schemas::PROTOBUF;

/// A change to a definition by anyone but the rule file that declares it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("`{name}` is declared in the rule file {file}; change it there")]
pub struct OwnedByFile {
    pub name: Text,
    pub file: Text,
}

/// An update whose version is not greater than that of the definition which it would replace.
#[derive(Clone, Debug, thiserror::Error)]
#[error("`{name}` has version {old:?}, and {new:?} is not greater; give the update a greater version")]
pub struct StaleVersion {
    pub name: Text,
    pub old: String,
    pub new: String,
}

/// Why a rule cannot be stored, started or moved.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RuleRefusal {
    #[error(transparent)]
    OwnedByFile(OwnedByFile),
    #[error(transparent)]
    StaleVersion(StaleVersion),
    #[error("rule `{0}` already exists; replace it with PUT /rules/{0}")]
    Exists(Text),
    #[error(
        "the rule closes a cycle of memory topics ({}), round which rows would go for ever; write to another topic",
        .0.join(" -> ")
    )]
    Cycle(Vec<Text>),
    /// With the reason that its status gives.
    #[error("{0}")]
    FailedToStart(String),
    #[error("its saved state cannot be read ({0}); start the rule again to run without it")]
    UnreadableState(StateError),
    #[error("the rule `{0}` cannot be restarted; its status says why")]
    CannotRestart(Text),
    #[error("rule `{0}` is not running; start it first")]
    NotRunning(Text),
    #[error("rule `{0}` is not running, or holds no rows of a scan table")]
    NoScanTable(Text),
    #[error("`input` must have an `offset` or a `time`, and nothing else")]
    UnclearPosition,
    #[error(
        "the rule `{rule}` keeps no position in `{stream}`; only an sql or nats stream has one, \
         and a queue stream in a lasting rule"
    )]
    NoPosition { rule: Text, stream: Text },
    #[error("`offset` must be from {first} to {end} in the queue `{queue}`, not {offset}")]
    OffsetOutsideQueue { queue: Text, first: u64, end: u64, offset: u64 },
    #[error("the rule `{rule}` must be running, and read `{stream}` without SHARED")]
    NoOwnSource { rule: Text, stream: Text },
}

/// Why a stream, table, dictionary or link cannot be defined, dropped or written.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RelationRefusal {
    #[error(transparent)]
    OwnedByFile(OwnedByFile),
    #[error(transparent)]
    StaleVersion(StaleVersion),
    #[error("{object} `{name}` already exists; drop it first, or use CREATE OR REPLACE")]
    Exists { object: &'static str, name: Text },
    #[error("{object} `{name}` already exists; drop it first")]
    ExistsAsOtherKind { object: &'static str, name: Text },
    #[error("this would break rule `{rule}`; change that too: {cause}")]
    BreaksRule { rule: Text, cause: Box<Diagnostic> },
    #[error("this would break the view `{view}`; change that too: {cause}")]
    BreaksView { view: Text, cause: Box<Diagnostic> },
    #[error("`{name}` is read by the view `{view}`; drop that first")]
    UsedByView { name: Text, view: Text },
    #[error("`{name}` is used by the dictionary `{dictionary}`; drop that first")]
    UsedByDictionary { name: Text, dictionary: Text },
    #[error("`{name}` is used by running rules ({}); stop them first", first_names(.rules))]
    UsedByRules { name: Text, rules: Vec<Text> },
    #[error("the link `{link}` points to `{name}`; replace or drop the link first")]
    Linked { name: Text, link: Text },
    #[error("the link `{link}` cannot point to `{target}`, which {problem}")]
    UnfitTarget { link: Text, target: Text, problem: UnfitTarget },
    #[error("the rows were published, but a table refused {count} of them: {first}")]
    RowsRefused { count: usize, first: RowError },
}

/// Why a link cannot point to a relation.
#[derive(Clone, Debug, thiserror::Error)]
pub enum UnfitTarget {
    #[error("is the link itself")]
    Itself,
    #[error("is a link too; point to its target, `{0}`")]
    LinkTo(Text),
    #[error("is not a lookup table, mutable stream or dictionary")]
    NoLookup,
}

/// Why a schema, a script, a set of properties or a queue cannot be changed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ResourceRefusal {
    #[error(transparent)]
    OwnedByFile(OwnedByFile),
    #[error("there are two schemas named `{0}`; rename or remove one")]
    SchemaTwice(Text),
    #[error("schema `{0}` already exists; replace it with PUT /schemas/{PROTOBUF}/{0}")]
    SchemaExists(Text),
    #[error("schema `{name}` has version {old:?}, and {new:?} is older")]
    OlderSchema { name: Text, old: String, new: String },
    #[error(transparent)]
    Script(brooklet_expr::ScriptError),
    #[error("script `{0}` already exists; replace it with PUT /udf/javascript/{0}")]
    ScriptExists(Text),
    #[error("the script `{name}` is called by rules ({}); drop or change them first", first_names(.rules))]
    ScriptInUse { name: Text, rules: Vec<Text> },
    #[error("`{0}` is set by a YAML file or a variable; remove it there")]
    Preset(Text),
    #[error("the queue `{name}` is used by running rules ({}); stop them first", first_names(.rules))]
    QueueInUse { name: Text, rules: Vec<Text> },
}

/// How many rules a refusal names.
const MAX_NAMED_RULES: usize = 10;

fn first_names(rules: &[Text]) -> String {
    rules[..rules.len().min(MAX_NAMED_RULES)].join(", ")
}

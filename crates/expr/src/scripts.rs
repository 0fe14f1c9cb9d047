//! The scripts that a catalog holds, and what runs them.
//!
//! Invariant: holding a script or planning a call of it runs nothing. Only a check and a call do.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_core::memory::MemoryBudget;

use crate::{Function, SharedFunction};

/// After the name of a LoRaWAN codec, it names the function that encodes downlinks.
const ENCODER_SUFFIX: &str = "_encode";

/// A function that is written in JavaScript.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Script {
    /// The function's name, in the script and in SQL.
    pub id: Text,
    pub description: String,
    pub source: Arc<str>,
    /// Whether each argument is an array of its values over a window.
    pub is_aggregate: bool,
    /// The rule file that it comes from, if it does.
    pub owner: Option<Text>,
}

/// Which function of a script is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryPoint {
    /// The one that is named as the script or, failing that, a LoRaWAN codec's decoder.
    Main,
    /// A LoRaWAN codec's encoder.
    Encoder,
}

/// Runs scripts. The program supplies one, so that nothing below it depends on the language's engine.
pub trait Interpreter: Debug + Sync {
    /// Loads the script, and finds its main function.
    fn check(&self, script: &Arc<Script>) -> Result<(), ScriptError>;

    /// A function with global variables of its own, which count in `memory`. The script is loaded at its first call.
    fn function(&self, script: Arc<Script>, entry_point: EntryPoint, memory: MemoryBudget) -> SharedFunction;
}

/// Why a script is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScriptError {
    #[error("this build lacks JavaScript; build with the cargo feature `javascript`")]
    Unsupported,
    #[error("{0:?} cannot name a function; use letters, digits and `_`, and no digit first")]
    Name(Text),
    #[error("`{0}` is a built-in function; give the script and its function another name")]
    BuiltIn(Text),
    #[error("the script cannot be loaded: {reason}")]
    Load { line: Option<usize>, reason: String },
}

/// Scripts by their names, which match in any case as those of all functions do. Cloning copies no script.
#[derive(Clone, Default)]
pub struct Scripts {
    /// `None` in a build without JavaScript.
    interpreter: Option<&'static dyn Interpreter>,
    by_name: Arc<BTreeMap<String, Arc<Script>>>,
    memory: MemoryBudget,
}

impl Debug for Scripts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

impl Scripts {
    pub fn new(interpreter: Option<&'static dyn Interpreter>) -> Self {
        Self { interpreter, ..Self::default() }
    }

    /// Has what the scripts keep between calls counted in `memory`.
    pub fn within(self, memory: MemoryBudget) -> Self {
        Self { memory, ..self }
    }

    /// Adds or replaces a script, without checking it.
    pub fn with(mut self, script: Arc<Script>) -> Self {
        Arc::make_mut(&mut self.by_name).insert(script.id.as_str().to_lowercase(), script);
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        Arc::make_mut(&mut self.by_name).remove(&name.to_lowercase());
        self
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Script>> {
        self.by_name.get(&name.to_lowercase())
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Script>> {
        self.by_name.values()
    }

    /// The names, in lower case, of the scripts that `other` adds, lacks or has otherwise.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let changed = self.by_name.iter().filter(|(name, script)| other.by_name.get(*name) != Some(*script));
        let added = other.by_name.iter().filter(|(name, _)| !self.by_name.contains_key(*name));
        changed.chain(added).map(|(name, _)| name.as_str())
    }

    /// Refuses a script that SQL could not call.
    pub fn check(&self, script: &Arc<Script>) -> Result<(), ScriptError> {
        let interpreter = self.interpreter.ok_or(ScriptError::Unsupported)?;
        let name = &script.id;
        let is_word = name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        if !is_word || !name.starts_with(|first: char| !first.is_ascii_digit()) {
            return Err(ScriptError::Name(name.clone()));
        }
        if Function::find(&name.as_str().to_lowercase()).is_ok() {
            return Err(ScriptError::BuiltIn(name.clone()));
        }
        interpreter.check(script)
    }

    /// The script that a call of `name` runs, and which of its functions.
    pub fn called_as(&self, name: &str) -> Option<(&Arc<Script>, EntryPoint)> {
        if let Some(script) = self.get(name) {
            return Some((script, EntryPoint::Main));
        }
        Some((self.get(name.strip_suffix(ENCODER_SUFFIX)?)?, EntryPoint::Encoder))
    }

    /// What a call of `name` runs.
    pub fn function(&self, name: &str) -> Option<SharedFunction> {
        let (script, entry_point) = self.called_as(name)?;
        Some(self.interpreter?.function(script.clone(), entry_point, self.memory.clone()))
    }

    /// The main function of a script that no catalog holds, such as that of a graph's node.
    pub fn compile(&self, script: Script) -> Result<SharedFunction, ScriptError> {
        let interpreter = self.interpreter.ok_or(ScriptError::Unsupported)?;
        let script = Arc::new(script);
        interpreter.check(&script)?;
        Ok(interpreter.function(script, EntryPoint::Main, self.memory.clone()))
    }
}

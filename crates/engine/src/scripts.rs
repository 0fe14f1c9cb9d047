//! The catalog's scripts, as the data folder keeps them.

use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_expr::{Interpreter, Script, Scripts};
use brooklet_store::{Section, Store};
use serde::{Deserialize, Serialize};

use super::error::{EngineError, Result};
use super::records::{self, Write};

/// Part of the data format.
#[derive(Serialize, Deserialize)]
struct ScriptRecord {
    id: Text,
    description: String,
    source: Arc<str>,
    is_aggregate: bool,
    owner: Option<Text>,
}

/// No script is run for this, so a server that starts with scripts costs no more than one without.
pub fn load(store: &Store, interpreter: Option<&'static dyn Interpreter>) -> Result<Scripts> {
    let mut scripts = Scripts::new(interpreter);
    for (name, bytes) in store.list(Section::Scripts)? {
        let ScriptRecord { id, description, source, is_aggregate, owner } = records::decode(&name, &bytes)?;
        scripts = scripts.with(Arc::new(Script { id, description, source, is_aggregate, owner }));
    }
    Ok(scripts)
}

/// What turns the stored scripts into `new`.
pub fn writes(old: &Scripts, new: &Scripts) -> Vec<Write> {
    let record = |script: &Arc<Script>| {
        let Script { id, description, source, is_aggregate, owner } = Script::clone(script);
        records::encode(&ScriptRecord { id, description, source, is_aggregate, owner })
    };
    old.differences(new).map(|name| (Section::Scripts, name.to_owned(), new.get(name).map(record))).collect()
}

pub fn unknown_script(name: &str, scripts: &Scripts) -> EngineError {
    EngineError::not_found("script", name, &Vec::from_iter(scripts.iter().map(|script| script.id.to_string())))
}

//! JavaScript functions as eKuiper's routes and exports write them.

use std::sync::Arc;

use brooklet_engine::{Engine, EngineError, OnConflict, Result};
use brooklet_expr::{Interpreter, Script};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What runs the scripts of every engine in this program.
#[cfg(feature = "javascript")]
pub const INTERPRETER: Option<&dyn Interpreter> = Some(&brooklet_script::JavaScript);
#[cfg(not(feature = "javascript"))]
pub const INTERPRETER: Option<&dyn Interpreter> = None;

/// A JavaScript function.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ScriptDefinition {
    /// The function's name, in the script and in SQL.
    pub id: String,
    pub description: String,
    pub script: String,
    /// Whether each argument is an array of its values over a window.
    #[serde(rename = "isAgg", alias = "isagg", alias = "IsAgg")]
    pub is_aggregate: bool,
}

impl ScriptDefinition {
    pub fn of(script: &Script) -> Self {
        Self {
            id: script.id.to_string(),
            description: script.description.clone(),
            script: script.source.to_string(),
            is_aggregate: script.is_aggregate,
        }
    }

    /// Reads the item `id` of a bundle.
    pub fn of_item(id: &str, text: &str) -> Result<Self> {
        let definition: Self = serde_json::from_str(text).map_err(EngineError::invalid)?;
        definition.named(id)
    }

    /// For a definition that stands under a name, and so need not repeat it.
    pub fn named(self, id: &str) -> Result<Self> {
        if !self.id.is_empty() && self.id != id {
            return Err(EngineError::invalid(format!("the script's `id` must be {id:?}, or be left out")));
        }
        Ok(Self { id: id.to_owned(), ..self })
    }

    pub fn into_script(self) -> Arc<Script> {
        let Self { id, description, script, is_aggregate } = self;
        Arc::new(Script { id: id.into(), description, source: script.into(), is_aggregate, owner: None })
    }
}

/// The running rules that call it go on with the new version.
pub async fn put_script(engine: &Engine, definition: ScriptDefinition, on_conflict: OnConflict) -> Result<()> {
    let script = definition.into_script();
    let put = engine.in_transaction(move |controller| {
        Box::pin(async move {
            let mut draft = controller.draft();
            draft.put_script(script.clone(), on_conflict)?;
            draft.check_callers(&script.id)?;
            controller.commit(draft.finish()).await.map(drop)
        })
    });
    put.await
}

pub async fn drop_script(engine: &Engine, id: String) -> Result<()> {
    let dropped = engine.in_transaction(move |controller| {
        Box::pin(async move {
            let mut draft = controller.draft();
            draft.drop_script(&id)?;
            controller.commit(draft.finish()).await.map(drop)
        })
    });
    dropped.await
}

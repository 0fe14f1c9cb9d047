//! The verdict on a rule that is being edited, with the place of its fault.

use brooklet_core::data::Text;
use brooklet_core::diagnostic::{Diagnostic, Focus, Step};
use brooklet_core::secrets::{KnownSecrets, hide_secrets};
use brooklet_engine::{Engine, EngineError, Result, RuleDefinition, blocking, prepare};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value as Json, json};

/// What would come of saving a rule.
#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleCheck {
    /// Why it would be refused.
    fault: Option<RuleFault>,
    warnings: Vec<String>,
    /// What state of the present rule it would lose.
    state_loss: Option<String>,
    /// The columns that its query names and no declaration vouches for, so that a slip in one is no fault.
    undeclared: Vec<UndeclaredColumn>,
}

/// A column that a query expects of inputs which declare none.
#[derive(Serialize, JsonSchema)]
struct UndeclaredColumn {
    name: Text,
    /// The streams and tables that may have it.
    inputs: Vec<Text>,
}

/// A fault in a rule, and where it is.
#[derive(Serialize, JsonSchema)]
struct RuleFault {
    message: String,
    /// The names and positions that lead to it in the rule's JSON. It is empty for a fault elsewhere.
    path: Vec<Json>,
    /// The bytes of the text at `path`, from and to.
    span: Option<[usize; 2]>,
    /// What is written at the place, where it has no span.
    word: Option<Text>,
}

pub async fn check_rule(engine: &Engine, json: &str) -> Result<RuleCheck> {
    let secrets = engine.secrets();
    match engine.validate_rule(json).await {
        Ok(accepted) => Ok(RuleCheck {
            fault: None,
            warnings: accepted.warnings.iter().chain(&accepted.unwritten).map(|it| masked(it, secrets)).collect(),
            state_loss: accepted.state_loss.map(|loss| masked(&loss, secrets)),
            undeclared: undeclared_columns(engine, json).await,
        }),
        Err(error) if error.is_server_fault() => Err(error),
        Err(error) => Ok(RuleCheck { fault: Some(RuleFault::of(error.into(), secrets)), ..RuleCheck::default() }),
    }
}

/// Empty for a rule that cannot be planned as it is written, which is without the values of its variables.
async fn undeclared_columns(engine: &Engine, json: &str) -> Vec<UndeclaredColumn> {
    let Ok(definition) = RuleDefinition::parse(json, None) else { return Vec::new() };
    let engine = engine.clone();
    let found = blocking(move || {
        let catalog = engine.catalog();
        let mentions = prepare(engine.planner(), &definition, &*catalog)?.plan.mentions;
        let declares_nothing = |input: &Text| {
            catalog.followed(input).is_ok_and(|declared| {
                let relation = &declared.declaration.relation;
                relation.schema.fields.is_empty() && relation.options.topic_levels.is_empty()
            })
        };
        let undeclared = mentions.into_iter().filter(|mention| mention.holders.iter().all(declares_nothing));
        let columns = undeclared.map(|mention| UndeclaredColumn { name: mention.column, inputs: mention.holders });
        Ok::<Vec<_>, EngineError>(columns.collect())
    });
    found.await.unwrap_or_default()
}

fn masked(message: &str, secrets: &KnownSecrets) -> String {
    secrets.redact(&hide_secrets(message))
}

impl RuleFault {
    fn of(diagnostic: Diagnostic, secrets: &KnownSecrets) -> Self {
        let message = masked(&diagnostic.text(), secrets);
        let location = *diagnostic.location;
        if location.relation.is_some() {
            return Self { message, path: Vec::new(), span: None, word: None };
        }
        let path = location.path.iter().map(|step| match step {
            Step::Member(name) => json!(name),
            Step::Index(index) => json!(index),
        });
        let mut fault = Self { message, path: path.collect(), span: None, word: None };
        match location.focus {
            Focus::Whole => {}
            Focus::Span(span) => fault.span = Some([span.start, span.end]),
            Focus::Word(word) => fault.word = Some(word),
        }
        fault
    }
}

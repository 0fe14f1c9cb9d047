//! `brooklet why`.

use brooklet_engine::Health;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::causes::{self, Choice};
use super::client::{Remote, escaped};
use crate::cli::Failure;
use crate::cli::output::{self, harmless};

#[derive(clap::Args)]
pub struct Arguments {
    rule: String,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Deserialize)]
struct Diagnosis {
    health: Health,
    flowing: bool,
    findings: Vec<Finding>,
    stages: Vec<Stage>,
}

#[derive(Deserialize)]
struct Finding {
    message: String,
    remedy: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stage {
    name: String,
    rows_in: u64,
    rows_out: u64,
}

/// `None` where the reply was printed as it came.
fn ask<T: DeserializeOwned>(Arguments { rule, remote, .. }: &Arguments, route: &str) -> Result<Option<T>, Failure> {
    let reply = remote.client()?.get(&format!("/rules/{}/{route}", escaped(rule)))?;
    if remote.json { output::line(reply.text()?).map(|()| None) } else { reply.json().map(Some) }
}

pub fn why(arguments: &Arguments) -> Result<(), Failure> {
    if arguments.choice.is_given() {
        return causes::why(&arguments.rule, &arguments.choice, &arguments.remote);
    }
    let Some(Diagnosis { health, flowing, findings, stages }) = ask(arguments, "why")? else { return Ok(()) };
    let verdict = match (flowing, findings.is_empty()) {
        (true, true) => "is giving results.",
        (true, false) => "is giving results, but:",
        (false, _) => "is giving no results.",
    };
    output::line(format!("{} {verdict}", arguments.rule))?;
    output::line(format!("\nHealth: {}", health.state.name()))?;
    health.troubles.iter().try_for_each(|trouble| output::line(format!("  {}", harmless(&trouble.reason))))?;
    for Finding { message, remedy } in &findings {
        output::line(format!("\n* {}\n  {}", harmless(message), harmless(remedy)))?;
    }
    if stages.is_empty() {
        return Ok(());
    }
    let cells = |stage: Stage| vec![stage.name, stage.rows_in.to_string(), stage.rows_out.to_string()];
    output::line("")?;
    output::table(&["STAGE", "IN", "OUT"], &stages.into_iter().map(cells).collect::<Vec<_>>())
}

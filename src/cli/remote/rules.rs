//! `brooklet rules` and `brooklet explain`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use brooklet_core::data::counted;
use brooklet_core::settings::Limits;
use brooklet_engine::Health;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::client::{Client, Remote, escaped};
use super::server_zone;
use crate::cli::Failure;
use crate::cli::output::{self, Members, cell};
use crate::rule_files::{read_text, read_text_from};

const REMOVED: &str = "removed";
/// How long a rule that was started is given to fail, before the start is taken to have worked.
const SETTLING_TIME: Duration = Duration::from_millis(1200);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Option<Verb>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the rules, as `brooklet rules` alone does
    List,
    /// Show a rule's state and counters
    Status { rule: String },
    /// Start rules, or restart those that run
    Start(Named),
    /// Stop rules, keeping their state
    Stop(Named),
    /// Create a rule from its JSON
    Create {
        /// A file, - for standard input, or the JSON itself
        #[arg(value_name = "FILE")]
        definition: PathBuf,
    },
    /// Delete rules, with their state and whatever they have not delivered
    Drop(Named),
}

#[derive(clap::Args)]
struct Named {
    #[arg(value_name = "RULE", required = true)]
    rules: Vec<String>,
}

#[derive(clap::Args)]
pub struct Explain {
    rule: String,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(Arguments { verb, remote }: &Arguments) -> Result<(), Failure> {
    let client = remote.client()?;
    let each = |Named { rules }: &Named, method: &str, action: &str| {
        rules.iter().try_for_each(|id| {
            confirm(remote, &client.call(&format!("{method} /rules/{}{action}", escaped(id)), ())?.text()?)
        })
    };
    match verb.as_ref().unwrap_or(&Verb::List) {
        Verb::List if remote.json => list_as_json(&client),
        Verb::List => list(&client),
        Verb::Status { rule } => {
            let reply = client.get(&format!("/v2/rules/{}/status", escaped(rule)))?;
            let zone = server_zone(&reply);
            if remote.json { output::line(reply.text()?) } else { status(reply.json()?, &zone) }
        }
        Verb::Start(named) => start(remote, &client, &named.rules),
        Verb::Stop(named) => each(named, "POST", "/stop"),
        Verb::Drop(named) => each(named, "DELETE", ""),
        Verb::Create { definition } => {
            let text = match definition.to_str().filter(|it| it.trim_start().starts_with('{')) {
                Some(inline) => inline.to_owned(),
                None => read_document(definition)?,
            };
            confirm(remote, &client.call("POST /rules", text)?.text()?)
        }
    }
}

/// Confirms only the rules that have not failed a moment later. A refusal leaves the rules after it alone.
fn start(remote: &Remote, client: &Client, rules: &[String]) -> Result<(), Failure> {
    let mut started = Vec::new();
    let outcome = rules.iter().try_for_each(|id| -> Result<(), Failure> {
        started.push((id, client.call(&format!("POST /rules/{}/start", escaped(id)), ())?.text()?));
        Ok(())
    });
    if !started.is_empty() {
        std::thread::sleep(SETTLING_TIME);
    }
    let mut failures = Vec::new();
    for (id, confirmation) in started {
        let status: Json = client.get(&format!("/v2/rules/{}/status", escaped(id)))?.json()?;
        if status["status"] == "stopped by error" {
            failures.push(format!("rule `{id}` started, and failed at once: {}", cell(&status["message"])));
        } else {
            confirm(remote, &confirmation)?;
        }
    }
    failures.extend(outcome.err().map(|refusal| refusal.to_string()));
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
}

pub fn explain(Explain { rule, remote }: &Explain) -> Result<(), Failure> {
    let plan = remote.client()?.get(&format!("/rules/{}/explain", escaped(rule)))?.text()?;
    if remote.json { output::line(json!({"rule": rule, "plan": plan})) } else { output::line(plan.trim_end()) }
}

/// The text of a file, or with `-` of standard input.
pub fn read_document(path: &Path) -> Result<String, Failure> {
    let text = match path == Path::new("-") {
        true => read_text_from(std::io::stdin(), Limits::default().document_bytes),
        false => read_text(path, Limits::default().document_bytes),
    };
    Ok(text.map_err(|cause| format!("cannot read {}: {cause}", path.display()))?)
}

/// Says what a change has done.
pub fn confirm(remote: &Remote, message: &str) -> Result<(), Failure> {
    if remote.json { output::line(json!({"message": message})) } else { output::line(message) }
}

/// What a rule has set aside, as `GET /errors` counts it.
#[derive(Deserialize)]
struct Held {
    refused: u64,
    orphaned: u64,
    failed: u64,
    late: u64,
}

/// The rules that are gone and still hold messages or rows, each with a sentence on what to do about that.
fn removed_rules(client: &Client, is_defined: impl Fn(&str) -> bool) -> Result<Vec<(String, String)>, Failure> {
    let mut all: BTreeMap<String, Held> = client.get("/errors")?.json()?;
    all.retain(|id, _| !is_defined(id));
    let describe = |(id, held): (String, Held)| {
        let counts =
            [(held.refused + held.orphaned, "undelivered message"), (held.failed + held.late, "set-aside row")];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        let counts: Vec<_> = counts.map(|(count, noun)| counted(count, noun)).collect();
        let detail = format!("holds {}; see `brooklet errors {id}`", counts.join(" and "));
        (!counts.is_empty()).then_some((id, detail))
    };
    Ok(all.into_iter().filter_map(describe).collect())
}

/// The rules as `GET /rules` lists them, each with its `health`, and then the removed ones that hold something.
fn list_as_json(client: &Client) -> Result<(), Failure> {
    let mut rules: Vec<Json> = client.get("/rules")?.json()?;
    let health: Json = client.get("/rules/health/all")?.json()?;
    for rule in &mut rules {
        rule["health"] = health[cell(&rule["id"])].clone();
    }
    for (id, detail) in removed_rules(client, |id| health.get(id).is_some())? {
        rules.push(json!({"id": id, "status": REMOVED, "message": detail}));
    }
    output::line(Json::from(rules))
}

fn list(client: &Client) -> Result<(), Failure> {
    let statuses: Json = client.get("/rules/status/all")?.json()?;
    let all_health: BTreeMap<String, Health> = client.get("/rules/health/all")?.json()?;
    let row = |(id, health): (&String, &Health)| {
        let status = &statuses[id];
        let detail = if health.troubles.is_empty() { status["last_exception"].clone() } else { health.reason().into() };
        [&json!(id), &status["status"], &json!(health.state), &status["exceptions_total"], &detail].map(cell).to_vec()
    };
    let mut rows: Vec<_> = all_health.iter().map(row).collect();
    for (id, detail) in removed_rules(client, |id| all_health.contains_key(id))? {
        rows.push(vec![id, REMOVED.to_owned(), String::new(), String::new(), detail]);
    }
    output::table(&["RULE", "STATUS", "HEALTH", "ERRORS", "DETAIL"], &rows)
}

/// The metrics of the rule's nodes go in a table, with a row for each node.
fn status(Members(members): Members, zone: &TimeZone) -> Result<(), Failure> {
    const COLUMNS: [&str; 5] =
        ["records_in_total", "records_out_total", "exceptions_total", "buffer_length", "last_exception"];
    let nodes: Vec<_> = members.iter().filter_map(|(name, _)| name.strip_suffix("_0_records_in_total")).collect();
    let metric = |node: &str, metric: &str| {
        members.iter().find(|(name, _)| *name == format!("{node}_0_{metric}")).map(|it| cell(&it.1)).unwrap_or_default()
    };
    for (name, value) in members.iter().filter(|(name, _)| !nodes.iter().any(|node| name.starts_with(node))) {
        let (name, value) = match name.strip_suffix("Timestamp").zip(value.get().parse().ok()) {
            Some((event, millis)) => (event, output::time(zone, millis)),
            None => (name.as_str(), cell(value)),
        };
        value.lines().try_for_each(|line| output::line(format!("{name}: {line}")))?;
    }
    if nodes.is_empty() {
        return Ok(());
    }
    let row = |node: &&str| {
        let link = match metric(node, "connection_status").as_str() {
            "1" => "up",
            "0" => "connecting",
            "-1" => "down",
            _ => "",
        };
        [node, link].map(str::to_owned).into_iter().chain(COLUMNS.map(|name| metric(node, name))).collect()
    };
    output::line("")?;
    let header = ["NODE", "LINK", "IN", "OUT", "ERRORS", "WAITING", "LAST ERROR"];
    output::table(&header, &nodes.iter().map(row).collect::<Vec<_>>())
}

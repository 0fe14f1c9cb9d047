//! `brooklet history`.

use brooklet_core::data::counted;
use indicatif::HumanBytes;
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::client::{Remote, escaped};
use super::server_zone;
use crate::cli::Failure;
use crate::cli::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// Delete history for good. Running rules go on being recorded
    #[arg(long, requires = "Target")]
    delete: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
#[group(multiple = false)]
struct Target {
    /// With --delete, the history of this stream
    #[arg(long, value_name = "NAME", requires = "delete")]
    stream: Option<String>,
    /// With --delete, the results of this rule
    #[arg(long, value_name = "RULE", requires = "delete")]
    rule: Option<String>,
    /// With --delete, all history
    #[arg(long, requires = "delete")]
    all: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Overview {
    enabled: bool,
    bytes: u64,
    max_bytes: u64,
    damaged_segments: u64,
    streams: Vec<Extent>,
    rules: Vec<Extent>,
}

#[derive(Deserialize)]
struct Extent {
    name: String,
    recording: bool,
    retention: String,
    rows: u64,
    bytes: u64,
    first: Option<i64>,
    last: Option<i64>,
    gaps: Vec<serde::de::IgnoredAny>,
}

pub fn run(Arguments { delete, target, remote }: &Arguments) -> Result<(), Failure> {
    let client = remote.client()?;
    if *delete {
        let answer = client.call(&format!("DELETE {}", target.path()), String::new())?.text()?;
        return output::line(if remote.json { serde_json::json!({"message": answer}).to_string() } else { answer });
    }
    let reply = client.get("/history")?;
    let zone = server_zone(&reply);
    if remote.json { output::line(reply.text()?) } else { print(&reply.json()?, &zone) }
}

impl Target {
    fn path(&self) -> String {
        match (&self.stream, &self.rule) {
            (Some(stream), _) => format!("/history/streams/{}", escaped(stream)),
            (_, Some(rule)) => format!("/history/rules/{}", escaped(rule)),
            (None, None) => "/history".to_owned(),
        }
    }
}

fn print(overview: &Overview, zone: &TimeZone) -> Result<(), Failure> {
    let streams = overview.streams.iter().map(|extent| extent.row("stream", zone));
    let rows = Vec::from_iter(streams.chain(overview.rules.iter().map(|extent| extent.row("results", zone))));
    if rows.is_empty() {
        output::line("There is no history. It begins when a rule reads a stream.")?;
    } else {
        output::table(&["NAME", "OF", "ROWS", "SIZE", "OLDEST", "NEWEST", "KEPT FOR", "GAPS", "RECORDING"], &rows)?;
        output::line(format!("History takes {} of {}.", HumanBytes(overview.bytes), HumanBytes(overview.max_bytes)))?;
    }
    if !overview.enabled {
        output::note("`history.enabled` is false, so only streams with a HISTORY are recorded.");
    }
    if overview.damaged_segments > 0 {
        let files = counted(overview.damaged_segments, "file");
        output::note(format!("Some rows are lost to damage in {files}. The server's log has the names."));
    }
    Ok(())
}

impl Extent {
    fn row(&self, kind: &str, zone: &TimeZone) -> Vec<String> {
        let time = |millis| output::time(zone, millis);
        vec![
            self.name.clone(),
            kind.to_owned(),
            self.rows.to_string(),
            HumanBytes(self.bytes).to_string(),
            self.first.map(time).unwrap_or_default(),
            self.last.map(time).unwrap_or_default(),
            self.retention.clone(),
            self.gaps.len().to_string(),
            if self.recording { "yes" } else { "no" }.to_owned(),
        ]
    }
}

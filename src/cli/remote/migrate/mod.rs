//! `brooklet migrate`: from an eKuiper to rule files, configuration and a report.
//!
//! Invariant: it changes nothing on the eKuiper, overwrites no file, and writes secrets to one file only.

mod defaults;
mod differences;
mod files;
mod report;
mod source;
#[cfg(test)]
mod tests;
mod variables;

use std::path::{Path, PathBuf};

use super::client::Remote;
use crate::cli::{Failure, output};
use crate::ekuiper::bundle::DataBundle;

#[derive(clap::Args)]
pub struct Arguments {
    /// A running eKuiper's URL, or a file that it exported: its data as JSON or YAML, a ruleset or an init.json
    #[arg(value_name = "URL|FILE", required_unless_present = "url", conflicts_with = "url")]
    source: Option<String>,
    /// The gateway's folder, in which `rules` and `etc` are written
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// Only print the report
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    remote: Remote,
}

fn convert(bundle: &DataBundle, notes: Vec<String>, out: &Path, is_dry_run: bool) -> Result<report::Report, Failure> {
    let bundle = &defaults::without_defaults(bundle);
    let file_roots = files::file_roots(bundle);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut report = report::Report { notes, ..runtime.block_on(report::judge(bundle, out, &file_roots))? };
    report.note_stopped(bundle);
    let files = files::Files::of(bundle, &mut report, &file_roots)?;
    if !is_dry_run {
        report.files = files.write(out, &report.to_string())?;
    }
    Ok(report)
}

pub fn run(Arguments { source, out, dry_run, remote }: &Arguments) -> Result<(), Failure> {
    let source = source.as_deref().or(remote.url.as_deref()).unwrap_or_default();
    let (bundle, notes) = source::read(source, remote)?;
    let report = convert(&bundle, notes, out, *dry_run)?;
    if remote.json {
        return output::line(serde_json::to_string_pretty(&report)?);
    }
    output::line(&report)?;
    if *dry_run {
        return Ok(());
    }
    let load = if report.files.iter().any(|it| it == files::SECRETS) { " --env-file secrets.env" } else { "" };
    output::line(format!("\nWrote {} files. In {}, run: brooklet serve{load}", report.files.len(), out.display()))
}

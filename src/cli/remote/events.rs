//! Reads the server-sent events of a watch or a live query.
//!
//! Invariant: a stream that stops without saying why is an error, and missed rows are never passed over
//! in silence.

use std::io::{BufRead, BufReader, IsTerminal};

use brooklet_core::data::counted;
use serde::Deserialize;

use super::client::Reply;
use super::transfer::progress;
use crate::cli::{Failure, output};

/// What the server has to say besides rows.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Diagnostic {
    live: bool,
    columns: Vec<String>,
    warnings: Vec<String>,
    count: usize,
    done: u64,
    total: u64,
    message: String,
    error: Option<String>,
}

pub struct Events {
    reply: BufReader<Reply>,
    /// False where the rows are an answer, which ends.
    pub is_live: bool,
    /// Those that are known beforehand.
    pub columns: Vec<String>,
}

impl Events {
    /// Returns once the server is watching.
    pub fn open(reply: Reply) -> Result<Self, Failure> {
        let mut events = Self { reply: BufReader::new(reply), is_live: true, columns: Vec::new() };
        let (_, ready) = events.next_event()?;
        let Diagnostic { live, columns, warnings, .. } = serde_json::from_str(&ready)?;
        warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
        Ok(Self { is_live: live, columns, ..events })
    }

    /// Hands over the JSON of each row, up to the end or to `count` rows.
    pub fn each(
        mut self,
        count: Option<u64>,
        mut take: impl FnMut(&str) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut left = count.unwrap_or(u64::MAX);
        let mut bar = None;
        while left > 0 {
            let (name, data) = self.next_event()?;
            // The bar is cleared when it is dropped, so that no other line is written across it.
            if name != "progress" && (!name.is_empty() || std::io::stdout().is_terminal()) {
                bar = None;
            }
            if name.is_empty() {
                take(&data)?;
                left -= 1;
                continue;
            }
            let Diagnostic { count, done, total, message, error, .. } = serde_json::from_str(&data)?;
            match name.as_str() {
                "missed" => output::note(format!("warning: fell behind, and missed {}", counted(count, "row"))),
                "notice" if self.is_live => output::note(message),
                "notice" => output::note(format!("warning: {message}")),
                "progress" => {
                    if bar.is_none() {
                        bar = Some(progress(Some(total), "{human_pos}/{human_len} rows")?.with_message("reading"));
                    }
                    bar.iter().for_each(|bar| bar.set_position(done));
                }
                "end" => return error.map_or(Ok(()), |reason| Err(reason.into())),
                _ => {}
            }
        }
        Ok(())
    }

    /// The name, which a row lacks, and the data.
    fn next_event(&mut self) -> Result<(String, String), Failure> {
        let mut name = String::new();
        let mut line = String::new();
        loop {
            line.clear();
            self.reply.read_line(&mut line)?;
            let whole = line.strip_suffix('\n').ok_or("the server's events broke off; check that it still runs")?;
            match whole.split_once(':') {
                Some(("event", value)) => value.trim().clone_into(&mut name),
                Some(("data", value)) => return Ok((name, value.trim().to_owned())),
                _ => {}
            }
        }
    }
}

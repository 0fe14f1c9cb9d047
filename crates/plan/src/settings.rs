//! The `SETTINGS` of a statement: each is used, warned of, or refused by name.

use std::str::FromStr;

use brooklet_core::data::did_you_mean;
use brooklet_core::diagnostic::{Diagnostic, Focus};
use brooklet_sql::{CreateOption, Select};

use super::PlanError;

/// The beginnings of the names of settings that tune Timeplus's storage or cluster.
const STORAGE_TUNING: &[&str] = &[
    "shards",
    "replication_factor",
    "sharding_expr",
    "logstore",
    "kvstore",
    "flush_",
    "ingest_",
    "fetch_",
    "ack",
    "auto_cf",
    "enable_hash_index",
    "enable_statistics",
    "shared_disk",
    "placement_policies",
    "index_granularity",
    "storage_type",
    "storage_policy",
];

/// The same, for how Timeplus runs a query.
const QUERY_TUNING: &[&str] =
    &["use_index", "force_full_scan", "max_threads", "max_block_size", "default_hash_", "max_hot_keys", "join_max_"];

/// Settings that would change what a statement means, and what to do instead.
const UNSUPPORTED: [(&str, &str); 7] = [
    ("coalesced", "a write replaces the whole row, so use UPDATE to change some columns"),
    ("mode", "use CREATE MUTABLE STREAM for rows that have keys"),
    ("event_time_column", "use WITH (TYPE=\"memory\", TIMESTAMP=\"column\")"),
    ("seek_to", "a rule starts with the rows that arrive from now on"),
    ("query_mode", "send the SELECT to POST /sql to read a table once"),
    ("keep_versions", "a table holds one row for each key, and ASOF JOIN keeps the versions that it needs"),
    ("enable_backfill_from_historical_store", "a rule starts with the rows that arrive from now on"),
];

pub(super) struct Settings<'a> {
    unread: Vec<&'a CreateOption>,
    known: Vec<&'static str>,
}

impl<'a> Settings<'a> {
    pub fn of(written: &'a [CreateOption]) -> Self {
        Self { unread: written.iter().collect(), known: Vec::new() }
    }

    /// The last of a name wins.
    pub fn take(&mut self, name: &'static str) -> Option<&'a CreateOption> {
        self.known.push(name);
        self.unread.extract_if(.., |setting| setting.name.text.eq_ignore_ascii_case(name)).last()
    }

    pub fn read<T: FromStr>(&mut self, name: &'static str, wanted: &str) -> Result<Option<T>, PlanError> {
        self.take(name).map(|setting| setting.value.parse().map_err(|_| wrong_value(setting, wanted))).transpose()
    }

    /// The position in `choices` of what was written.
    pub fn choice(&mut self, name: &'static str, choices: &[&str]) -> Result<Option<usize>, PlanError> {
        let position = |setting: &CreateOption| {
            let found = choices.iter().position(|choice| setting.value.eq_ignore_ascii_case(choice));
            found.ok_or_else(|| wrong_value(setting, &format!("one of {}", choices.join(", "))))
        };
        self.take(name).map(position).transpose()
    }

    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>, PlanError> {
        Ok(self.choice(name, &["false", "true", "0", "1"])?.map(|position| position % 2 == 1))
    }

    /// Gives a warning for each setting that is left and only tunes Timeplus. Any other is refused.
    pub fn finish_create(self) -> Result<Vec<Diagnostic>, PlanError> {
        self.finish(STORAGE_TUNING)
    }

    fn finish(self, tuning: &[&str]) -> Result<Vec<Diagnostic>, PlanError> {
        let judge = |setting: &&CreateOption| {
            let name = setting.name.text.to_ascii_lowercase();
            let span = &setting.name.span;
            match UNSUPPORTED.iter().find(|(unsupported, _)| name == unsupported) {
                Some((_, remedy)) => {
                    Err(PlanError::at(span, format!("the setting `{name}` is not supported; {remedy}")))
                }
                None if tuning.iter().any(|start| name.starts_with(start)) => Ok(no_effect(&name)),
                None => {
                    let hint = did_you_mean(&name, self.known.iter().copied());
                    Err(PlanError::at(span, format!("this statement has no setting `{name}`{hint}")))
                }
            }
        };
        self.unread.iter().map(judge).collect()
    }
}

pub(super) fn no_effect(name: &str) -> Diagnostic {
    // A relation outlives the text that it was parsed from, so its warnings hold no spans.
    Diagnostic::new(format!("`{name}` has no effect: it only tunes Timeplus"))
        .with_focus(Focus::Word(name.into()))
        .into_warning()
}

pub(super) fn wrong_value(CreateOption { name, value }: &CreateOption, wanted: &str) -> PlanError {
    PlanError::at(&name.span, format!("`{}` cannot be {value:?}; it takes {wanted}", name.text))
}

pub(super) struct QuerySettings {
    /// Whether `table(x)` is read as it changes, and not as it was.
    pub is_direct: bool,
    pub warnings: Vec<Diagnostic>,
}

impl QuerySettings {
    pub fn of(select: &Select) -> Result<Self, PlanError> {
        const ALGORITHMS: [&str; 5] = ["direct", "default", "auto", "hash", "parallel_hash"];
        let mut settings = Settings::of(&select.settings);
        let mut is_direct = false;
        if let Some(setting) = settings.take("join_algorithm") {
            let list = setting.value.to_ascii_lowercase();
            if !list.split(',').all(|algorithm| ALGORITHMS.contains(&algorithm.trim())) {
                return Err(wrong_value(setting, &format!("one of {}", ALGORITHMS.join(", "))));
            }
            is_direct = list.contains("direct");
        }
        if settings.flag("join_use_nulls")? == Some(false) {
            return Err(PlanError::new(
                "`join_use_nulls` cannot be switched off: an unmatched row's columns are null; remove the setting, \
                 and give defaults with coalesce()",
            )
            .with_focus(Focus::Word("join_use_nulls".into())));
        }
        Ok(Self { is_direct, warnings: settings.finish(QUERY_TUNING)? })
    }
}

//! The parameters that routes take in their URL's query, as the OpenAPI document describes them.
//!
//! The tests' gateway fails a successful call that has a parameter which its route does not list.

use ParameterType::{Choice, Count, Flag, Text};

/// One parameter in a URL's query.
#[derive(Clone, Copy)]
#[cfg_attr(not(test), expect(dead_code, reason = "the OpenAPI document is made by a test"))]
pub struct Parameter {
    pub name: &'static str,
    pub value_type: ParameterType,
    pub doc: &'static str,
    pub is_required: bool,
}

/// What a parameter's value must be.
#[derive(Clone, Copy)]
#[cfg_attr(not(test), expect(dead_code, reason = "the OpenAPI document is made by a test"))]
pub enum ParameterType {
    Text,
    Flag,
    Count,
    Choice(&'static [&'static str]),
}

const fn optional(name: &'static str, value_type: ParameterType, doc: &'static str) -> Parameter {
    Parameter { name, value_type, doc, is_required: false }
}

pub const SECRETS: &[Parameter] = &[optional("secrets", Flag, "Show secrets and the values of variables, to an admin")];
pub const FORCE: &[Parameter] = &[optional("force", Flag, "Drop it even while something reads it")];
pub const TABLE_KIND: &[Parameter] = &[optional("kind", Choice(&["scan", "lookup"]), "Only the tables of this kind")];
pub const FORCE_ALL: &[Parameter] = &[optional("forceAll", Flag, "Also list the rules' unnamed connections")];
pub const FLOW: &[Parameter] = &[optional("rules", Text, "Only the rules whose ids contain this text")];
pub const BACKUP: &[Parameter] = &[optional("history", Flag, "With false, leave history out")];
pub const COLUMNS: &[Parameter] =
    &[optional("columns", Choice(&["sorted", "selected"]), "The order of a row's members: by name, or as selected")];

pub const BUNDLE_IMPORT: &[Parameter] = &[optional("partial", Flag, "Only replace by name, and delete nothing")];

pub const TOPICS: &[Parameter] = &[
    optional("filter", Text, "A topic filter, with `+` and `#`"),
    optional("kind", Choice(&["memory", "mqtt"]), "Only the topics of this kind"),
];
pub const RAW: &[Parameter] = &[optional("raw", Flag, "Give every payload as `text` or `base64`, byte for byte")];

pub const PERIOD: &[Parameter] = &[
    optional("since", Text, "Where to start, such as `7d` or `2026-03-14 08:00`"),
    optional("until", Text, "Where to end"),
];
pub const RESULT_LIMIT: &[Parameter] = &[optional("limit", Count, "The most results to give")];
pub const ONE_RESULT: &[Parameter] = &[
    optional("at", Text, "The time to which the result is nearest"),
    optional("index", Count, "Its place among the results of that time"),
    optional("key", Text, "Only a result that has this value in some column"),
];

pub const SET_ASIDE: &[Parameter] = &[
    optional("id", Count, "Only this entry"),
    optional("kind", Choice(&["refused", "failed", "late"]), "Only the entries of this kind"),
    optional("backlog", Text, "Only this backlog"),
];
pub const AFTER: &[Parameter] = &[optional("after", Count, "List the entries after the one with this id")];
pub const RETRY_TO: &[Parameter] = &[optional("to", Count, "The number of the action that is to send them")];

pub const ROW_PAGE: &[Parameter] = &[
    optional("search", Text, "Words, each of which some cell of a row must contain"),
    optional("where", Text, "A condition in SQL"),
    optional("sort", Text, "The column to sort by"),
    optional("descending", Flag, "Sort from the greatest value down"),
    optional("offset", Count, "How many rows to pass over"),
    optional("limit", Count, "The most rows to give"),
];

pub const FILE_FORMAT: &[Parameter] = &[optional("format", Choice(&["csv", "json", "jsonl"]), "The file's format")];
pub const SQL: &[Parameter] = &[Parameter { is_required: true, ..optional("sql", Text, "The query") }];
pub const TABLE_IMPORT: &[Parameter] = &[
    optional("replace", Flag, "Delete the rows that the file lacks"),
    optional("delimiter", Text, "What stands between the cells of CSV"),
    optional("encoding", Text, "The file's character encoding"),
    optional("decimal", Choice(&["point", "comma"]), "The decimal mark"),
    optional("dates", Choice(&["dmy", "mdy", "ymd", "serial", "verbatim"]), "How dates are written"),
    optional("remedies", Choice(&["parameters", "flags"]), "Whether messages name parameters or a command's flags"),
];

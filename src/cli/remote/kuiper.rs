//! The verbs of eKuiper's `kuiper` command, with its arguments and its output.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use brooklet_core::data::counted;
use serde_json::{Value as Json, json};

use super::client::{Client, Remote, escaped};
use super::definitions;
use super::rules::{confirm, read_document};
use super::sql::{self, Terminator};
use crate::cli::Failure;
use crate::cli::output::{self, Members, cell};

const SCRIPTS: &str = "/udf/javascript";

#[derive(clap::Subcommand)]
pub enum Verb {
    /// As `kuiper`: create stream|table NAME DEFINITION, rule NAME JSON, script JSON, or schema TYPE NAME JSON
    Create(Defining),
    /// As `kuiper`: show streams|tables|rules|scripts, or schemas TYPE
    Show(Naming),
    /// As `kuiper`: describe stream|table|rule|script NAME, or schema TYPE NAME
    Describe(Naming),
    /// As `kuiper`: drop stream|table|rule|script NAME, or schema TYPE NAME
    Drop(Naming),
    /// As `kuiper`: start rule NAME
    Start(Naming),
    /// As `kuiper`: stop rule NAME
    Stop(Naming),
    /// As `kuiper`: restart rule NAME
    Restart(Naming),
    /// As `kuiper`: getstatus rule NAME, or getstatus import
    Getstatus(Naming),
    /// As `kuiper`: gettopo rule NAME
    Gettopo(Naming),
    /// As `kuiper`: validate rule NAME JSON
    Validate(Defining),
    /// As `kuiper`: a prompt at which each line is a statement
    Query(sql::Arguments),
    #[command(hide = true)]
    Register(Defining),
    #[command(flatten)]
    Definitions(definitions::Verb),
}

#[derive(clap::Args)]
pub struct Naming {
    object: String,
    #[arg(value_name = "ARGUMENT")]
    words: Vec<String>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub struct Defining {
    /// Read the definition from this file
    #[arg(short, long)]
    file: Option<PathBuf>,
    #[command(flatten)]
    naming: Naming,
}

/// The arguments of this process, with what only eKuiper's command line allows put in the usual form.
pub fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if !arguments
        .get(1)
        .is_some_and(|verb| ["create", "describe", "validate", "import", "export"].iter().any(|it| verb == it))
    {
        return arguments;
    }
    // Go takes a long option after one dash, as in `describe stream s -json`.
    for argument in &mut arguments {
        let name = argument.to_str().and_then(|it| it.split('=').next()).unwrap_or_default();
        if ["-json", "-file", "-partial", "-stop", "-rules"].contains(&name) {
            *argument = format!("-{}", argument.to_string_lossy()).into();
        }
    }
    let words: Vec<_> = arguments[1..].iter().map(|it| it.to_string_lossy().into_owned()).collect();
    if definitions::is_meant(&words) {
        arguments.splice(1..3, [words[..2].join("-").into()]);
    }
    arguments
}

/// Runs `work` with the client. Under the name `kuiper` the program also has that one's habits, on which
/// a script may rely: a first line about the connection, and failures on standard output with status 0.
pub fn with_client(remote: &Remote, work: impl FnOnce(&Client) -> Result<(), Failure>) -> Result<(), Failure> {
    let client = remote.client()?;
    if std::env::args_os().next().is_none_or(|program| Path::new(&program).file_stem().is_none_or(|it| it != "kuiper"))
    {
        return work(&client);
    }
    output::line(format!("Connecting to {}... ", client.address()))?;
    work(&client).or_else(output::line)
}

pub fn run(verb: &Verb) -> Result<(), Failure> {
    let (name, Naming { object, words, remote }, file) = match verb {
        Verb::Query(arguments) => return sql::run(arguments, Terminator::Line),
        Verb::Definitions(verb) => return definitions::run(verb),
        Verb::Create(it) => ("create", &it.naming, it.file.as_deref()),
        Verb::Validate(it) => ("validate", &it.naming, it.file.as_deref()),
        Verb::Register(it) => ("register", &it.naming, it.file.as_deref()),
        Verb::Show(it) => ("show", it, None),
        Verb::Describe(it) => ("describe", it, None),
        Verb::Drop(it) => ("drop", it, None),
        Verb::Start(it) => ("start", it, None),
        Verb::Stop(it) => ("stop", it, None),
        Verb::Restart(it) => ("restart", it, None),
        Verb::Getstatus(it) => ("getstatus", it, None),
        Verb::Gettopo(it) => ("gettopo", it, None),
    };
    with_client(remote, |client| {
        let text = file.map(read_document).transpose()?;
        let words: Vec<_> = words.iter().chain(&text).map(String::as_str).collect();
        Call { client, remote, has_file: file.is_some() }.run(name, object, &words)
    })
}

struct Call<'a> {
    client: &'a Client,
    remote: &'a Remote,
    /// Whether the last word is the text of a file.
    has_file: bool,
}

impl Call<'_> {
    fn run(&self, verb: &str, object: &str, words: &[&str]) -> Result<(), Failure> {
        let path = |name: &str| format!("/{object}s/{}", escaped(name));
        match (verb, object, words) {
            ("create", "stream" | "table", [.., last]) => self.statement(&self.creation(object, last, words)),
            ("show", "streams" | "tables", []) => self.names(object),
            ("describe", "stream" | "table", [name]) if self.remote.json => self.show(&path(name)),
            ("describe" | "drop", "stream" | "table", [name]) => {
                self.statement(&format!("{verb} {object} `{}`", name.trim_matches('`').replace('`', "?")))
            }
            ("create", "rule", [id, json]) => self.say("POST /rules", with_member("id", id, json)?),
            ("validate", "rule", [id, json]) => {
                self.client.call("POST /rules/validate", with_member("id", id, json)?)?;
                confirm(self.remote, "The rule has been successfully validated and is confirmed to be correct.")
            }
            ("show", "rules", []) => match self.client.get("/rules")?.json::<Json>()? {
                rules if rules == json!([]) && !self.remote.json => output::line("No rule definitions are found."),
                rules => output::line(format!("{rules:#}")),
            },
            ("describe", "rule", [id]) => self.show(&path(id)),
            ("drop", "rule", [id]) => self.say(&format!("DELETE {}", path(id)), String::new()),
            ("start" | "stop" | "restart", "rule", [id]) => {
                self.say(&format!("POST {}/{verb}", path(id)), String::new())
            }
            ("getstatus", "rule", [id]) => output::line(self.client.get(&format!("{}/status", path(id)))?.text()?),
            ("getstatus", "import", []) => self.show("/data/import/status"),
            ("gettopo", "rule", [id]) => self.show(&format!("{}/topo", path(id))),
            ("create", "schema", [kind, name, json]) => {
                self.say(&format!("POST {}", path(kind)), with_member("name", name, json)?)
            }
            ("show", "schemas", [kind]) => self.names(&format!("schemas/{}", escaped(kind))),
            ("describe", "schema", [kind, name]) => self.show(&format!("{}/{}", path(kind), escaped(name))),
            ("drop", "schema", [kind, name]) => {
                self.say(&format!("DELETE {}/{}", path(kind), escaped(name)), String::new())
            }
            ("create", "script", [json]) => self.say(&format!("POST {SCRIPTS}"), (*json).to_owned()),
            ("show", "scripts", []) => match self.client.get(SCRIPTS)?.json::<Json>()? {
                ids if ids == json!([]) && !self.remote.json => output::line("No JavaScript functions are found."),
                ids => output::line(format!("{ids:#}")),
            },
            ("describe", "script", [id]) => self.show(&format!("{SCRIPTS}/{}", escaped(id))),
            ("drop", "script", [id]) => self.say(&format!("DELETE {SCRIPTS}/{}", escaped(id)), String::new()),
            _ if ["plugin", "service", "service_func", "udf"].contains(&object.trim_end_matches('s')) => {
                let unsupported = "Brooklet has no plugins or external services";
                Err(format!(
                    "`{verb} {object}` is not supported: {unsupported}; use its built-in functions and connectors"
                )
                .into())
            }
            _ => Err(format!(
                "`{verb} {object}` with {} is not a command; see `brooklet {verb} --help`",
                counted(words.len(), "argument")
            )
            .into()),
        }
    }

    /// eKuiper's file starts with the name. One that starts before or after that is taken too.
    fn creation(&self, object: &str, last: &str, words: &[&str]) -> String {
        match last.trim_start() {
            _ if self.has_file && brooklet_sql::parse(last, &Default::default()).is_ok_and(|it| !it.is_empty()) => {
                last.to_owned()
            }
            text if self.has_file && !text.starts_with('(') => format!("CREATE {object} {last}"),
            _ => format!("CREATE {object} {}", words.join(" ")),
        }
    }

    fn statement(&self, sql: &str) -> Result<(), Failure> {
        let answer: Json = self.client.call("POST /sql", json!({"sql": sql}).to_string())?.json()?;
        confirm(self.remote, cell(answer.get("message").unwrap_or(&answer)).trim_end())
    }

    fn say(&self, call: &str, body: String) -> Result<(), Failure> {
        confirm(self.remote, self.client.call(call, body)?.text()?.trim_end())
    }

    fn show(&self, path: &str) -> Result<(), Failure> {
        output::line(format!("{:#}", self.client.get(path)?.json::<Json>()?))
    }

    fn names(&self, plural: &str) -> Result<(), Failure> {
        let names: Vec<Json> = self.client.get(&format!("/{plural}"))?.json()?;
        let singular = plural.split('/').next().unwrap_or_default().trim_end_matches('s');
        match names.is_empty() {
            _ if self.remote.json => output::line(Json::from(names)),
            true => output::line(format!("No {singular} definitions are found.")),
            false => names.iter().map(cell).try_for_each(output::line),
        }
    }
}

/// The name of a rule or schema is an argument of its own, and its JSON need not repeat it.
fn with_member(member: &str, name: &str, json: &str) -> Result<String, Failure> {
    let Members(mut members) = serde_json::from_str(json)
        .map_err(|error| format!("the definition of `{name}` is not a JSON object: {error}"))?;
    let given =
        members.extract_if(.., |(key, _)| key.eq_ignore_ascii_case(member)).map(|(_, value)| cell(value)).last();
    if let Some(other) = given.filter(|given| given != name && !given.is_empty()) {
        return Err(format!("the JSON's `{member}` is `{other}`, but it is given as `{name}`; make them agree").into());
    }
    members.insert(0, (member.to_owned(), serde_json::value::to_raw_value(name)?));
    Ok(Members(members).to_string())
}

//! The reference's SQL, rules, actions and settings, each put through `brooklet check` and `brooklet test`.
//!
//! Neither command opens a socket, so an example may name any server. An example can use what its page has defined
//! above it, and what `tests/fixtures/manual` defines.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Output;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;
use serde_json::{Value as Json, json};

use super::markdown::{Block, Page, files_under};
use super::walkthroughs::WALKTHROUGHS;
use crate::server::Server;

const FIXTURES: &str = "tests/fixtures/manual";

/// Parts of the warnings that come only from an example standing by itself.
const EXPECTED_WARNINGS: [&str; 2] = ["no rule writes", "isEventTime"];

/// What a page has defined so far.
#[derive(Default)]
struct Definitions {
    /// Each `CREATE`, by the name that it defines, in the order of the page.
    statements: IndexMap<String, String>,
    /// Each file's text, by its path.
    files: BTreeMap<String, String>,
}

/// What one code block adds to its page's definitions.
#[derive(Default)]
struct Example {
    rules: Vec<Json>,
    /// Statements that are run once, such as `UPDATE`.
    statements: Vec<String>,
    /// A row for the stream `samples`, which no rule may fail on.
    sample: Option<Json>,
    configuration: String,
}

fn statements(sql: &str) -> Vec<String> {
    static COMMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)(^|\s+)-- .*$").unwrap());
    let sql = COMMENT.replace_all(sql, "");
    sql.split(";\n").map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned).collect()
}

fn defined_name(statement: &str) -> Option<&str> {
    static CREATE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^CREATE (?:OR REPLACE |MUTABLE )*\w+ (?:IF NOT EXISTS )?(\w+)").unwrap());
    Some(CREATE.captures(statement)?.get(1)?.as_str())
}

/// A connector's properties are checked only once a rule uses them, so each stream and table gets a reader.
fn query_that_reads(name: &str, statement: &str) -> Option<String> {
    if statement.starts_with("CREATE STREAM") {
        Some(format!("SELECT * FROM {name}"))
    } else if statement.starts_with(&format!("CREATE TABLE {name} ()")) {
        Some(format!("SELECT * FROM samples JOIN {name} ON samples.id = {name}.id"))
    } else {
        None
    }
}

fn logging_rule(sql: &str) -> Json {
    json!({"sql": sql, "actions": [{"log": {}}]})
}

impl Definitions {
    fn from_fixtures() -> Self {
        let mut definitions = Self::default();
        for path in files_under(Path::new(FIXTURES)) {
            let name = path.strip_prefix(FIXTURES).unwrap().display().to_string();
            let text = fs::read_to_string(&path).unwrap();
            if name.ends_with(".sql") {
                definitions.read_sql(&text);
            } else {
                definitions.files.insert(name, text);
            }
        }
        definitions
    }

    /// Takes in what the block defines. Gives `None` for a block that has nothing to run.
    fn read(&mut self, block: &Block) -> Option<Example> {
        match (block.language.as_str(), &block.file) {
            ("sql", _) => Some(self.read_sql(&block.text)),
            ("json", _) => Some(read_json(block)),
            ("toml", _) => Some(Example { configuration: block.text.clone(), ..Example::default() }),
            ("sh", _) => self.read_property_set(&block.text).map(|()| Example::default()),
            (_, Some(file)) => {
                self.files.insert(file.clone(), block.text.clone());
                Some(Example::default())
            }
            _ => None,
        }
    }

    fn read_sql(&mut self, sql: &str) -> Example {
        let mut example = Example::default();
        let statements = statements(sql);
        // A query that stands among changes to a table, or that reads history, cannot be a rule, but can be a view.
        let changes_tables = statements.iter().any(|it| it.starts_with("INSERT"));
        let mut names = Vec::new();
        for statement in &statements {
            let is_query = statement.starts_with("SELECT") || statement.starts_with("WITH");
            if let Some(name) = defined_name(statement).filter(|name| !names.contains(name)) {
                names.push(name);
                self.statements.shift_remove(name);
                self.statements.insert(name.to_owned(), statement.clone());
                example.rules.extend(query_that_reads(name, statement).as_deref().map(logging_rule));
            } else if !is_query {
                example.statements.push(statement.clone());
            } else if changes_tables || statement.contains("FROM table(") {
                example.statements.push(format!("CREATE OR REPLACE VIEW example AS {statement}"));
            } else {
                example.rules.push(logging_rule(statement));
            }
        }
        example
    }

    /// Saves a set of properties that the page sends with `curl` as the YAML file that means the same.
    fn read_property_set(&mut self, commands: &str) -> Option<()> {
        let put = Regex::new(r"/metadata/sources/(\w+)/confKeys/(\w+) -d '([^']*)'").unwrap();
        let (_, [connector, key, properties]) = put.captures(commands)?.extract();
        let properties: Json = serde_json::from_str(properties).unwrap();
        self.files.insert(format!("etc/sources/{connector}.yaml"), json!({key: properties}).to_string());
        Some(())
    }

    /// A folder with the page's files, and without its statements.
    fn gateway(&self) -> Server {
        let gateway = Server::new(None);
        for (name, text) in &self.files {
            gateway.write(name, text);
        }
        gateway
    }

    /// What the program finds wrong with the example.
    fn faults_of(&self, example: Example) -> Vec<String> {
        let gateway = self.gateway();
        for (name, statement) in &self.statements {
            gateway.write(&format!("rules/{name}.sql"), statement);
        }
        for (number, mut rule) in example.rules.into_iter().enumerate() {
            if rule.get("sql").is_some() && rule.get("id").is_none() {
                rule["id"] = json!(format!("example{number}"));
            }
            gateway.write(&format!("rules/example{number}.json"), &rule.to_string());
        }
        gateway.write("etc/brooklet.toml", &example.configuration);

        let mut faults = check(&gateway);
        if let Some(row) = example.sample {
            faults.extend(test(&gateway, &format!("send stream samples {row}\n")));
        }
        if !example.statements.is_empty() {
            // A statement may not change what a rule file defines, so here the definitions are steps too.
            let statements = self.statements.values().chain(&example.statements);
            let steps: String = statements.map(|it| format!("sql {}\n", it.replace('\n', " "))).collect();
            faults.extend(test(&self.gateway(), &steps));
        }
        faults
    }
}

fn run(gateway: &Server, arguments: &[&str]) -> Output {
    let mut command = gateway.command(arguments);
    command.envs(["API_KEY", "SECRET", "INFLUX_TOKEN"].map(|name| (name, "from-the-environment")));
    command.output().unwrap()
}

/// The errors and unexpected warnings of `brooklet check`.
fn check(gateway: &Server) -> Vec<String> {
    let checked = run(gateway, &["check", "--json"]);
    let Ok(report) = serde_json::from_slice::<Json>(&checked.stdout) else {
        return vec![String::from_utf8_lossy(&checked.stderr).into_owned()];
    };
    let mut faults = Vec::new();
    for remark in report["remarks"].as_array().unwrap() {
        let message = remark["message"].as_str().unwrap();
        if remark["severity"] != "warning" || !EXPECTED_WARNINGS.iter().any(|part| message.contains(part)) {
            faults.push(message.to_owned());
        }
    }
    faults
}

/// What `brooklet test` prints, if one of the steps fails or causes an error.
fn test(gateway: &Server, steps: &str) -> Option<String> {
    gateway.write("rules/example.test", &format!("test the example\n{steps}expect errors\n"));
    let tested = run(gateway, &["test"]);
    let has_failed = !tested.status.success();
    has_failed.then(|| String::from_utf8_lossy(&[tested.stdout, tested.stderr].concat()).into_owned())
}

/// The block holds rules, a ruleset, options or actions. An action is also sent a row, which must not fail.
fn read_json(block: &Block) -> Example {
    let row = json!({"device": "pump-1", "id": 7, "site": "north", "line": "a", "temp": 21.5, "humidity": 40});
    let mut example = Example::default();
    for value in serde_json::Deserializer::from_str(&block.text).into_iter::<Json>() {
        let mut rule = value.unwrap_or_else(|error| panic!("{}: {error}", block.location));
        let is_whole = rule.get("id").is_some() || rule.get("rules").is_some();
        if !is_whole && rule.get("options").is_some() {
            rule["sql"] = json!("SELECT * FROM samples");
            rule["actions"] = json!([{"log": {}}]);
        } else if !is_whole {
            rule = json!({"sql": "SELECT * FROM samples", "actions": [rule]});
            example.sample = Some(row.clone());
        }
        example.rules.push(rule);
    }
    example
}

fn is_reference(page: &Page) -> bool {
    let is_followed = WALKTHROUGHS.iter().chain(&["docs/recipes.md"]).any(|path| page.path == Path::new(path));
    // The library's SQL calls functions that are written in Rust.
    !is_followed && page.path != Path::new("docs/library.md")
}

#[test]
fn the_program_takes_every_example_of_the_reference() {
    let mut faults = Vec::new();
    let mut count = 0;
    for page in Page::all_under("docs").into_iter().filter(is_reference) {
        let mut definitions = Definitions::from_fixtures();
        for block in &page.blocks {
            if let Some(example) = definitions.read(block) {
                count += 1;
                let found = definitions.faults_of(example);
                faults.extend(found.iter().map(|fault| format!("{}: {fault}", block.location)));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(count > 60, "only {count} examples were found");
}

#[test]
fn a_misleading_example_is_caught() {
    let cases = [
        ("sql", "SELECT nonesuch(temp) FROM readings"),
        ("sql", "UPDATE nonesuch SET site = 'yard'"),
        ("sql", r#"CREATE STREAM fake () WITH (TYPE="simulator", CONF_KEY="nonesuch")"#),
        ("json", r#"{"log": {"sendSingle": true, "dataTemplate": "{{range .}}{{.nonesuch}}{{end}}"}}"#),
        ("toml", "nonesuch = 1"),
    ];
    for (language, text) in cases {
        let block = Block {
            location: String::new(),
            heading: String::new(),
            language: language.to_owned(),
            file: None,
            text: text.to_owned(),
        };
        let mut definitions = Definitions::from_fixtures();
        let example = definitions.read(&block).unwrap();
        let faults = definitions.faults_of(example);
        assert!(faults.iter().any(|fault| fault.contains("nonesuch")), "{text}: {faults:?}");
    }
}

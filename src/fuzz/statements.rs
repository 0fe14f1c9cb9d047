//! Parses SQL, prints and parses its expressions again, plans it against a fixed catalog, and runs it.
//!
//! A comment that holds a JSON object is one more row for the streams `demo` and `own`, and a
//! `CREATE STREAM own` takes effect.

use std::mem::discriminant;
use std::sync::LazyLock;

use brooklet_core::data::{Batch, Envelope, Row};
use brooklet_core::diagnostic::Focus;
use brooklet_core::settings::Limits;
use brooklet_plan::testing::{World, both_transcripts};
use brooklet_plan::{self as plan, Catalog, PlanError, PlanOptions, Relation, RelationKind};
use brooklet_sql::{self as sql, Explain, Expr, Parsed, Select, Statement};
use serde_json::{Map, Value as Json};

use super::COLUMNS;

/// Small, so that a query that grows is stopped before the fuzzer takes it for a hang.
const LIMIT_BYTES: usize = 64 << 10;

const ROWS: [&str; 4] = [
    r#"{"k":1,"ts":1000,"n":7,"f":2.5,"s":"a,bé","b":true,"t":"2024-02-29T12:00:00Z","a":[3,1,2],"o":{"n":1,"a":["x"]}}"#,
    r#"{"k":2,"ts":1400,"n":9223372036854775807,"f":1e308,"s":"","b":false,"a":[],"o":{},"y":"AP8=","m":1.005}"#,
    r#"{"k":1,"ts":900,"n":-9223372036854775808,"f":-0.5,"s":"12","u":18446744073709551615,"a":[null,"a",[1]]}"#,
    r#"{"k":1,"ts":2500,"n":0,"f":null,"t":1709210096789,"j":[{"n":1},{"n":2.5}]}"#,
];

/// What these give differs from one run to the next.
const BY_CHANCE: [&str; 4] = ["rand", "newuuid", "array_shuffle", "props"];

static DEFINITIONS: LazyLock<String> = LazyLock::new(|| {
    format!(
        "CREATE STREAM l () WITH (TIMESTAMP='ts'); CREATE STREAM r ({COLUMNS}) WITH (TIMESTAMP='ts');
         CREATE TABLE keyed () WITH (TYPE='memory', KEY='k'); CREATE TABLE scan () WITH (TYPE='mqtt', RETAIN_SIZE=2);
         CREATE TABLE typed ({COLUMNS}) WITH (TYPE='memory', KEY='k');"
    )
});

thread_local! {
    static WORLD: World = World::new(&DEFINITIONS).unwrap();
}

/// Returns how many statements were planned.
pub fn check(text: &str) -> usize {
    let limits = Limits { payload_bytes: LIMIT_BYTES, state_bytes: LIMIT_BYTES, ..Limits::default() };
    let hidden = sql::hide_in_definition(text);
    let statements = match sql::parse(text, &limits) {
        Ok(statements) => statements,
        Err(error) => {
            let is_within = matches!(&error.location.focus, Focus::Span(span) if span.end <= text.len());
            assert!(is_within && !error.message.is_empty(), "{error}");
            return 0;
        }
    };
    if let [Parsed { statement: Statement::Create(_), span }] = &statements[..]
        && span.len() == text.len()
    {
        assert!(sql::parse(&hidden, &limits).is_ok(), "with its secrets masked it does not parse: {hidden}");
    }
    let options = PlanOptions { limits, ..PlanOptions::default() };
    let mut own = "";
    let mut planned = 0;
    for Parsed { statement, span } in statements.iter().take(4) {
        let written = &text[span.clone()];
        let outcome = match statement {
            Statement::Create(create) => Relation::define(create).map(|relation| {
                if relation.name == "own" && relation.kind != RelationKind::LookupTable {
                    own = written;
                }
            }),
            Statement::Explain(Explain::Select(select)) => {
                WORLD.with(|world| plan::plan_select(select, world, &options)).map(drop)
            }
            Statement::Select(select) => {
                expressions(select).for_each(check_printing);
                match keyed_table(&select.outside_sources()[0].source.name.text) {
                    Ok(_) => query(select, &options),
                    Err(_) => run_rule(own, written, text),
                }
            }
            other => change_table(other, &options),
        };
        planned += usize::from(outcome.map_err(|error| error.located(text)).is_ok());
    }
    planned
}

fn expressions(select: &Select) -> impl Iterator<Item = &Expr> {
    let listed = select.items.iter().map(|item| &item.expr).chain(select.order_by.iter().map(|key| &key.expr));
    let joined = select.joins.iter().flat_map(|join| &join.on);
    listed.chain(joined).chain(&select.condition).chain(&select.group_by).chain(&select.having)
}

fn check_printing(expr: &Expr) {
    fn is_alike(a: &Expr, b: &Expr) -> bool {
        let left = a.children();
        let right = b.children();
        (discriminant(&a.kind), a.as_literal(), left.len()) == (discriminant(&b.kind), b.as_literal(), right.len())
            && left.iter().zip(right).all(|(a, b)| is_alike(a, b))
    }
    let printed = expr.to_string();
    let parsed = sql::parse(&format!("SELECT {printed} FROM s"), &Limits::default());
    let Ok([Parsed { statement: Statement::Select(select), .. }]) = parsed.as_deref() else {
        panic!("an expression is printed as {printed}, which does not parse: {parsed:?}")
    };
    let again = &select.items[0].expr;
    assert!(is_alike(expr, again) && again.to_string() == printed, "{printed} parses as another tree: {again}");
}

fn run_rule(own: &str, rule: &str, text: &str) -> Result<(), PlanError> {
    let comments = text.lines().filter_map(|line| serde_json::from_str::<Map<_, _>>(line.strip_prefix("--")?).ok());
    let extra: Vec<_> = comments.take(4).map(|row| Json::Object(row).to_string()).collect();
    let mut script = format!("option limits.state_bytes {LIMIT_BYTES}\noption limits.payload_bytes {LIMIT_BYTES}\n");
    let mut feed = |time: u32, names: &[&str], rows: &[&str]| {
        script += &format!("at {time}\n");
        for name in names.iter().filter(|name| rule.contains(**name)) {
            rows.iter().for_each(|row| script += &format!("{name} {row}\n"));
        }
    };
    feed(1000, &["keyed", "scan", "demo", "own", "l", "r"], &ROWS[..3]);
    feed(2500, &["r", "l", "demo", "own"], &ROWS[3..]);
    feed(2600, &["demo", "own"], &extra.iter().map(String::as_str).collect::<Vec<_>>());
    script += "at 5000\nend streams";

    let ddl = format!("{}{own}", *DEFINITIONS);
    let lowered = rule.to_lowercase();
    let run = |options: &str| {
        let [batched, stepwise] = both_transcripts(&ddl, rule, &format!("{options}\n{script}"))?;
        // How far a rule gets before it halts depends on where batches are cut.
        let may_differ = BY_CHANCE.iter().any(|name| lowered.contains(name))
            || [&batched, &stepwise].iter().any(|output| output.contains("halted at"));
        assert!(may_differ || batched == stepwise, "{rule}\nin batches:\n{batched}with restores:\n{stepwise}");
        Ok(())
    };
    // The length chooses the options, so that one more blank tries the others.
    match rule.len() % 3 {
        0 => run("option isEventTime\noption lateTolerance 200").or_else(|_: PlanError| run("")),
        1 => run("option sendNilField\noption stateTtl 1000"),
        _ => run(""),
    }
}

fn keyed_table(name: &str) -> Result<std::sync::Arc<Relation>, PlanError> {
    let table = WORLD.with(|world| world.relation(name)).filter(|it| it.kind == RelationKind::LookupTable);
    table.ok_or_else(|| PlanError::new("there is no such table"))
}

fn rows() -> [Row; 4] {
    ROWS.map(|json| Row::from_json(&serde_json::from_str(json).unwrap()))
}

fn query(select: &Select, options: &PlanOptions) -> Result<(), PlanError> {
    let query = WORLD.with(|world| plan::plan_query(select, world, options))?;
    query.run(&Batch::of_rows(&rows(), Envelope::at(0)), 0, |_| unreachable!("there is no dictionary")).map(drop)
}

fn change_table(statement: &Statement, options: &PlanOptions) -> Result<(), PlanError> {
    let mut change = match statement {
        Statement::Insert(it) => return plan::rows_of_insert(it, &*keyed_table(&it.table.text)?, options).map(drop),
        Statement::Update(it) => plan::plan_update(it, &keyed_table(&it.table.text)?, options)?,
        Statement::Delete(it) => plan::plan_delete(it, &keyed_table(&it.table.text)?, options)?,
        _ => return Ok(()),
    };
    rows().iter().for_each(|row| _ = change.apply(row.view()));
    Ok(())
}

//! Seeded random queries, answered both by Brooklet and by SQLite.
//!
//! The oracle is given the dialect's own rules: a comparison with null is false, a window is a range of times, and an
//! analytic function sees the events of its own stream before any join or filter.

mod data;
mod expressions;
mod nesting;
mod query;

use std::ops::Range;

use fastrand::Rng;
use serde_json::{Map, Value as Json};
use sqlx::sqlite::{SqliteConnection, SqliteRow};
use sqlx::{AssertSqlSafe, Column as _, Connection as _, Row as _};

use self::data::Data;
use self::query::Query;
use crate::testing::{batched_transcript, transcript};

/// Every so many queries also run a line at a time, with a snapshot and a restore after each.
const RESTORED_EVERY: u64 = 25;

#[tokio::test]
async fn random_queries_agree_with_sqlite() {
    check(0..600).await;
}

#[test]
#[ignore = "needs a few minutes"]
fn twenty_thousand_more_queries_agree_with_sqlite() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    std::thread::scope(|threads| {
        for seeds in [600..10_600, 10_600..20_600] {
            threads.spawn(|| runtime.block_on(check(seeds)));
        }
    });
}

async fn check(seeds: Range<u64>) {
    let mut sqlite = SqliteConnection::connect("sqlite::memory:").await.unwrap();
    let mut disagreements = Vec::new();
    let mut answered = 0;
    for seed in seeds.clone() {
        let mut rng = Rng::with_seed(seed);
        let data = Data::random(&mut rng);
        let mut query = Query::random(&mut rng, data.is_typed);
        nesting::nest(&mut rng, &mut query);
        let ours = brooklet_answer(&data, &query, seed % RESTORED_EVERY == 0);
        let theirs = sqlite_answer(&mut sqlite, &data, &query).await;
        answered += u64::from(!theirs.is_empty());
        if ours != theirs {
            let script = data.script(&query);
            disagreements.push(format!(
                "seed {seed}, typed: {}\n{}{}\n{}\n{script}\nBrooklet: {ours:#?}\nSQLite: {theirs:#?}",
                data.is_typed, query.sql, query.ddl, query.oracle
            ));
        }
    }
    disagreements.sort_by_key(String::len);
    let count = disagreements.len();
    assert!(count == 0, "{count} queries disagree, such as {}", disagreements[..count.min(3)].join("\n\n"));
    assert!(answered * 2 > seeds.end - seeds.start, "only {answered} queries gave any rows");
}

/// The rows as sorted text, with any refusal or fault among them.
fn brooklet_answer(data: &Data, query: &Query, is_restored_too: bool) -> Vec<String> {
    let ddl = data.ddl() + &query.ddl;
    let output = match is_restored_too {
        true => transcript(&ddl, &query.sql, &data.script(query)),
        false => batched_transcript(&ddl, &query.sql, &data.script(query)).unwrap_or_else(|error| error.to_string()),
    };
    let mut rows = Vec::new();
    for line in output.lines().filter(|line| !line.starts_with("warning: ") && *line != "empty") {
        if !line.starts_with('{') {
            rows.push(line.to_owned());
            continue;
        }
        for row in serde_json::Deserializer::from_str(line).into_iter::<Map<String, Json>>() {
            let row = row.unwrap();
            // A window without rows is a result to Brooklet, and no group to SQLite.
            if row.get(query::ROW_COUNT).is_none_or(|count| count != 0) {
                rows.push(render(row));
            }
        }
    }
    rows.sort();
    rows
}

async fn sqlite_answer(sqlite: &mut SqliteConnection, data: &Data, query: &Query) -> Vec<String> {
    sqlx::raw_sql(AssertSqlSafe(data.sqlite_script() + &query.preparation)).execute(&mut *sqlite).await.unwrap();
    let rows = sqlx::raw_sql(AssertSqlSafe(query.oracle.clone())).fetch_all(sqlite).await;
    let rows = rows.unwrap_or_else(|error| panic!("{error}: {}", query.oracle));
    let mut rows: Vec<_> = rows.iter().map(|row| render(members_of(row))).collect();
    rows.sort();
    rows
}

fn members_of(row: &SqliteRow) -> Map<String, Json> {
    let value = |position: usize| {
        let integer = row.try_get::<Option<i64>, _>(position).map(Json::from);
        let float = || row.try_get::<f64, _>(position).map(Json::from);
        integer.or_else(|_| float()).unwrap_or_else(|_| row.get::<String, _>(position).into())
    };
    row.columns().iter().map(|column| (column.name().to_owned(), value(column.ordinal()))).collect()
}

/// Leaves out nulls, and writes all numbers and booleans alike.
fn render(row: Map<String, Json>) -> String {
    let member = |(name, value): (String, Json)| match value {
        Json::Null => None,
        Json::Bool(flag) => Some(format!("{name}={:.6}", f64::from(flag))),
        Json::Number(number) => Some(format!("{name}={:.6}", number.as_f64()? + 0.0)),
        other => Some(format!("{name}={other}")),
    };
    row.into_iter().filter_map(member).collect::<Vec<_>>().join(" ")
}

//! Puts random inner queries under a query, and outer ones over it.

use fastrand::Rng;

use super::expressions::Type::{Condition, Number, Text};
use super::expressions::{A, Term};
use super::query::{Query, ROW_COUNT, WINDOW_END};

/// The last watermark of a script.
const LAST_MARK: i64 = 29_000;

pub fn nest(rng: &mut Rng, query: &mut Query) {
    if query.has_timed_groups {
        match rng.u8(..6) {
            0 => add_later_window(query),
            1 => add_distinct(query),
            2 => add_grouping_of_results(query),
            _ => {}
        }
    }
    if rng.u8(..3) == 0 {
        replace_stream(rng, query);
    }
}

/// Has the name `a` stand for a query, or a union of two, over the stream `a`.
fn replace_stream(rng: &mut Rng, query: &mut Query) {
    let columns = [("k", Text), ("tag", Text), ("v", Number), ("x", Number)];
    let leaves = columns.map(|(name, of)| Term::new(format!("a.{name}"), format!("a.{name}"), of, A));
    let [first, second] = [(); 2].map(|()| Term::random(rng, Condition, &leaves, 1));
    // No row is in both queries, so that rows are still ordered by their times alone.
    let other = |first: &str, second: &str| format!("NOT {first} AND {second}");
    let mut conditions = vec![first.clone()];
    if rng.bool() {
        conditions.push(Term::new(other(&first.sql, &second.sql), other(&first.oracle, &second.oracle), Condition, A));
    }

    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    for (condition, name) in conditions.iter().zip(["v", "renamed"]) {
        let value = Term::random(rng, Number, &leaves, 1);
        let select = |value: &str, from: &str, condition: &str| {
            format!("SELECT k, ts, {value} AS {name}, x, tag, arr FROM {from} WHERE {condition}")
        };
        ours.push(select(&value.sql, "a", &condition.sql));
        theirs.push(select(&value.oracle, "raw_a a", &condition.oracle));
    }
    let [ours, theirs] = [ours, theirs].map(|branches| branches.join(" UNION ALL "));
    query.preparation =
        format!("CREATE TABLE next AS {theirs} ORDER BY ts; DROP TABLE raw_a; ALTER TABLE next RENAME TO raw_a;");
    query.sql = match rng.bool() {
        true => format!("WITH a AS ({ours}) {}", query.sql),
        false => {
            query.ddl = format!("; CREATE VIEW chosen AS {ours}");
            format!("WITH a AS (SELECT * FROM chosen WHERE 1 < 2) {}", query.sql)
        }
    };
}

fn add_later_window(query: &mut Query) {
    let items =
        format!("coalesce(sum({ROW_COUNT}), 0) AS {ROW_COUNT}, count(*) FILTER (WHERE {ROW_COUNT} > 0) AS parts");
    query.sql = format!("SELECT {items}, window_end() AS later FROM ({}) GROUP BY TUMBLINGWINDOW(ss, 6)", query.sql);
    query.oracle = format!(
        "SELECT {items}, (({WINDOW_END} - 1) / 6000 + 1) * 6000 AS later FROM ({}) \
         GROUP BY later HAVING later <= {LAST_MARK}",
        query.oracle
    );
}

fn add_distinct(query: &mut Query) {
    for text in [&mut query.sql, &mut query.oracle] {
        *text = format!("SELECT DISTINCT {WINDOW_END}, {ROW_COUNT} FROM ({text})");
    }
}

fn add_grouping_of_results(query: &mut Query) {
    let items = format!("{WINDOW_END}, {ROW_COUNT}, count(*) AS alike");
    query.sql = format!("SELECT {items} FROM ({}) GROUP BY {ROW_COUNT}", query.sql);
    query.oracle = format!("SELECT {items} FROM ({}) GROUP BY {WINDOW_END}, {ROW_COUNT}", query.oracle);
}

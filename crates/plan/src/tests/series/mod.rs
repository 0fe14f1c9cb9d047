//! Calendar windows, the aggregates that span windows, `EMIT`, `WATERMARK_KEY` and named topic levels.

mod calendar;
mod driver;
mod emit;
mod emit_reference;
mod nested;
mod spanning;
mod spanning_reference;
mod time_keys;
mod topics;

use brooklet_core::data::Timestamp;

const DDL: &str = r#"
    CREATE STREAM timed () WITH (TIMESTAMP="ts", TIMESTAMP_UNIT="ms");
    CREATE STREAM keyed () WITH (TIMESTAMP="ts", TIMESTAMP_UNIT="ms", WATERMARK_KEY="k");
    CREATE STREAM doors () WITH (TIMESTAMP="ts", TIMESTAMP_UNIT="ms", WATERMARK_KEY="unit");
    CREATE STREAM shared () WITH (PARTITION_KEY="k");
    CREATE TABLE bands () WITH (TYPE="memory", KEY="k", DATASOURCE="bands");"#;

fn check(sql: &str, script: &str, expected: expect_test::Expect) {
    crate::testing::check(DDL, sql, script, expected);
}

/// A script in which each row of `demo` comes at its second, and which ends at the second `end`.
fn each_at(rows: &[(i64, &str)], end: i64) -> String {
    let rows: String = rows.iter().map(|(second, row)| format!("at {}\n{row}\n", second * 1000)).collect();
    format!("{rows}at {}", end * 1000)
}

fn instant(text: &str) -> Timestamp {
    text.parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

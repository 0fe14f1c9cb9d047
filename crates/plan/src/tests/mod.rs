mod aggregates;
mod aliases;
mod clock_steps;
mod compose;
mod datetimes;
mod differential;
mod edits;
mod expansion;
mod joins;
mod names;
mod operators;
mod partitions;
mod plans;
mod relations;
mod select;
mod series;
mod statements;
mod times;
mod whole_results;

use expect_test::Expect;

use super::testing::transcript;

/// Runs each line of `queries` over the same script.
fn check_each(ddl: &str, queries: &str, script: &str, expected: Expect) {
    let queries = queries.lines().map(str::trim).filter(|line| !line.is_empty());
    let transcripts = queries.map(|sql| format!("-- {sql}\n{}", transcript(ddl, sql, script)));
    expected.assert_eq(&transcripts.collect::<String>());
}

//! The `WITH` of a `SELECT`: streamsql's way to ask for event time.
//!
//! Invariant: it sets nothing that a rule's options and those of a stream could not. Where both
//! speak, it wins.

use std::sync::Arc;
use std::time::Duration;

use brooklet_core::data::did_you_mean;
use brooklet_core::settings::parse_duration;
use brooklet_sql::CreateOption;

use super::scope::Scope;
use super::{PlanError, PlanOptions, RelationKind, time_key};

const NAMES: [&str; 7] =
    ["TIMESTAMP", "TIMEUNIT", "MAXOUTOFORDERNESS", "IDLETIMEOUT", "STATETTL", "MAXGAP", "WATERMARK_KEY"];

const UNITS: [(&str, Duration); 7] = [
    ("dd", Duration::from_secs(86_400)),
    ("hh", Duration::from_secs(3600)),
    ("mi", Duration::from_secs(60)),
    ("ss", Duration::from_secs(1)),
    ("ms", Duration::from_millis(1)),
    ("us", Duration::from_micros(1)),
    ("ns", Duration::from_nanos(1)),
];

/// Gives the streams in `scope` their timestamp column and its unit, and returns the options to plan with.
pub fn apply(with: &[CreateOption], given: &PlanOptions, scope: &mut Scope) -> Result<PlanOptions, PlanError> {
    let mut options = given.clone();
    if let Some(column) = with.iter().rfind(|option| option.name.text.eq_ignore_ascii_case("TIMESTAMP")) {
        for source in scope.sources.iter_mut().filter(|source| source.relation.kind == RelationKind::Stream) {
            Arc::make_mut(&mut source.relation).options.timestamp = Some(column.value.clone());
        }
        if !std::mem::replace(&mut options.is_event_time, true) {
            options.late_tolerance = Duration::ZERO;
        }
    }
    with.iter().try_for_each(|option| set(option, &mut options).map_err(|it| PlanError::at(&option.name.span, it)))?;
    if let Some(column) = with.iter().rfind(|option| option.name.text.eq_ignore_ascii_case("WATERMARK_KEY")) {
        for source in scope.sources.iter_mut().filter(|source| source.relation.kind == RelationKind::Stream) {
            Arc::make_mut(&mut source.relation).options.watermark_key = Some(column.value.clone());
            time_key::check_option(&source.relation).map_err(|error| PlanError::at(&column.name.span, error))?;
        }
    }
    if let Some(unit) = options.timestamp_unit {
        for source in scope.sources.iter_mut().filter(|source| source.relation.kind == RelationKind::Stream) {
            Arc::make_mut(&mut source.relation).options.timestamp_unit = Some(unit);
        }
    }
    Ok(options)
}

/// A join by time reads its own time columns, so the unit of each is its stream's to declare.
pub fn check_unit(with: &[CreateOption], scope: &Scope) -> Result<(), PlanError> {
    let is_other_unit = |option: &&CreateOption| {
        option.name.text.eq_ignore_ascii_case("TIMEUNIT") && !option.value.eq_ignore_ascii_case("ms")
    };
    let message = "a join of streams by time takes no other TIMEUNIT than 'ms'; give each stream a TIMESTAMP_UNIT";
    let refused = with.iter().find(is_other_unit).filter(|_| scope.joins_by_time);
    refused.map_or(Ok(()), |option| Err(PlanError::at(&option.name.span, message)))
}

fn set(CreateOption { name, value }: &CreateOption, options: &mut PlanOptions) -> Result<(), PlanError> {
    let name = name.text.to_ascii_uppercase();
    let duration = || {
        let duration = parse_duration(value).and_then(|duration| Duration::try_from(duration).ok());
        duration.ok_or_else(|| PlanError::new(format!("{name} must be a duration such as '5s', not {value:?}")))
    };
    match name.as_str() {
        "TIMESTAMP" | "WATERMARK_KEY" if value.is_empty() => {
            return Err(PlanError::new(format!("{name} must name a column")));
        }
        "TIMESTAMP" => {}
        "STATETTL" => options.state_ttl = Some(duration()?).filter(|ttl| !ttl.is_zero()),
        "MAXGAP" => options.max_gap = duration()?,
        "TIMEUNIT" | "MAXOUTOFORDERNESS" | "IDLETIMEOUT" | "WATERMARK_KEY" if !options.is_event_time => {
            return Err(PlanError::new(format!("{name} applies to event time; add TIMESTAMP='column'")));
        }
        "TIMEUNIT" => {
            let unit = UNITS.iter().find(|(unit, _)| value.eq_ignore_ascii_case(unit));
            let all = || UNITS.map(|(unit, _)| unit).join(", ");
            options.timestamp_unit = Some(
                unit.ok_or_else(|| PlanError::new(format!("TIMEUNIT cannot be {value:?}; use one of {}", all())))?.1,
            );
        }
        "WATERMARK_KEY" => {}
        "MAXOUTOFORDERNESS" => options.late_tolerance = duration()?,
        "IDLETIMEOUT" => options.idle_timeout = Some(duration()?),
        "ALLOWEDLATENESS" => {
            let remedy = "wait longer for late rows with MAXOUTOFORDERNESS";
            return Err(PlanError::new(format!(
                "ALLOWEDLATENESS is not supported, as a window is never sent twice; {remedy}"
            )));
        }
        _ => {
            let all = NAMES.join(", ");
            let hint = did_you_mean(&name, NAMES);
            return Err(PlanError::new(format!("unknown option `{name}`: the WITH of a SELECT takes {all}{hint}")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use expect_test::{Expect, expect};

    use crate::testing;

    const DDL: &str = r#"CREATE STREAM stream ();
        CREATE TABLE meta () WITH (TYPE="memory", KEY="id", DATASOURCE="meta");"#;

    fn check(sql: &str, script: &str, expected: Expect) {
        testing::check(DDL, sql, script, expected);
    }

    #[test]
    fn tumbling_windows_count_from_the_epoch_and_skip_empty_ones() {
        check(
            "SELECT count(*) AS n, window_start() AS s FROM demo GROUP BY TumblingWindow('7s')
             WITH (TIMESTAMP='ts', TIMEUNIT='ss', MAXOUTOFORDERNESS='2s') HAVING n > 0",
            "{\"ts\":64}\n{\"ts\":71}\n{\"ts\":69.5}\n{\"ts\":100}",
            expect![[r#"
                {"n":2,"s":63000}
                {"n":1,"s":70000}
            "#]],
        );
    }

    #[test]
    fn a_sliding_window_of_two_durations_hops() {
        check(
            "SELECT sum(v) AS s, window_end() AS e FROM demo GROUP BY SlidingWindow('2s', '1s')",
            "{\"v\":1}\nat 1000\n{\"v\":2}\nat 9000",
            expect![[r#"
                {"e":1000,"s":1}
                {"e":2000,"s":3}
                {"e":3000,"s":2}
            "#]],
        );
    }

    #[test]
    fn each_key_has_its_own_count_of_the_rows_that_pass_where() {
        check(
            "SELECT k, collect(v) AS vs FROM demo WHERE v > 0 GROUP BY k, CountingWindow(2)",
            &[("p", 1), ("q", 2), ("p", 0), ("p", 3)].map(|(k, v)| format!(r#"{{"k":"{k}","v":{v}}}"#)).join("\n"),
            expect![[r#"
                {"k":"p","vs":[1,3]}
            "#]],
        );
    }

    #[test]
    fn a_joined_key_splits_no_count_and_unmatched_rows_are_not_counted() {
        check(
            "SELECT m.site, count(*) AS n FROM demo JOIN meta m ON id = m.id GROUP BY m.site, CountingWindow(3)",
            r#"meta {"id":1,"site":"north"}
               meta {"id":2,"site":"south"}
               {"id":1}
               {"id":9}
               {"id":2}
               {"id":1}"#,
            expect![[r#"
                {"n":2,"site":"north"} {"n":1,"site":"south"}
            "#]],
        );
    }

    #[test]
    fn each_key_has_its_own_session() {
        check(
            "SELECT k, count(*) AS n FROM demo GROUP BY k, SessionWindow('5m') WITH (TIMESTAMP='ts', TIMEUNIT='mi')",
            &[("p", 1), ("q", 2), ("q", 6), ("q", 10), ("r", 30)]
                .map(|(k, ts)| format!(r#"{{"k":"{k}","ts":{ts}}}"#))
                .join("\n"),
            expect![[r#"
                {"k":"p","n":1}
                {"k":"q","n":3}
            "#]],
        );
    }

    #[test]
    fn the_rest_is_refused_by_name() {
        let endings = [
            "GROUP BY TumblingWindow('5')",
            "GROUP BY SlidingWindow('5s')",
            "GROUP BY k, GLOBAL WINDOW TRIGGER WHEN count(*) > 1",
            "MATCH_RECOGNIZE (PATTERN (A B))",
            "WITH (TIMESTAMP='ts', ALLOWEDLATENESS='2s')",
            "WITH (TIMESTAMP='ts', TIMEUNIT='weeks')",
            "WITH (IDLETIMEOUT='5s')",
            "LIMIT 1 WITH (STATETTL='-1s')",
            "WITH (TIMESTAMPS='ts')",
        ];
        let outcome = |ending| testing::transcript(DDL, &format!("SELECT * FROM stream {ending}"), "");
        expect![[r#"
            refused: line 1, column 46: a window's size must be a duration of whole milliseconds, such as '500ms', '5s' or '1h30m'
            refused: line 1, column 49: expected `,`, found `)`
            refused: line 1, column 34: GLOBAL WINDOW is not supported; use CountingWindow(n), or STATEWINDOW(open, close)
            refused: line 1, column 22: MATCH_RECOGNIZE is not supported; compare rows with lag(), or use STATEWINDOW(open, close)
            refused: line 1, column 44: ALLOWEDLATENESS is not supported, as a window is never sent twice; wait longer for late rows with MAXOUTOFORDERNESS
            refused: line 1, column 44: TIMEUNIT cannot be "weeks"; use one of dd, hh, mi, ss, ms, us, ns
            refused: line 1, column 28: IDLETIMEOUT applies to event time; add TIMESTAMP='column'
            refused: line 1, column 36: STATETTL must be a duration such as '5s', not "-1s"
            refused: line 1, column 28: unknown option `TIMESTAMPS`: the WITH of a SELECT takes TIMESTAMP, TIMEUNIT, MAXOUTOFORDERNESS, IDLETIMEOUT, STATETTL, MAXGAP, WATERMARK_KEY; did you mean `TIMESTAMP`?
        "#]].assert_eq(&endings.map(outcome).concat());
    }
}

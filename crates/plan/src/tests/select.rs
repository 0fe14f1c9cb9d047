use expect_test::expect;

use super::check_each;
use crate::testing::check;

const READINGS: &str = r#"
    {"id": 1, "t": 20.5, "o": {"a": 1, "b": 2}}
    {"id": 2, "t": null}
    {"id": 3}
"#;

#[test]
fn nulls_and_missing_columns_are_sent_as_in_ekuiper() {
    let queries = "
        SELECT t, t AS u, t + 1 FROM demo
        SELECT * EXCEPT(o), t * 2 AS t FROM demo
        SELECT demo.* EXCEPT(o) REPLACE(NULL AS t, id + 1 AS next) FROM demo";
    check_each(
        "",
        queries,
        READINGS,
        expect![[r#"
        -- SELECT t, t AS u, t + 1 FROM demo
        {"kuiper_field_0":21.5,"t":20.5,"u":20.5}
        {"t":null}
        {}
        -- SELECT * EXCEPT(o), t * 2 AS t FROM demo
        {"id":1,"t":41}
        {"id":2,"t":null}
        {"id":3}
        -- SELECT demo.* EXCEPT(o) REPLACE(NULL AS t, id + 1 AS next) FROM demo
        {"id":1,"next":2,"t":null}
        {"id":2,"next":3,"t":null}
        {"id":3,"next":4}
    "#]],
    );
    check_each(
        "",
        queries,
        &format!("option sendNilField\n{READINGS}"),
        expect![[r#"
        -- SELECT t, t AS u, t + 1 FROM demo
        {"kuiper_field_0":21.5,"t":20.5,"u":20.5}
        {"t":null,"u":null}
        {"t":null,"u":null}
        -- SELECT * EXCEPT(o), t * 2 AS t FROM demo
        {"id":1,"t":41}
        {"id":2,"t":null}
        {"id":3,"t":null}
        -- SELECT demo.* EXCEPT(o) REPLACE(NULL AS t, id + 1 AS next) FROM demo
        {"id":1,"next":2,"t":null}
        {"id":2,"next":3,"t":null}
        {"id":3,"next":4,"t":null}
    "#]],
    );
}

#[test]
fn items_get_default_names() {
    let sql = "SELECT o->a, o.b, ABS(t), (id), d.id, t INVISIBLE, 7, meta(d.topic) FROM demo d WHERE id = 1";
    check(
        "",
        sql,
        &format!("option sendMetaToSink\n{READINGS}"),
        expect![[r#"
        {"__meta":{"topic":"demo"},"abs":20.5,"id":1,"kuiper_field_0":1,"kuiper_field_1":2,"kuiper_field_2":1,"kuiper_field_3":7,"meta":"demo"}
    "#]],
    );
}

#[test]
fn a_row_that_fails_fails_alone() {
    let script = r#"
        {"a": 6, "b": 3}
        {"a": "6", "b": 3}
        {"a": 6, "b": 0}
        {"a": 0, "b": 0}
        {"a": 1, "b": 4}"#;
    check(
        "",
        "SELECT a / b AS r FROM demo WHERE a > 0",
        script,
        expect![[r#"
        {"r":2}
        error: cannot compare a string ("6") with a number (0): cast() one of them to the other's type
        error: cannot compute a number (6) / a number (0): division by zero
        {"r":0.25}
    "#]],
    );
}

#[test]
fn a_typed_stream_checks_only_what_the_rule_uses() {
    let columns = "n BIGINT, s STRING DEFAULT 'none', g STRUCT(lat FLOAT, sats BIGINT)";
    let queries = "
        SELECT * FROM demo
        SELECT n / 2 AS half FROM demo
        SELECT s, g.lat AS lat FROM demo";
    let script = r#"
        {"n": 7, "s": 1, "g": {"lat": 1, "sats": 3, "alt": 9}, "extra": 1}
        {"n": 2.5, "g": {"lat": 2, "sats": "x"}}
        {"s": null}"#;
    let ddl = |options| format!("CREATE STREAM demo ({columns}) WITH ({options})");
    check_each(
        &ddl(""),
        queries,
        script,
        expect![[r#"
        -- SELECT * FROM demo
        {"g":{"lat":1,"sats":3},"n":7,"s":"1"}
        error: column `n`: a number (2.5) is not a bigint
        {"s":null}
        -- SELECT n / 2 AS half FROM demo
        {"half":3}
        error: column `n`: a number (2.5) is not a bigint
        {}
        -- SELECT s, g.lat AS lat FROM demo
        {"lat":1,"s":"1"}
        {"lat":2}
        {"s":null}
    "#]],
    );
    check_each(
        &ddl("STRICT_VALIDATION=true"),
        queries,
        script,
        expect![[r#"
        -- SELECT * FROM demo
        {"g":{"lat":1,"sats":3},"n":7,"s":"1"}
        error: column `n`: a number (2.5) is not a bigint
        error: column `n` is missing, and STRICT_VALIDATION requires it
        -- SELECT n / 2 AS half FROM demo
        {"half":3}
        error: column `n`: a number (2.5) is not a bigint
        error: column `n` is missing, and STRICT_VALIDATION requires it
        -- SELECT s, g.lat AS lat FROM demo
        {"lat":1,"s":"1"}
        {"lat":2,"s":"none"}
        error: column `g` is missing, and STRICT_VALIDATION requires it
    "#]],
    );
    check(
        &ddl("TYPE='memory'"),
        "SELECT * FROM demo",
        script,
        expect![[r#"
        {"extra":1,"g":{"alt":9,"lat":1,"sats":3},"n":7,"s":1}
        {"g":{"lat":2,"sats":"x"},"n":2.5}
        {"s":null}
    "#]],
    );
}

#[test]
fn analytic_functions_see_the_rows_that_where_drops() {
    let queries = r#"
        SELECT v, lag(v) OVER (PARTITION BY k) AS before FROM demo WHERE v > 2
        SELECT v * 2 AS twice, lag(lag(twice)) AS older, CASE WHEN v > 3 THEN acc_sum(v) END AS total FROM demo
        SELECT v FROM demo WHERE had_changed(true, * EXCEPT(v))
        SELECT v, last_hit_count() AS hits FROM demo WHERE hits < 2
        SELECT v, changed_cols("new_", true, k) FROM demo"#;
    let script = r#"
        {"k": "a", "v": 1}
        {"k": "b", "v": 2}
        {"k": "b", "v": 3}
        {"k": "a", "v": 4}"#;
    check_each(
        "",
        queries,
        script,
        expect![[r#"
        -- SELECT v, lag(v) OVER (PARTITION BY k) AS before FROM demo WHERE v > 2
        {"before":2,"v":3}
        {"before":1,"v":4}
        -- SELECT v * 2 AS twice, lag(lag(twice)) AS older, CASE WHEN v > 3 THEN acc_sum(v) END AS total FROM demo
        {"twice":2}
        {"twice":4}
        {"older":2,"twice":6}
        {"older":4,"total":10,"twice":8}
        -- SELECT v FROM demo WHERE had_changed(true, * EXCEPT(v))
        {"v":1}
        {"v":2}
        {"v":4}
        -- SELECT v, last_hit_count() AS hits FROM demo WHERE hits < 2
        {"hits":0,"v":1}
        {"hits":1,"v":2}
        -- SELECT v, changed_cols("new_", true, k) FROM demo
        {"new_k":"a","v":1}
        {"new_k":"b","v":2}
        {"v":3}
        {"new_k":"a","v":4}
    "#]],
    );
}

#[test]
fn unnest_and_extract_spread_the_data() {
    let queries = "
        SELECT id, unnest(a) FROM demo
        SELECT unnest(a) AS a FROM demo WHERE cardinality(a) > 1 LIMIT 2
        SELECT id, extract(o) FROM demo";
    let script = r#"
        {"id": 1, "a": [5, null, {"id": 9, "x": 1}], "o": {"id": 8, "y": null}}
        {"id": 2, "a": []}
        {"id": 3, "a": 7, "o": 7}"#;
    check_each(
        "",
        queries,
        script,
        expect![[r#"
        -- SELECT id, unnest(a) FROM demo
        {"id":1,"unnest":5}
        {"id":1,"unnest":null}
        {"id":9,"x":1}
        error: unnest(a): `a` must be an array, not a number (7)
        -- SELECT unnest(a) AS a FROM demo WHERE cardinality(a) > 1 LIMIT 2
        {"a":5}
        {"a":null}
        -- SELECT id, extract(o) FROM demo
        {"id":8,"y":null}
        {"id":2}
        error: extract(o): `o` must be an object, not a number (7)
    "#]],
    );
}

#[test]
fn state_and_fan_out_are_bounded() {
    let rows: String = (0..100).map(|key| format!("{{\"k\": {key}}}\n")).collect();
    let sql = "SELECT lag(k) OVER (PARTITION BY k) FROM demo";
    check(
        "",
        sql,
        &format!("option limits.state_bytes 1000\n{rows}"),
        expect![[r#"
        halted at limits.state_bytes
    "#]],
    );
    let script = format!("option limits.state_bytes 1000\n{{\"s\": \"{}\", \"a\": [1, 2, 3]}}", "x".repeat(400));
    check(
        "",
        "SELECT s, unnest(a) FROM demo",
        &script,
        expect![[r#"
        error: unnest would make 3 rows that outgrow limits.state_bytes together
    "#]],
    );
}

#[test]
fn likely_slips_get_a_warning() {
    let queries = r#"
        SELECT x FROM demo WHERE x != nil
        SELECT x FROM demo WHERE "x" = "on"
        SELECT window_end() FROM demo ORDER BY x
        SELECT x FROM timed"#;
    check_each(
        "CREATE STREAM timed () WITH (TIMESTAMP='ts', KEY='x')",
        queries,
        "",
        expect![[r#"
            -- SELECT x FROM demo WHERE x != nil
            warning: `x != nil` is always false: nothing equals or differs from null, and `nil` is just a column that is missing; use IS NULL, IS NOT NULL or isNull()
            -- SELECT x FROM demo WHERE "x" = "on"
            warning: `"x" = "on"` reads no column: quotes of either kind make a string; put a column's name in backticks
            -- SELECT window_end() FROM demo ORDER BY x
            warning: `window_end()` is always null, because the rule has no window
            warning: ORDER BY has no effect without a window or join, since each result is one row
            -- SELECT x FROM timed
            warning: KEY has no effect on `timed`: it is for a lookup table
            warning: `timed` has TIMESTAMP="ts", but the rule goes by arrival time; set the rule option isEventTime to use it
        "#]],
    );
}

#[test]
fn refusals_name_the_cause() {
    let ddl = "CREATE STREAM typed (temp FLOAT) WITH (); CREATE TABLE t () WITH (TYPE='memory', KEY='id')";
    let queries = r#"
        SELECT a FROM dmeo
        SELECT tmep FROM typed
        SELECT * EXCEPT(tmep) FROM typed
        SELECT sqr(a) FROM demo
        SELECT sqrt("nine") FROM demo
        SELECT x.* FROM demo
        SELECT abs(a), abs(b) FROM demo
        SELECT abs(a) OVER (PARTITION BY b) FROM demo
        SELECT unnest(a) AS x, unnest(b) AS y FROM demo
        SELECT unnest() AS x FROM demo
        SELECT unnest(a) + 1 FROM demo
        SELECT meta(1) FROM demo
        SELECT sum(max(a)) FROM demo
        SELECT lag(max(a)) FROM demo
        SELECT a FROM demo WHERE row_number() = 1
        SELECT a FROM demo ORDER BY 1
        SELECT a FROM demo GROUP BY a
        SELECT a FROM t
        SELECT a FROM demo JOIN typed ON a = temp
        SELECT a FROM demo JOIN t ON a = t.id JOIN t ON b = t.id
        SELECT a FROM demo JOIN t x ON y.id = x.id JOIN t y ON b = y.id
        SELECT a FROM demo; SELECT b FROM demo
        SHOW STREAMS"#;
    check_each(
        ddl,
        queries,
        "",
        expect![[r#"
            -- SELECT a FROM dmeo
            refused: line 1, column 15: there is no stream or table named `dmeo`; did you mean `demo`?
            -- SELECT tmep FROM typed
            refused: line 1, column 8: there is no column `tmep` in `typed`; did you mean `temp`?
            -- SELECT * EXCEPT(tmep) FROM typed
            refused: line 1, column 17: there is no column `tmep` in `typed`; did you mean `temp`?
            -- SELECT sqr(a) FROM demo
            refused: line 1, column 8: there is no function `sqr`; did you mean `sqrt`?
            -- SELECT sqrt("nine") FROM demo
            refused: line 1, column 8: sqrt(x): `x` must be a number, not a string ("nine")
            -- SELECT x.* FROM demo
            refused: line 1, column 8: `x` is not a source of this query
            -- SELECT abs(a), abs(b) FROM demo
            refused: line 1, column 16: two columns would be named `abs`; give one an alias with AS
            -- SELECT abs(a) OVER (PARTITION BY b) FROM demo
            refused: line 1, column 8: abs() cannot have OVER, which is for analytic functions such as lag and acc_sum
            -- SELECT unnest(a) AS x, unnest(b) AS y FROM demo
            refused: line 1, column 24: a query can have only one unnest(); use a second rule for the other
            -- SELECT unnest() AS x FROM demo
            refused: line 1, column 8: unnest(a): it takes 1 argument, not 0. A row for each element, so none for null or `[]`. The members of an object element become columns. For example, `unnest(a)` on `{"a":[7,{"mv":3}]}` gives `{"unnest":7}`, then `{"mv":3}`
            -- SELECT unnest(a) + 1 FROM demo
            refused: line 1, column 8: unnest() can only be a whole item of SELECT
            -- SELECT meta(1) FROM demo
            refused: line 1, column 8: meta() takes one key, as in meta(topic), or `*`
            -- SELECT sum(max(a)) FROM demo
            refused: line 1, column 12: max() cannot stand in the argument of an aggregate
            -- SELECT lag(max(a)) FROM demo
            refused: line 1, column 12: max() cannot stand in an analytic function
            -- SELECT a FROM demo WHERE row_number() = 1
            refused: line 1, column 26: row_number() cannot stand in WHERE
            -- SELECT a FROM demo ORDER BY 1
            refused: line 1, column 29: ORDER BY takes a column or alias, not a position or a string
            -- SELECT a FROM demo GROUP BY a
            refused: line 1, column 29: GROUP BY needs a window among its items, such as TUMBLINGWINDOW(ss, 10)
            -- SELECT a FROM t
            refused: line 1, column 15: `t` is a table, and a rule must start from a stream; name a stream in FROM and JOIN the table
            -- SELECT a FROM demo JOIN typed ON a = temp
            refused: line 1, column 25: `typed` is a stream, and joining two streams needs a time bound in its ON, such as WITHIN 30s or `b.ts BETWEEN a.ts AND a.ts + INTERVAL '30' SECOND`, or a window, such as GROUP BY TUMBLINGWINDOW(ss, 10)
            -- SELECT a FROM demo JOIN t ON a = t.id JOIN t ON b = t.id
            refused: line 1, column 44: `t` names two sources; give one of them another alias
            -- SELECT a FROM demo JOIN t x ON y.id = x.id JOIN t y ON b = y.id
            refused: line 1, column 32: `y` is joined later, so this ON cannot read it; streams are joined first, then tables in order
            -- SELECT a FROM demo; SELECT b FROM demo
            refused: line 1, column 21: a rule's SQL must be exactly one SELECT
            -- SHOW STREAMS
            refused: line 1, column 1: a rule's SQL must be exactly one SELECT
        "#]],
    );
}

#[test]
fn down_sampling_keeps_the_last_row_of_each_period() {
    check_each(
        "",
        "SELECT n, event_time() AS at FROM demo
         SELECT n FROM demo WHERE n = 1
         SELECT collect(n) AS all FROM demo GROUP BY TUMBLINGWINDOW(ms, 1000)",
        r#"
        option interval 100
        {"n": 1}
        {"n": 2}
        at 100
        {"n": 3}
        at 450
        {"n": 4}
        at 499
        {"n": 5}
        at 1000
        "#,
        expect![[r#"
            -- SELECT n, event_time() AS at FROM demo
            {"at":100,"n":2}
            {"at":200,"n":3}
            {"at":500,"n":5}
            -- SELECT n FROM demo WHERE n = 1
            -- SELECT collect(n) AS all FROM demo GROUP BY TUMBLINGWINDOW(ms, 1000)
            {"all":[2,3,5]}
        "#]],
    );
}

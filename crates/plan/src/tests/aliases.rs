use expect_test::expect;

use super::check_each;
use crate::testing::{check, transcript};

#[test]
fn an_alias_hides_its_column_but_for_its_own_expression() {
    let queries = "
        SELECT v * 2 AS twice, v + 5 AS v, demo.v AS raw FROM demo WHERE v > 5
        SELECT o->p AS p, p->q AS q, meta(topic) AS topic FROM demo
        SELECT y + 1 AS z, y + 1 AS x, x + 1 AS y FROM demo
        SELECT a AS v, b AS v FROM demo";
    check_each(
        "",
        queries,
        r#"{"v": 1, "o": {"p": {"q": 3}}}"#,
        expect![[r#"
        -- SELECT v * 2 AS twice, v + 5 AS v, demo.v AS raw FROM demo WHERE v > 5
        {"raw":1,"twice":12,"v":6}
        -- SELECT o->p AS p, p->q AS q, meta(topic) AS topic FROM demo
        {"p":{"q":3},"q":3,"topic":"demo"}
        -- SELECT y + 1 AS z, y + 1 AS x, x + 1 AS y FROM demo
        refused: line 1, column 41: the alias `y` depends on itself through other aliases; rename one, or write the column as stream.column
        -- SELECT a AS v, b AS v FROM demo
        refused: line 1, column 21: `v` is the alias of two items; rename one
    "#]],
    );
}

#[test]
fn an_alias_is_computed_once() {
    let sql = "SELECT newuuid() AS id INVISIBLE, id = id AS same, lag(id) != id AS fresh FROM demo WHERE id = id";
    check(
        "",
        sql,
        "{}\n{}",
        expect![[r#"
        {"fresh":false,"same":true}
        {"fresh":true,"same":true}
    "#]],
    );
}

#[test]
fn an_alias_fails_only_where_it_is_read() {
    let queries = "
        SELECT sqrt(v) AS root FROM demo WHERE v >= 0 AND root > 1
        SELECT sqrt(v) AS root INVISIBLE, CASE WHEN v < 0 THEN 0 ELSE root END AS r FROM demo
        SELECT sqrt(v) AS root, root + 1 AS next FROM demo";
    check_each(
        "",
        queries,
        "{\"v\": -4}\n{\"v\": 9}",
        expect![[r#"
        -- SELECT sqrt(v) AS root FROM demo WHERE v >= 0 AND root > 1
        {"root":3}
        -- SELECT sqrt(v) AS root INVISIBLE, CASE WHEN v < 0 THEN 0 ELSE root END AS r FROM demo
        {"r":0}
        {"r":3}
        -- SELECT sqrt(v) AS root, root + 1 AS next FROM demo
        error: sqrt(x): the result for a number (-4) is undefined
        {"next":4,"root":3}
    "#]],
    );
}

#[test]
fn long_chains_and_deep_nests_fit_a_small_stack() {
    let run = || {
        let doubling = (1..=60).map(|n| format!("a{0} + a{0} AS a{n} INVISIBLE, ", n - 1));
        let sql = format!("SELECT {} a60 / a59 AS r FROM demo", doubling.collect::<String>());
        assert_eq!(transcript("", &sql, r#"{"a0": 1}"#), "{\"r\":2}\n");

        let chain = (1..=4000).rev().map(|n| format!("a{} + 1 AS a{n} INVISIBLE, ", n - 1));
        let sql = format!("SELECT {} a4000 AS r FROM demo", chain.collect::<String>());
        assert_eq!(transcript("", &sql, r#"{"a0": 1}"#), "{\"r\":4001}\n");

        let terms: Vec<_> = (0..4000).map(|n| format!("v = {n}")).collect();
        let sql = format!("SELECT v FROM demo WHERE {}", terms.join(" OR "));
        assert_eq!(transcript("", &sql, r#"{"v": 3999}"#), "{\"v\":3999}\n");

        for (open, close) in [("abs(", ")"), ("latest(", ")"), ("CASE WHEN true THEN ", " END"), ("", " * 1")] {
            let nest = |inner: &str| format!("{}{inner}{}", open.repeat(125), close.repeat(125));
            let sql = format!("SELECT {} AS w INVISIBLE, {} AS r FROM demo", nest("v"), nest("w"));
            assert_eq!(transcript("", &sql, r#"{"v": 1}"#), "{\"r\":1}\n");
        }
    };
    std::thread::Builder::new().stack_size(1536 << 10).spawn(run).unwrap().join().unwrap();
}

#[test]
fn aliases_and_aggregates_mix() {
    let queries = "
        SELECT avg(t) AS t, max(t) AS high FROM demo GROUP BY COUNTWINDOW(3) HAVING t > 1
        SELECT upper(k) AS site, round(sum(t)) AS total FROM demo GROUP BY site, COUNTWINDOW(3) ORDER BY total DESC
        SELECT upper(k) AS site, count(site) AS n FROM demo WHERE site = 'A' GROUP BY COUNTWINDOW(3)
        SELECT t FROM demo WHERE t > avg(t) GROUP BY COUNTWINDOW(3)
        SELECT avg(t) AS mean FROM demo WHERE t > avg(t) - 2 GROUP BY COUNTWINDOW(3)
        SELECT t FROM demo GROUP BY COUNTWINDOW(3) HAVING max(t) > 5 ORDER BY t DESC LIMIT 2
        SELECT max(t) AS high, min(high) AS low FROM demo GROUP BY COUNTWINDOW(3)";
    let script = r#"
        {"k": "a", "t": 1}
        {"k": "b", "t": 6}
        {"k": "A", "t": 2}"#;
    check_each(
        "",
        queries,
        script,
        expect![[r#"
            -- SELECT avg(t) AS t, max(t) AS high FROM demo GROUP BY COUNTWINDOW(3) HAVING t > 1
            {"high":6,"t":3}
            -- SELECT upper(k) AS site, round(sum(t)) AS total FROM demo GROUP BY site, COUNTWINDOW(3) ORDER BY total DESC
            {"site":"B","total":6} {"site":"A","total":3}
            -- SELECT upper(k) AS site, count(site) AS n FROM demo WHERE site = 'A' GROUP BY COUNTWINDOW(3)
            {"n":2,"site":"A"}
            -- SELECT t FROM demo WHERE t > avg(t) GROUP BY COUNTWINDOW(3)
            {"t":6}
            -- SELECT avg(t) AS mean FROM demo WHERE t > avg(t) - 2 GROUP BY COUNTWINDOW(3)
            {"mean":4}
            -- SELECT t FROM demo GROUP BY COUNTWINDOW(3) HAVING max(t) > 5 ORDER BY t DESC LIMIT 2
            {"t":6} {"t":2}
            -- SELECT max(t) AS high, min(high) AS low FROM demo GROUP BY COUNTWINDOW(3)
            refused: line 1, column 28: `high` is known only once rows are grouped, so it cannot stand in the argument of an aggregate
        "#]],
    );
}

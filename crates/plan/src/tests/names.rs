//! A name means the same in every clause.

use expect_test::expect;

use super::check_each;

const DDL: &str = r#"
    CREATE STREAM a () WITH (TIMESTAMP="ts");
    CREATE STREAM b () WITH (TIMESTAMP="ts");
    CREATE TABLE t () WITH (TYPE="memory", KEY="id");
    CREATE TABLE u () WITH (TYPE="memory", KEY="id")"#;

const TWO_STREAMS: &str = r#"
    option isEventTime
    t {"id":"p","name":"press"}
    a {"k":"p","v":1,"ts":1000}
    b {"k":"z","w":10,"ts":1500}
    a {"k":"q","v":2,"ts":2000}
    b {"k":"p","w":20,"ts":2500}
    a {"ts":20000}
    b {"ts":20000}"#;

#[test]
fn on_reads_the_aliases_of_either_side() {
    let queries = "
        SELECT a.k AS mine, b.k AS theirs FROM a JOIN b ON mine = theirs GROUP BY TUMBLINGWINDOW(ss, 10)
        SELECT v, upper(b.k) AS theirs FROM a LEFT JOIN b ON upper(a.k) = theirs GROUP BY TUMBLINGWINDOW(ss, 10)
        SELECT v, lower(b.k) AS theirs, b.ts AS later FROM a JOIN b ON a.k = theirs AND later BETWEEN a.ts AND a.ts + INTERVAL '2' SECOND
        SELECT v, dict_get('t', 'name', b.k) AS name FROM a JOIN b ON name = 'press' AND a.k = b.k GROUP BY TUMBLINGWINDOW(ss, 10)
        SELECT v, t.id AS known FROM a JOIN t ON k = known
        SELECT v, t.id AS k FROM a JOIN t ON k = t.id
        SELECT u.id AS other FROM a JOIN t ON other = t.id JOIN u ON a.k = u.id
        SELECT count(*) AS n FROM a JOIN t ON n = t.id GROUP BY TUMBLINGWINDOW(ss, 10)";
    check_each(
        DDL,
        queries,
        TWO_STREAMS,
        expect![[r#"
        -- SELECT a.k AS mine, b.k AS theirs FROM a JOIN b ON mine = theirs GROUP BY TUMBLINGWINDOW(ss, 10)
        {"mine":"p","theirs":"p"}
        -- SELECT v, upper(b.k) AS theirs FROM a LEFT JOIN b ON upper(a.k) = theirs GROUP BY TUMBLINGWINDOW(ss, 10)
        {"theirs":"P","v":1} {"v":2}
        -- SELECT v, lower(b.k) AS theirs, b.ts AS later FROM a JOIN b ON a.k = theirs AND later BETWEEN a.ts AND a.ts + INTERVAL '2' SECOND
        {"later":2500,"theirs":"p","v":1}
        -- SELECT v, dict_get('t', 'name', b.k) AS name FROM a JOIN b ON name = 'press' AND a.k = b.k GROUP BY TUMBLINGWINDOW(ss, 10)
        {"name":"press","v":1}
        -- SELECT v, t.id AS known FROM a JOIN t ON k = known
        {"known":"p","v":1}
        -- SELECT v, t.id AS k FROM a JOIN t ON k = t.id
        {"k":"p","v":1}
        -- SELECT u.id AS other FROM a JOIN t ON other = t.id JOIN u ON a.k = u.id
        refused: line 1, column 39: `u` is joined later, so this ON cannot read it; streams are joined first, then tables in order
        -- SELECT count(*) AS n FROM a JOIN t ON n = t.id GROUP BY TUMBLINGWINDOW(ss, 10)
        refused: line 1, column 39: `n` is known only once rows are grouped, so it cannot stand in ON
    "#]],
    );
}

#[test]
fn a_window_keeps_its_bounds_and_its_time() {
    let queries = "
        SELECT sum(v) AS s, window_start() AS since, window_end() AS until FROM a JOIN b ON a.k = b.k GROUP BY TUMBLINGWINDOW(ss, 10)
        SELECT count(*) AS n, event_time() AS at FROM a JOIN b ON a.k = b.k GROUP BY TUMBLINGWINDOW(ss, 10) HAVING event_time() > 0
        SELECT event_time() AS at, max(at) AS last FROM a WHERE at > 0 GROUP BY TUMBLINGWINDOW(ss, 10) HAVING min(at) > 0";
    check_each(
        DDL,
        queries,
        TWO_STREAMS,
        expect![[r#"
        -- SELECT sum(v) AS s, window_start() AS since, window_end() AS until FROM a JOIN b ON a.k = b.k GROUP BY TUMBLINGWINDOW(ss, 10)
        {"s":1,"since":0,"until":10000}
        -- SELECT count(*) AS n, event_time() AS at FROM a JOIN b ON a.k = b.k GROUP BY TUMBLINGWINDOW(ss, 10) HAVING event_time() > 0
        {"at":10000,"n":1}
        -- SELECT event_time() AS at, max(at) AS last FROM a WHERE at > 0 GROUP BY TUMBLINGWINDOW(ss, 10) HAVING min(at) > 0
        {"at":10000,"last":2000}
    "#]],
    );
}

#[test]
fn a_call_follows_the_stream_whose_columns_it_reads() {
    let queries = "
        SELECT acc_count(a.v) AS mine, lag(b.w) AS before FROM a LEFT JOIN b ON a.k = b.k GROUP BY TUMBLINGWINDOW(ss, 10)
        SELECT acc_count(v) AS mine, lag(w) AS before FROM a LEFT JOIN b ON a.k = b.k GROUP BY TUMBLINGWINDOW(ss, 10)
        SELECT acc_sum(v + w) AS both FROM a CROSS JOIN b GROUP BY TUMBLINGWINDOW(ss, 10)";
    check_each(
        DDL,
        queries,
        TWO_STREAMS,
        expect![[r#"
        -- SELECT acc_count(a.v) AS mine, lag(b.w) AS before FROM a LEFT JOIN b ON a.k = b.k GROUP BY TUMBLINGWINDOW(ss, 10)
        {"before":10,"mine":1} {"mine":2}
        -- SELECT acc_count(v) AS mine, lag(w) AS before FROM a LEFT JOIN b ON a.k = b.k GROUP BY TUMBLINGWINDOW(ss, 10)
        {"before":10,"mine":1} {"mine":2}
        -- SELECT acc_sum(v + w) AS both FROM a CROSS JOIN b GROUP BY TUMBLINGWINDOW(ss, 10)
        {"both":11} {"both":32} {"both":44} {"both":66}
    "#]],
    );
}

#[test]
fn a_bare_name_may_be_the_column_of_a_joined_table() {
    let queries = "
        SELECT latest(lux) OVER (PARTITION BY room) AS l FROM demo JOIN t ON demo.id = t.id WHERE occupied
        SELECT upper(room) AS r, lag(r) AS before, acc_sum(lux) AS total FROM demo JOIN t ON demo.id = t.id
        SELECT upper(room) AS r, count(*) AS n FROM demo JOIN t ON demo.id = t.id GROUP BY COUNTWINDOW(2) OVER (PARTITION BY r)";
    let script = r#"
        t {"id":1,"room":"a"}
        t {"id":2,"room":"b"}
        t {"id":3,"room":"a"}
        {"id":9,"lux":1000}
        {"id":1,"lux":500}
        {"id":2,"lux":5}
        {"id":3,"occupied":true}"#;
    check_each(
        DDL,
        queries,
        script,
        expect![[r#"
        -- SELECT latest(lux) OVER (PARTITION BY room) AS l FROM demo JOIN t ON demo.id = t.id WHERE occupied
        {"l":500}
        -- SELECT upper(room) AS r, lag(r) AS before, acc_sum(lux) AS total FROM demo JOIN t ON demo.id = t.id
        {"r":"A","total":1500}
        {"before":"A","r":"B","total":1505}
        {"before":"B","r":"A","total":1505}
        -- SELECT upper(room) AS r, count(*) AS n FROM demo JOIN t ON demo.id = t.id GROUP BY COUNTWINDOW(2) OVER (PARTITION BY r)
        {"n":2,"r":"A"}
    "#]],
    );
}

#[test]
fn the_alias_of_unnest_is_an_element_in_every_clause() {
    let queries = "
        SELECT unnest(bays) AS bay FROM demo WHERE bay.load > 50
        SELECT unnest(bays) AS bay, bay.load * 2 AS twice FROM demo ORDER BY twice DESC LIMIT 1
        SELECT unnest(bays) AS bay, name FROM demo JOIN t ON bay.id = t.id
        SELECT unnest(bays) AS bay INVISIBLE, bay.id AS id, lag(bay.load) OVER (PARTITION BY id) AS before, acc_count(bays) AS events FROM demo
        SELECT unnest(bays) AS bay INVISIBLE, avg(bay.load) AS mean FROM demo GROUP BY COUNTWINDOW(2)
        SELECT unnest(collect(n)) AS each FROM demo WHERE each > 1 GROUP BY COUNTWINDOW(2)
        SELECT unnest(bays) AS bay FROM demo ALERT BY bay.id WHEN bay.load > 50
        SELECT unnest(n) AS each FROM demo WHERE each > 1";
    let script = r#"
        t {"id":2,"name":"east"}
        {"n":1,"bays":[{"id":1,"load":12},{"id":2,"load":88}]}
        {"n":2,"bays":[{"id":2,"load":20}]}"#;
    check_each(
        DDL,
        queries,
        script,
        expect![[r#"
        -- SELECT unnest(bays) AS bay FROM demo WHERE bay.load > 50
        {"id":2,"load":88}
        -- SELECT unnest(bays) AS bay, bay.load * 2 AS twice FROM demo ORDER BY twice DESC LIMIT 1
        {"id":2,"load":88,"twice":176}
        {"id":2,"load":20,"twice":40}
        -- SELECT unnest(bays) AS bay, name FROM demo JOIN t ON bay.id = t.id
        {"id":2,"load":88,"name":"east"}
        {"id":2,"load":20,"name":"east"}
        -- SELECT unnest(bays) AS bay INVISIBLE, bay.id AS id, lag(bay.load) OVER (PARTITION BY id) AS before, acc_count(bays) AS events FROM demo
        {"events":1,"id":1} {"events":1,"id":2}
        {"before":88,"events":2,"id":2}
        -- SELECT unnest(bays) AS bay INVISIBLE, avg(bay.load) AS mean FROM demo GROUP BY COUNTWINDOW(2)
        {"mean":40}
        -- SELECT unnest(collect(n)) AS each FROM demo WHERE each > 1 GROUP BY COUNTWINDOW(2)
        {"each":2}
        -- SELECT unnest(bays) AS bay FROM demo ALERT BY bay.id WHEN bay.load > 50
        {"alert":"raised","id":2,"load":88}
        {"alert":"cleared","id":2,"load":20}
        -- SELECT unnest(n) AS each FROM demo WHERE each > 1
        error: unnest(a): `a` must be an array, not a number (1)
        error: unnest(a): `a` must be an array, not a number (2)
    "#]],
    );
}

#[test]
fn what_would_not_be_honoured_is_refused() {
    let queries = r#"
        SELECT * FROM demo RIGHT JOIN t ON demo.id = t.id
        SELECT * FROM demo FULL JOIN t ON demo.id = t.id
        SELECT count(*) FROM demo GROUP BY TUMBLINGWINDOW(ss, 1) OVER (PARTITION BY k)
        SELECT count(*) FROM demo GROUP BY HOPPINGWINDOW(ss, 2, 1) OVER (WHEN k = 1)
        SELECT k, count(*) FROM demo GROUP BY 1, TUMBLINGWINDOW(ss, 1)
        SELECT k, count(*) FROM demo GROUP BY "k", TUMBLINGWINDOW(ss, 1)
        SELECT k FROM demo ALERT BY "k" WHEN v > 1
        SELECT lag(v) OVER (PARTITION BY "k") FROM demo
        SELECT count(*) FROM demo GROUP BY COUNTWINDOW(2) OVER (PARTITION BY 1)
        SELECT "demo".k FROM demo
        SELECT * FROM demo WHERE ('payload')->temp > 1"#;
    check_each(
        DDL,
        queries,
        "",
        expect![[r#"
            -- SELECT * FROM demo RIGHT JOIN t ON demo.id = t.id
            refused: line 1, column 31: RIGHT JOIN cannot keep the unmatched rows of `t`, which is asked for one key at a time; write JOIN or LEFT JOIN, or find the devices that do not report with ALERT … WHEN SILENT
            -- SELECT * FROM demo FULL JOIN t ON demo.id = t.id
            refused: line 1, column 30: FULL JOIN cannot keep the unmatched rows of `t`, which is asked for one key at a time; write JOIN or LEFT JOIN, or find the devices that do not report with ALERT … WHEN SILENT
            -- SELECT count(*) FROM demo GROUP BY TUMBLINGWINDOW(ss, 1) OVER (PARTITION BY k)
            refused: line 1, column 36: a tumbling or hopping window is the same for every key, so it takes no OVER (PARTITION BY …); add the keys to GROUP BY
            -- SELECT count(*) FROM demo GROUP BY HOPPINGWINDOW(ss, 2, 1) OVER (WHEN k = 1)
            refused: line 1, column 36: OVER (WHEN …) picks the triggers of a SLIDINGWINDOW, and this window has none; to choose its rows, write FILTER(WHERE …)
            -- SELECT k, count(*) FROM demo GROUP BY 1, TUMBLINGWINDOW(ss, 1)
            refused: line 1, column 39: GROUP BY 1 would put all rows in one group; write the name of a column or alias, in backticks if it needs quotes
            -- SELECT k, count(*) FROM demo GROUP BY "k", TUMBLINGWINDOW(ss, 1)
            refused: line 1, column 39: GROUP BY "k" would put all rows in one group; write the name of a column or alias, in backticks if it needs quotes
            -- SELECT k FROM demo ALERT BY "k" WHEN v > 1
            refused: line 1, column 29: ALERT BY "k" would put all rows in one group; write the name of a column or alias, in backticks if it needs quotes
            -- SELECT lag(v) OVER (PARTITION BY "k") FROM demo
            refused: line 1, column 34: PARTITION BY "k" would put all rows in one group; write the name of a column or alias, in backticks if it needs quotes
            -- SELECT count(*) FROM demo GROUP BY COUNTWINDOW(2) OVER (PARTITION BY 1)
            refused: line 1, column 70: PARTITION BY 1 would put all rows in one group; write the name of a column or alias, in backticks if it needs quotes
            -- SELECT "demo".k FROM demo
            refused: line 1, column 8: the string "demo" has no members; quotes of either kind make a string, so put the name of a column or stream in backticks
            -- SELECT * FROM demo WHERE ('payload')->temp > 1
            refused: line 1, column 26: the string ("payload") has no members; quotes of either kind make a string, so put the name of a column or stream in backticks
        "#]],
    );
}

#[test]
fn a_function_may_come_from_the_catalog() {
    let queries = "
        SELECT HALVE(v) AS half, abs(v) AS size FROM demo WHERE half < 0
        SELECT sum(halve(v)) AS total FROM demo GROUP BY COUNTWINDOW(2)
        SELECT halve() FROM demo
        SELECT halve(v) OVER (PARTITION BY k) FROM demo";
    check_each(
        DDL,
        queries,
        "{\"v\":-3}\n{\"v\":\"off\"}",
        expect![[r#"
        -- SELECT HALVE(v) AS half, abs(v) AS size FROM demo WHERE half < 0
        {"half":-1.5,"size":3}
        error: halve() takes a number
        -- SELECT sum(halve(v)) AS total FROM demo GROUP BY COUNTWINDOW(2)
        error: halve() takes a number
        {"total":-1.5}
        -- SELECT halve() FROM demo
        error: halve() takes a number
        error: halve() takes a number
        -- SELECT halve(v) OVER (PARTITION BY k) FROM demo
        refused: line 1, column 8: halve() cannot have OVER, which is for analytic functions such as lag and acc_sum
    "#]],
    );
}

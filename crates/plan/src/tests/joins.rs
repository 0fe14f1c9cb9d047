use expect_test::expect;

use super::check_each;
use crate::testing::{check, transcript};

const LOOKUPS: &str = "
    CREATE TABLE assets () WITH (TYPE='memory', KEY='id');
    CREATE TABLE owners () WITH (TYPE='memory', KEY='area')";

const SCANS: &str = "
    CREATE TABLE assets () WITH (TYPE='mqtt', RETAIN_SIZE=9);
    CREATE TABLE owners () WITH (TYPE='memory', RETAIN_SIZE=9)";

const PLANT: &str = r#"
    assets {"id": 1, "site": "a", "top": 70}
    assets {"id": 2, "site": "b", "top": 90}
    assets {"id": 3, "site": "a", "top": null}
    owners {"area": "a", "lead": "Okafor"}
    {"dev": 1, "t": 72, "site": "own"}
    {"dev": 2.0, "t": 64}
    {"dev": "1", "t": 1}
    {"t": 2}
"#;

#[test]
fn lookup_and_scan_tables_join_alike() {
    let queries = "
        SELECT * FROM demo JOIN assets ON dev = assets.id
        SELECT t, a.* EXCEPT(top) FROM demo d LEFT JOIN assets a ON a.id = d.dev AND t > top
        SELECT t FROM demo LEFT JOIN assets a ON dev = a.id WHERE a.id IS NULL
        SELECT t, o.lead FROM demo JOIN assets a ON dev = a.id LEFT JOIN owners o ON a.site = o.area
        SELECT t, concat(lead, '!') AS who FROM demo JOIN owners ON owners.area = 'a' JOIN owners o ON who = concat(o.lead, '!') AND o.area = 'a'
        SELECT t, lead FROM demo CROSS JOIN owners WHERE t > 60
        SELECT t, a.id FROM demo JOIN assets a ON a.id = dev + 1
        SELECT t, a.id FROM demo LEFT JOIN assets a ON a.id = dev AND a.site > t
        SELECT lag(a.site) AS before, meta(demo.topic) AS via FROM demo JOIN assets a ON dev = a.id
        SELECT a.id FROM demo JOIN assets a ON t < a.top WHERE t > 60 ORDER BY a.id";
    check_each(
        LOOKUPS,
        queries,
        PLANT,
        expect![[r#"
            -- SELECT * FROM demo JOIN assets ON dev = assets.id
            {"dev":1,"id":1,"site":"own","t":72,"top":70}
            {"dev":2,"id":2,"site":"b","t":64,"top":90}
            -- SELECT t, a.* EXCEPT(top) FROM demo d LEFT JOIN assets a ON a.id = d.dev AND t > top
            {"id":1,"site":"a","t":72}
            {"t":64}
            {"t":1}
            {"t":2}
            -- SELECT t FROM demo LEFT JOIN assets a ON dev = a.id WHERE a.id IS NULL
            {"t":1}
            {"t":2}
            -- SELECT t, o.lead FROM demo JOIN assets a ON dev = a.id LEFT JOIN owners o ON a.site = o.area
            {"lead":"Okafor","t":72}
            {"t":64}
            -- SELECT t, concat(lead, '!') AS who FROM demo JOIN owners ON owners.area = 'a' JOIN owners o ON who = concat(o.lead, '!') AND o.area = 'a'
            {"t":72,"who":"Okafor!"}
            {"t":64,"who":"Okafor!"}
            {"t":1,"who":"Okafor!"}
            {"t":2,"who":"Okafor!"}
            -- SELECT t, lead FROM demo CROSS JOIN owners WHERE t > 60
            {"lead":"Okafor","t":72}
            {"lead":"Okafor","t":64}
            -- SELECT t, a.id FROM demo JOIN assets a ON a.id = dev + 1
            {"id":2,"t":72}
            {"id":3,"t":64}
            error: cannot compute a string ("1") + a number (1): it takes two numbers; cast() converts other values
            -- SELECT t, a.id FROM demo LEFT JOIN assets a ON a.id = dev AND a.site > t
            error: cannot compare a string ("a") with a number (72): cast() one of them to the other's type
            error: cannot compare a string ("b") with a number (64): cast() one of them to the other's type
            {"t":1}
            {"t":2}
            -- SELECT lag(a.site) AS before, meta(demo.topic) AS via FROM demo JOIN assets a ON dev = a.id
            {"via":"demo"}
            {"before":"a","via":"demo"}
            -- SELECT a.id FROM demo JOIN assets a ON t < a.top WHERE t > 60 ORDER BY a.id
            warning: the join with `assets` has no equality, so it tries every pair of rows; add a term such as `id = a.id`
            {"id":2}
            {"id":1} {"id":2}
        "#]],
    );
    for sql in queries.lines().skip(1) {
        assert_eq!(transcript(SCANS, sql, PLANT), transcript(LOOKUPS, sql, PLANT), "{sql}");
    }
}

#[test]
fn the_matches_of_a_row_are_one_result_to_sort_number_and_limit() {
    let queries = "
        SELECT id, top FROM demo CROSS JOIN assets WHERE t > 70 ORDER BY top
        SELECT id, top FROM demo CROSS JOIN assets WHERE t > 70 ORDER BY top DESC
        SELECT id FROM demo CROSS JOIN assets WHERE t > 60 ORDER BY assets.site DESC, -id LIMIT 2
        SELECT id FROM demo CROSS JOIN assets WHERE t > 70 ORDER BY 1 / (id - 2)
        SELECT id, row_number() OVER (PARTITION BY assets.site ORDER BY id DESC) AS n FROM demo CROSS JOIN assets WHERE t > 70";
    check_each(
        SCANS,
        queries,
        PLANT,
        expect![[r#"
        -- SELECT id, top FROM demo CROSS JOIN assets WHERE t > 70 ORDER BY top
        {"id":1,"top":70} {"id":2,"top":90} {"id":3,"top":null}
        -- SELECT id, top FROM demo CROSS JOIN assets WHERE t > 70 ORDER BY top DESC
        {"id":2,"top":90} {"id":1,"top":70} {"id":3,"top":null}
        -- SELECT id FROM demo CROSS JOIN assets WHERE t > 60 ORDER BY assets.site DESC, -id LIMIT 2
        {"id":2} {"id":3}
        {"id":2} {"id":3}
        -- SELECT id FROM demo CROSS JOIN assets WHERE t > 70 ORDER BY 1 / (id - 2)
        error: cannot compute a number (1) / a number (0): division by zero
        {"id":1} {"id":3}
        -- SELECT id, row_number() OVER (PARTITION BY assets.site ORDER BY id DESC) AS n FROM demo CROSS JOIN assets WHERE t > 70
        {"id":1,"n":2} {"id":2,"n":1} {"id":3,"n":1}
    "#]],
    );
}

#[test]
fn a_later_write_replaces_its_key_only() {
    let script = r#"
        {"k": "p"}
        assets {"id": "p", "v": 10}
        assets {"id": "q", "v": 20}
        assets {"id": "p", "v": 11}
        {"k": "p"}
        {"k": "q"}"#;
    check(
        LOOKUPS,
        "SELECT k, v FROM demo LEFT JOIN assets ON k = id",
        script,
        expect![[r#"
        {"k":"p"}
        {"k":"p","v":11}
        {"k":"q","v":20}
    "#]],
    );
}

#[test]
fn a_declared_key_converts_the_probe() {
    let ddl = "CREATE TABLE t (site STRING, n BIGINT, name STRING) WITH (TYPE='memory', KEY='site, n')";
    let script = r#"
        t {"site": "7", "n": 2, "name": "pump"}
        t {"site": 8, "n": 3, "name": "untyped"}
        {"s": 7, "m": "2"}
        {"s": 8, "m": 3}
        {"s": "7", "m": 2.5}"#;
    check(
        ddl,
        "SELECT m, name FROM demo LEFT JOIN t ON t.n = m AND s = t.site",
        script,
        expect![[r#"
            {"m":"2","name":"pump"}
            {"m":3,"name":"untyped"}
            {"m":2.5}
        "#]],
    );
}

#[test]
fn a_scan_table_keeps_its_latest_rows() {
    let queries = "
        SELECT k, t.v FROM demo LEFT JOIN t ON k = t.id
        SELECT k, t.v FROM demo FULL JOIN t ON k = t.id
        SELECT k, t.v FROM t LEFT JOIN demo ON demo.k = t.id";
    let script = r#"
        {"k": 1}
        t {"id": 1, "v": "a"}
        t {"id": 1, "v": "b"}
        {"k": 1}
        t {"id": null, "v": "c"}
        {"k": 1}
        t {"id": 2, "v": "d"}
        {"k": 1}"#;
    check_each(
        "CREATE TABLE t () WITH (TYPE='mqtt', RETAIN_SIZE='2')",
        queries,
        script,
        expect![[r#"
        -- SELECT k, t.v FROM demo LEFT JOIN t ON k = t.id
        {"k":1}
        {"k":1,"v":"a"} {"k":1,"v":"b"}
        {"k":1,"v":"b"}
        {"k":1}
        -- SELECT k, t.v FROM demo FULL JOIN t ON k = t.id
        {"k":1}
        {"k":1,"v":"a"} {"k":1,"v":"b"}
        {"k":1,"v":"b"} {"v":"c"}
        {"k":1} {"v":"c"} {"v":"d"}
        -- SELECT k, t.v FROM t LEFT JOIN demo ON demo.k = t.id
        {"k":1,"v":"a"} {"k":1,"v":"b"}
        {"k":1,"v":"b"} {"v":"c"}
        {"v":"c"} {"v":"d"}
    "#]],
    );
}

#[test]
fn a_join_that_multiplies_past_the_limit_halts() {
    let sql = "SELECT * FROM demo CROSS JOIN assets a CROSS JOIN assets b CROSS JOIN assets c";
    check(
        LOOKUPS,
        sql,
        &format!("option limits.state_bytes 2000\n{PLANT}"),
        expect![[r#"
        halted at limits.state_bytes
    "#]],
    );
}

#[test]
fn a_count_window_counts_the_rows_that_a_join_drops() {
    let queries = "
        SELECT a.site, count(*) AS n FROM demo JOIN assets a ON dev = a.id GROUP BY a.site, COUNTWINDOW(4)
        SELECT t, lead FROM demo JOIN assets a ON dev = a.id JOIN owners o ON o.area = a.site GROUP BY COUNTWINDOW(2)
        SELECT t, a.id FROM demo RIGHT JOIN assets a ON dev = a.id GROUP BY COUNTWINDOW(4)";
    check_each(
        LOOKUPS,
        queries,
        PLANT,
        expect![[r#"
            -- SELECT a.site, count(*) AS n FROM demo JOIN assets a ON dev = a.id GROUP BY a.site, COUNTWINDOW(4)
            {"n":1,"site":"a"} {"n":1,"site":"b"}
            -- SELECT t, lead FROM demo JOIN assets a ON dev = a.id JOIN owners o ON o.area = a.site GROUP BY COUNTWINDOW(2)
            {"lead":"Okafor","t":72}
            -- SELECT t, a.id FROM demo RIGHT JOIN assets a ON dev = a.id GROUP BY COUNTWINDOW(4)
            refused: line 1, column 37: RIGHT JOIN cannot keep the unmatched rows of `assets`, which is asked for one key at a time; write JOIN or LEFT JOIN, or find the devices that do not report with ALERT … WHEN SILENT
        "#]],
    );
    check_each(
        SCANS,
        queries,
        PLANT,
        expect![[r#"
            -- SELECT a.site, count(*) AS n FROM demo JOIN assets a ON dev = a.id GROUP BY a.site, COUNTWINDOW(4)
            {"n":1,"site":"a"} {"n":1,"site":"b"}
            -- SELECT t, lead FROM demo JOIN assets a ON dev = a.id JOIN owners o ON o.area = a.site GROUP BY COUNTWINDOW(2)
            {"lead":"Okafor","t":72}
            -- SELECT t, a.id FROM demo RIGHT JOIN assets a ON dev = a.id GROUP BY COUNTWINDOW(4)
            {"id":1,"t":72} {"id":2,"t":64} {"id":3}
        "#]],
    );
}

#[test]
fn streams_are_joined_before_tables_wherever_they_are_written() {
    let ddl = format!("{LOOKUPS}; CREATE STREAM doors (k BIGINT, open BOOLEAN) WITH ()");
    let sql =
        "SELECT t, open, site, meta(d.topic) AS via FROM demo JOIN assets a ON dev = a.id JOIN doors d ON d.k = dev
               GROUP BY TUMBLINGWINDOW(ss, 1)";
    let script = r#"
        assets {"id": 4, "site": "a"}
        {"dev": 4, "t": 1}
        doors {"k": 4, "open": 1}
        at 1000"#;
    check(
        &ddl,
        sql,
        script,
        expect![[r#"
            {"open":true,"site":"a","t":1,"via":"doors"}
        "#]],
    );
}

//! Mutable streams, as SQL and rules use them. What does not depend on the storage runs on both.

use std::time::Duration;

use brooklet_core::settings::Limits;
use expect_test::{Expect, expect};
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, memory, mqtt, pass, settle};

pub const DEMO: &str = r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#;

/// Runs a script, a step to a line, and gives each step's reply and what came out on the topic `out`.
/// A step is SQL, a REST call, `rule ID [into TOPIC] SELECT …`, `in ROW`, `wait SECONDS` or `restart`.
pub async fn transcript(gateway: &mut Gateway, script: &str) -> String {
    let mut lines = Vec::new();
    for step in script.lines().map(str::trim).filter(|step| !step.is_empty()) {
        let (word, rest) = step.split_once(' ').unwrap_or((step, ""));
        let mut call = None;
        match word {
            "in" => gateway.publish("in", [serde_json::from_str(rest).unwrap()]).await,
            "wait" => pass(Duration::from_secs(rest.parse().unwrap())).await,
            "restart" => gateway.restart().await,
            "rule" => {
                let (head, sql) = rest.split_at(rest.find("SELECT").unwrap());
                let head: Vec<_> = head.split_whitespace().collect();
                let action = head.get(2).map_or_else(|| mqtt("out"), |topic| memory(topic));
                call = Some(("POST /rules", json!({"id": head[0], "sql": sql, "actions": [action]})));
            }
            _ if rest.starts_with('/') => call = Some((step, Json::Null)),
            _ => call = Some(("POST /sql", json!({"sql": step}))),
        }
        if let Some((call, body)) = call {
            let answer = gateway.http(call, body).await;
            let reply = answer.json();
            match reply["message"].as_str() {
                Some(message) if answer.status >= 400 => lines.push(format!("! {}", message.lines().next().unwrap())),
                Some(message) if !message.ends_with("is created.") => lines.push(message.replace(&"-".repeat(80), "-")),
                None if word != "rule" => lines.push(reply.get("rows").unwrap_or(&reply).to_string()),
                _ => {}
            }
        }
        settle().await;
        lines.extend(gateway.take("out").iter().map(|row| format!("out {row}")));
    }
    lines.join("\n") + "\n"
}

/// `STORAGE` stands for the setting, and the stream `demo` reads the topic `in`.
async fn check_with(limits: Limits, script: &str, expected: Expect) {
    let mut transcripts = Vec::new();
    for storage in ["memory", "disk"] {
        let script = format!("{DEMO}\n{}", script.replace("STORAGE", &format!("storage = '{storage}'")));
        transcripts.push(transcript(&mut Gateway::with_limits(limits).await, &script).await);
    }
    expected.assert_eq(&transcripts[0]);
    assert_eq!(transcripts[0], transcripts[1]);
}

pub async fn check(script: &str, expected: Expect) {
    check_with(Limits::default(), script, expected).await;
}

#[tokio::test(start_paused = true)]
async fn statements_change_all_their_rows_or_none() {
    let script = "
        CREATE MUTABLE STREAM IF NOT EXISTS p (site string, id uint8, n int16 DEFAULT -7, at datetime64(3) DEFAULT now64(3), INDEX by_n (n)) PRIMARY KEY (site, id) SETTINGS STORAGE
        CREATE MUTABLE STREAM IF NOT EXISTS p (id int) PRIMARY KEY id
        INSERT INTO p(site, id) VALUES ('a', 1), ('a', '2'), ('b', 1)
        INSERT INTO p(site, id, n) VALUES ('a', 1, 30000), ('c', NULL, 0)
        INSERT INTO p(site, id) VALUES ('c', 256)
        UPDATE p SET n = n + 20000 * id WHERE site = 'a'
        UPDATE p SET id = 9 WHERE site = 'b'
        UPDATE p SET n = 1 WHERE site = 'a' AND id = 2
        DELETE FROM p WHERE n = -7 AND site > 'a'
        restart
        SELECT * FROM table(p) ORDER BY id
        GET /tables
        DROP STREAM p
        CREATE MUTABLE STREAM p (site string, id uint8, n int16, at datetime64(3), INDEX by_n (n)) PRIMARY KEY (site, id) SETTINGS STORAGE
        SELECT count(*) FROM p
        DELETE /tables/p
    ";
    check(
        script,
        expect![[r#"
            Stream p already exists.
            {"changed":3}
            ! the key column `id` of `p` is null or missing; give every row a value for it
            ! line 1, column 38: column `id`: a number (256) does not fit uint8, which holds the whole numbers from 0 to 255
            ! column `n`: a number (39993) does not fit int16, which holds the whole numbers from -32768 to 32767
            ! `id` is in the primary key, which cannot change; delete the row and insert another
            {"changed":1}
            {"changed":1}
            [{"at":"2030-01-01T00:00:00.003Z","id":1,"n":-7,"site":"a"},{"at":"2030-01-01T00:00:00.003Z","id":2,"n":1,"site":"a"}]
            ["p"]
            Stream p is dropped.
            [{"count":0}]
            {"$text":"Table p is dropped."}
        "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn types_are_checked_and_take_one_form() {
    let script = "
        CREATE MUTABLE STREAM t (id uint64, d decimal(30, 2), u uuid, e enum8('on' = 1, 'off' = -1), f fixed_string(2), ip nullable(ipv6), j json, m map(string, int8), a array(float32), day date) PRIMARY KEY id SETTINGS STORAGE
        INSERT INTO t (id, d, u, e, f, ip, j, m, day) VALUES (18446744073709551615, '12345678901234567890.10', '67E55044-10B1-426F-9247-BB680E5FE0C8', -1, 'ab', '0:0::1', 7, object_construct('k', 1), '2024-02-29')
        INSERT INTO t (id, d) VALUES (1, 0.1 + 0.2)
        SELECT * FROM t WHERE id = 18446744073709551615
        SELECT d FROM t WHERE id = 1.0
        INSERT INTO t (id) VALUES (-1)
        INSERT INTO t (id) VALUES (1.5)
        INSERT INTO t (id, d) VALUES (1, '0.125')
        INSERT INTO t (id, e) VALUES (1, 'of')
        INSERT INTO t (id, f) VALUES (1, 'abc')
        INSERT INTO t (id, m) VALUES (1, object_construct('k', 128))
    ";
    check(script, expect![[r#"
        {"changed":1}
        {"changed":1}
        [{"a":null,"d":"12345678901234567890.1","day":"2024-02-29T00:00:00Z","e":"off","f":"ab","id":18446744073709551615,"ip":"::1","j":7,"m":{"k":1},"u":"67e55044-10b1-426f-9247-bb680e5fe0c8"}]
        [{"d":0.3}]
        ! line 1, column 28: column `id`: a number (-1) does not fit uint64, which holds the whole numbers from 0 to 18446744073709551615
        ! line 1, column 28: column `id`: a number (1.5) does not fit uint64, which holds the whole numbers from 0 to 18446744073709551615
        ! line 1, column 34: column `d`: a string ("0.125") does not fit decimal(30, 2)
        ! line 1, column 34: column `e`: a string ("of") does not fit enum('on' = 1, 'off' = -1)
        ! line 1, column 34: column `f`: a string ("abc") does not fit fixed_string(2)
        ! line 1, column 34: column `m`: a number (128) does not fit int8, which holds the whole numbers from -128 to 127
    "#]]).await;
}

#[tokio::test(start_paused = true)]
async fn joins_go_by_key_prefix_or_index_and_table_is_a_snapshot() {
    let script = r#"
        CREATE MUTABLE STREAM p (site string, id int32, maker string, INDEX by_maker (maker)) PRIMARY KEY (site, id) SETTINGS STORAGE
        INSERT INTO p VALUES ('a', 1, 'acme'), ('a', 2, 'zeta'), ('b', 1, 'acme')
        rule key SELECT p.maker AS by_key FROM demo JOIN p ON demo.id = p.id AND demo.site = p.site
        rule prefix SELECT p.id AS by_prefix FROM demo JOIN table(p) ON at = p.site SETTINGS join_algorithm = 'direct';
        rule index SELECT p.site AS by_index FROM demo JOIN p ON brand = p.maker
        rule frozen SELECT q.maker AS frozen FROM demo JOIN table(p) AS q ON old = q.id
        UPDATE p SET maker = 'nova' WHERE id = 2
        in {"site": "a", "id": "2"}
        in {"at": "a"}
        in {"brand": "acme"}
        in {"brand": "zeta"}
        in {"old": 2}
        DROP TABLE p
    "#;
    check(
        script,
        expect![[r#"
            {"changed":3}
            {"changed":1}
            out {"by_key":"nova"}
            out {"by_prefix":1}
            out {"by_prefix":2}
            out {"by_index":"a"}
            out {"by_index":"b"}
            out {"frozen":"zeta"}
            ! `p` is used by running rules (frozen, index, key, prefix); stop them first
        "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn rules_write_rows_and_read_the_changes() {
    let script = r#"
        CREATE MUTABLE STREAM latest (id string, v uint32, t float) PRIMARY KEY id SETTINGS version_column = 'v', STORAGE
        CREATE MUTABLE STREAM copy (id string, t float) PRIMARY KEY id SETTINGS STORAGE
        rule write into latest SELECT * FROM demo
        rule mirror into copy SELECT id, t FROM latest
        rule watch SELECT * FROM latest
        in {"id": 7, "v": 2, "t": 20.5, "extra": true}
        in {"id": 7, "v": 1, "t": 0}
        in {"id": 7, "v": -1}
        in {"id": 7, "v": 1, "_tp_delta": -1}
        INSERT INTO latest VALUES ('7', 1, 0), ('8', 1, 3)
        UPDATE latest SET t = t + 1 WHERE id = '7'
        DELETE FROM latest WHERE id = '8'
        SELECT * FROM copy
        in {"id": 7, "_tp_delta": -1}
        SELECT * FROM copy
        rule circle into latest SELECT * FROM copy
    "#;
    check(script, expect![[r#"
        out {"_tp_delta":1,"id":"7","t":20.5,"v":2}
        {"changed":1}
        out {"_tp_delta":1,"id":"8","t":3,"v":1}
        {"changed":1}
        out {"_tp_delta":1,"id":"7","t":21.5,"v":2}
        {"changed":1}
        out {"_tp_delta":-1,"id":"8","t":3,"v":1}
        [{"id":"7","t":21.5}]
        out {"_tp_delta":-1,"id":"7","t":21.5,"v":2}
        []
        ! the rule closes a cycle of memory topics (circle -> mirror -> circle), round which rows would go for ever; write to another topic
    "#]]).await;
}

#[tokio::test(start_paused = true)]
async fn an_aggregate_of_deletes_is_no_delete() {
    let script = "
        CREATE MUTABLE STREAM p (id int) PRIMARY KEY id SETTINGS STORAGE
        CREATE MUTABLE STREAM growth (id int, net int) PRIMARY KEY id
        INSERT INTO p VALUES (1), (2)
        rule count into growth SELECT 0 AS id, sum(_tp_delta) AS net FROM p GROUP BY COUNTWINDOW(2)
        DELETE FROM p
        SELECT net FROM growth
    ";
    check(
        script,
        expect![[r#"
        {"changed":2}
        {"changed":2}
        [{"net":-2}]
    "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn rows_expire_by_the_clock_across_a_restart() {
    let script = r#"
        CREATE MUTABLE STREAM seen (id int64, v int64) PRIMARY KEY id SETTINGS ttl_seconds=60, version_column='v', late_insert_overrides=false, STORAGE
        CREATE MUTABLE STREAM dated (id int64, at datetime) PRIMARY KEY id SETTINGS ttl_seconds=60, ttl_column='at', STORAGE
        INSERT INTO seen VALUES (1, 5), (2, 5); INSERT INTO dated VALUES (1, '2029-12-31 23:59:00'), (2, '2030-01-01 01:00:00')
        rule join SELECT * FROM demo JOIN seen ON demo.id = seen.id
        wait 40
        INSERT INTO seen VALUES (1, 5), (2, 6)
        restart
        in {"id": 1}
        wait 20
        in {"id": 1}
        in {"id": 2}
        INSERT INTO seen VALUES (1, 0)
        CREATE OR REPLACE MUTABLE STREAM seen (id int64, v int64) PRIMARY KEY id SETTINGS ttl_seconds=10, STORAGE
        SELECT * FROM seen
        SELECT id FROM dated
    "#;
    check(
        script,
        expect![[r#"
            {"changed":2,"earlier":[{"changed":2}]}
            {"changed":1}
            out {"id":1,"v":5}
            out {"id":2,"v":6}
            {"changed":1}
            [{"id":1,"v":0}]
            [{"id":2}]
        "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn expired_rows_give_their_room_back() {
    let mut gateway = Gateway::with_limits(Limits { table_bytes: 500, ..Limits::default() }).await;
    let script = "
        CREATE MUTABLE STREAM seen (id int64) PRIMARY KEY id SETTINGS ttl_seconds = 60
        INSERT INTO seen VALUES (1), (2)
        INSERT INTO seen VALUES (3), (4)
        wait 61
        INSERT INTO seen VALUES (3), (4)
    ";
    expect![[r#"
        {"changed":2}
        ! the table is full at 500 bytes; delete rows, or raise `limits.table_bytes`
        {"changed":2}
    "#]]
    .assert_eq(&transcript(&mut gateway, script).await);
}

#[tokio::test(start_paused = true)]
async fn a_query_holds_only_what_its_answer_needs() {
    let values: Vec<_> = (0..10_000).map(|id| format!("({id},{})", id % 3)).collect();
    let script = format!(
        "
        CREATE MUTABLE STREAM big (id int64, class int8) PRIMARY KEY id SETTINGS STORAGE
        INSERT INTO big VALUES {}
        SELECT count(*), max(id) FROM big WHERE id > 0
        SELECT class, count(*) FROM big GROUP BY class HAVING class > 0 ORDER BY class DESC
        SELECT id FROM big WHERE id % 4000 = 0 LIMIT 2
        SELECT id FROM big ORDER BY class DESC, id DESC LIMIT 2
        SELECT count(*) FROM big JOIN big AS other ON big.id + 9000 = other.id
        SELECT id FROM big ORDER BY class
        SELECT id, count(*) FROM big GROUP BY id
        SELECT id FROM big
        rule frozen SELECT * FROM demo JOIN table(big) ON demo.id = big.id
        GET /rules/frozen/status
        rule watch into changes SELECT * FROM big
        DELETE FROM big
        ",
        values.join(",")
    );
    check_with(Limits { state_bytes: 400_000, query_rows: 5000, ..Limits::default() }, &script, expect![[r#"
        {"changed":10000}
        [{"count":9999,"max":9999}]
        [{"class":2,"count":3333},{"class":1,"count":3333}]
        [{"id":0},{"id":4000}]
        [{"id":9998},{"id":9995}]
        [{"count":1000}]
        ! the query needs more memory than limits.state_bytes (400000); narrow it with WHERE, sort with a LIMIT, or raise the limit
        ! the query needs more memory than limits.state_bytes (400000); narrow it with WHERE, sort with a LIMIT, or raise the limit
        ! the answer has more rows than limits.query_rows (5000); add WHERE or LIMIT
        line 1, column 31: table() takes a snapshot, and this one would be larger than `limits.state_bytes`; add SETTINGS join_algorithm = 'direct' to read the table itself
        SELECT * FROM demo JOIN table(big) ON demo.id = big.id
                                      ^
        ! rules read the changes of `big`, and these would take more than 400000 bytes; change fewer rows at a time, or raise `limits.state_bytes`
    "#]]).await;
}

#[tokio::test(start_paused = true)]
async fn a_stream_without_with_is_a_memory_topic() {
    let script = "
        CREATE STREAM orders (`id` string COMMENT 'ours', quantity uint32 DEFAULT 1) SETTINGS shards = 3;
        rule relay SELECT * FROM orders
        INSERT INTO orders(id) VALUES ('o1')
        INSERT INTO orders(id, quantity) VALUES ('o2', -1)
        rule stored SELECT * FROM table(orders)
    ";
    check(script, expect![[r#"
        Stream orders is created.
        Warning: `shards` has no effect: it only tunes Timeplus
        {"changed":1}
        out {"id":"o1","quantity":1}
        ! line 1, column 48: column `quantity`: a number (-1) does not fit uint32, which holds the whole numbers from 0 to 4294967295
        ! line 1, column 21: table(orders) reads history, which only a query can start from; put it after FROM in a query; a rule takes the option warmUp, or joins a mutable stream
    "#]]).await;
}

#[tokio::test(start_paused = true)]
async fn what_is_not_implemented_is_warned_of_or_refused_by_name() {
    let script = "
        CREATE MUTABLE STREAM p (id int, name string, index decimal(9, 2), INDEX i (name) STORING (id), FAMILY f (name)) PRIMARY KEY id SETTINGS storage = 'disk', logstore_codec = 'lz4', ttl_seconds = -1
        DESCRIBE STREAM p
        GET /tables/p
        CREATE OR REPLACE MUTABLE STREAM p (id int) PRIMARY KEY id
        rule scan SELECT * FROM demo JOIN p ON demo.n = p.index
        rule cross SELECT * FROM demo CROSS JOIN p
        rule odd SELECT * FROM demo JOIN p ON demo.id = p.id SETTINGS join_algorithm = 'drect'
        rule past SELECT * FROM p SETTINGS seek_to = 'earliest'
        ALTER STREAM p ADD INDEX j (index)
        CREATE STREAM q (id int) PRIMARY KEY id
        CREATE STREAM q (id int) SETTINGS mode = 'versioned_kv'
        CREATE MUTABLE STREAM q (id int)
        CREATE MUTABLE STREAM q (id int) PRIMARY KEY idd
        CREATE MUTABLE STREAM q (id json) PRIMARY KEY id
        CREATE MUTABLE STREAM q (id uint46) PRIMARY KEY id
        CREATE MUTABLE STREAM q (id uint8 DEFAULT 256) PRIMARY KEY id
        CREATE MUTABLE STREAM q (id uint64 AUTO_INCREMENT) PRIMARY KEY id
        CREATE MUTABLE STREAM q (id int, n int DEFAULT id + 1) PRIMARY KEY id
        CREATE MUTABLE STREAM q (id int) PRIMARY KEY id SETTINGS coalesced = true
        CREATE MUTABLE STREAM q (id int) PRIMARY KEY id SETTINGS ttl_second = 5
        CREATE MUTABLE STREAM q (id int) PRIMARY KEY id SETTINGS ttl_column = 'id'
        CREATE MUTABLE STREAM q (id int) PRIMARY KEY id SETTINGS storage = 'tape'
    ";
    check(script, expect![[r#"
        Stream p is created.
        Warning: `STORING` has no effect: it only tunes Timeplus
        Warning: `FAMILY` has no effect: it only tunes Timeplus
        Warning: `logstore_codec` has no effect: it only tunes Timeplus
        Fields
        -
        id	int32
        name	string
        index	decimal(9, 2)

        KEY: id
        INDEXES: (name)
        STORAGE: disk

        {"Name":"p","Options":{"indexes":"(name)","key":"id","storage":"disk"},"Statement":null,"StreamFields":[{"FieldType":"int32","Name":"id"},{"FieldType":"string","Name":"name"},{"FieldType":"decimal(9, 2)","Name":"index"}],"StreamType":1}
        ! `p` is a mutable stream, which cannot change its columns' types, key, indexes or storage, or gain or lose a TTL; drop it first, or fill another and switch a link to that
        ! line 1, column 25: cannot look up `p` by `index`: it is on disk, and neither its key nor an index starts there; join on `id`, or declare it with `INDEX by_index (index)`
        ! line 1, column 31: `p` is on disk, so a join with it needs an equality; join on `id`
        ! line 1, column 54: `join_algorithm` cannot be "drect"; it takes one of direct, default, auto, hash, parallel_hash
        ! line 1, column 26: the setting `seek_to` is not supported; a rule starts with the rows that arrive from now on
        ! line 1, column 16: ALTER takes ADD COLUMN and DROP COLUMN; for any other change, replace the definition
        ! line 1, column 26: PRIMARY KEY needs CREATE MUTABLE STREAM
        ! line 1, column 35: the setting `mode` is not supported; use CREATE MUTABLE STREAM for rows that have keys
        ! line 1, column 33: expected `PRIMARY`, found the end of the text
        ! line 1, column 46: `idd` is not a declared column; did you mean `id`?
        ! line 1, column 47: the column `id` holds arrays or objects, which cannot be in a key or an index
        ! line 1, column 29: unknown type `uint46`: the types are bigint, float, string, boolean, datetime, bytea, array and struct; did you mean `uint16`?
        ! line 1, column 23: the DEFAULT of `id`: a number (256) does not fit uint8, which holds the whole numbers from 0 to 255
        ! line 1, column 36: AUTO_INCREMENT on a column is not supported; compute the value in the rule or INSERT that writes the row
        ! line 1, column 48: DEFAULT takes a literal, or now() for a datetime
        ! line 1, column 58: the setting `coalesced` is not supported; a write replaces the whole row, so use UPDATE to change some columns
        ! line 1, column 58: this statement has no setting `ttl_second`; did you mean `ttl_seconds`?
        ! line 1, column 58: `ttl_column` cannot be "id"; it takes a column of times or epoch milliseconds, and needs ttl_seconds
        ! line 1, column 58: `storage` cannot be "tape"; it takes one of memory, disk
    "#]]).await;
}

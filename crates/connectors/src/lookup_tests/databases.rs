use sqlx::{AssertSqlSafe, Connection, SqliteConnection};

use super::*;

/// Has quotes, backslashes and a placeholder of each kind, and is 5 KB long.
fn awkward() -> String {
    "'; \"x\" \\ \\' ? $1 é -- ".repeat(230)
}

fn hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

/// What every database holds. `text` is SQL for [`awkward`], and `folding` a type that ignores case.
fn common_tables(text: &str, folding: &str) -> String {
    let parts: Vec<_> = (0..1000).map(|id| format!("({id}, 'part {id}')")).collect();
    format!(
        "CREATE TABLE parts (id INTEGER PRIMARY KEY, name VARCHAR(20)); INSERT INTO parts VALUES {};
         CREATE TABLE codes (id {folding}, name TEXT); INSERT INTO codes VALUES ('p1', 'valve'), ('7', 'pump');
         CREATE TABLE notes (id TEXT, name TEXT); INSERT INTO notes VALUES ({text}, {text});
         CREATE TABLE \"odd \"\"table\" (\"the site\" VARCHAR(9), \"order\" INTEGER, name TEXT);
         INSERT INTO \"odd \"\"table\" VALUES ('a', 1, 'a1'), ('a', 2, 'a2'), ('b', 2, 'b2');",
        parts.join(", ")
    )
}

async fn check_common_tables(kind: &'static str, address: Json, url: &str) {
    let names = |more, id| Subject::names(kind, with(address.clone(), more), id);
    let table = |name, key| Subject::table("sql", name, json!({"dburl": url}), key);

    // A probe that the column cannot hold is a miss, whatever type was declared.
    let probes = json!([7, "8", 9.0, 0.5, "pump", "0 pumps", 1e30, u64::MAX, 5_000_000_000_u64, "a\0b", {"a": 1}]);
    let expected = json!(["part 7", "part 8", "part 9", null, null, null, null, null, null, null, null]);
    names(json!({"TABLE": "parts"}), DataType::BigInt).check_names(probes.clone(), expected.clone()).await;
    table("parts", &["id"]).check_names(probes, expected).await;
    let as_text = names(json!({"TABLE": "parts"}), DataType::String);
    as_text.check_names(json!(["7", "07", "pump"]), json!(["part 7", null, null])).await;

    // A dictionary matches exactly, and a lookup table as its database does, as in eKuiper.
    let probes = json!(["P1", "p1", "p2", 7, "p1\0"]);
    let exact = names(json!({"TABLE": "codes"}), DataType::String);
    exact.check_names(probes, json!([null, "valve", null, "pump", null])).await;
    table("codes", &["id"]).check_names(json!(["P1", "p1", "p2", 7]), json!(["valve", "valve", null, "pump"])).await;

    let notes = names(json!({"TABLE": "notes"}), DataType::String);
    notes.check_names(json!([awkward(), "' OR '1'='1"]), json!([awkward(), null])).await;

    let fields = [("the site", DataType::String), ("order", DataType::BigInt), ("name", DataType::String)];
    let props = with(address.clone(), json!({"TABLE": "odd \"table"}));
    let composite = Subject::dictionary(kind, props, &fields, &["the site", "order"]);
    composite.check_names(json!(["a", 2, "b", 1, "b", 2]), json!(["a2", null, "b2"])).await;

    let query = json!({"QUERY": "SELECT id * 2 AS id, name FROM parts WHERE id < 5 -- the first few\n;"});
    names(query, DataType::BigInt).check_names(json!([8, 10]), json!(["part 4", null])).await;
    let narrowed = names(json!({"TABLE": "parts", "WHERE": "id > 5"}), DataType::BigInt);
    narrowed.check_names(json!([5, 6]), json!([null, "part 6"])).await;
    let many: Json = (0..1500).map(|id| (id < 1000).then(|| format!("part {id}"))).collect();
    table("parts", &["id"]).check_names((0..1500).collect(), many.clone()).await;

    let template = |sql: &str, key| {
        Subject::table("sql", "", json!({"url": url, "templateSqlQueryCfg": {"templateSql": sql}}), key)
    };
    let by_id = template("SELECT * FROM parts WHERE id = {{.id}};", &["id"]);
    by_id.check_names((0..1500).collect(), many).await;
    by_id.check_names(json!(["0 OR 1=1", 3]), json!([null, "part 3"])).await;
    let by_text = template("SELECT id FROM parts WHERE name LIKE 'part {{.n}}_' AND id < 422", &["n"]);
    by_text.check(Some("id"), json!([42, "' OR ''='"]), json!([[420, 421], null])).await;

    names(json!({"TABLE": "nowhere"}), DataType::BigInt).check_outage("nowhere").await;
    let fields = [("id", DataType::BigInt), ("nmae", DataType::String)];
    let mistyped = Subject::dictionary(kind, with(address.clone(), json!({"TABLE": "parts"})), &fields, &["id"]);
    mistyped.check_outage("it has no column `nmae`; did you mean `name`?").await;
}

/// Each column of the only row of `kinds` must arrive as expected, and find that row as a key.
async fn check_kinds(url: &str, expected: Json, not_keys: &[&str]) {
    let by = |column| Subject::table("sql", "kinds", json!({"dburl": url}), &[column]);
    by("id").check(None, json!([1]), json!([expected])).await;
    for (column, value) in expected.as_object().unwrap().iter().filter(|(name, _)| !not_keys.contains(&name.as_str())) {
        let probes = json!([value, "no such thing 🙂", 1e300, -77]);
        by(column.clone().leak()).check(Some("id"), probes, json!([1, null, null, null])).await;
    }
}

fn url_of(scheme: &str, server: &Server) -> String {
    let password: String = PASSWORD.bytes().map(|byte| format!("%{byte:02x}")).collect();
    format!("{scheme}://gateway:{password}@127.0.0.1:{}/plant", server.port)
}

async fn check_server(kind: &'static str, server: Server, url: &str) {
    check_common_tables(kind, at(&server, json!({})), url).await;
    let fields = [("id", DataType::BigInt), ("price", DataType::String), ("big", DataType::BigInt)];
    let declared = Subject::dictionary(kind, at(&server, json!({"TABLE": "kinds"})), &fields, &["id"]);
    declared.check(None, json!([1]), json!([{"id": 1, "price": "12.50", "big": u64::MAX}])).await;

    let parts = |more| Subject::names(kind, with(at(&server, json!({"TABLE": "parts"})), more), DataType::BigInt);
    parts(json!({"PASSWORD": "s3cret but wrong"})).check_outage("gateway").await;
    let subject = parts(json!({}));
    check_batching_and_restarts(server, subject).await;
}

#[tokio::test]
async fn sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("plant.db");
    let url = format!("sqlite://{}", path.display());
    Subject::table("sql", "parts", json!({"dburl": url}), &["id"]).check_outage("unable to open").await;
    assert!(!path.exists());

    let mut connection = SqliteConnection::connect(&format!("{url}?mode=rwc")).await.unwrap();
    let script = common_tables(&format!("CAST(x'{}' AS TEXT)", hex(&awkward())), "TEXT COLLATE NOCASE")
        + "CREATE TABLE kinds (id INTEGER, ok BOOLEAN, price NUMERIC, at DATETIME, raw BLOB, loose, nothing_ TEXT);
           INSERT INTO kinds VALUES (1, 1, 12.5, '2024-02-29 10:00:00.123', x'00ff', 9007199254740993, NULL);";
    sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut connection).await.unwrap();
    check_common_tables("SQLITE", json!({"DB": path}), &url).await;
    let expected = json!({"id": 1, "ok": true, "price": 12.5, "at": "2024-02-29T10:00:00.123Z", "raw": "AP8=",
        "loose": 9_007_199_254_740_993_u64, "nothing_": null});
    check_kinds(&url, expected, &["raw", "nothing_"]).await;
}

#[tokio::test]
#[ignore = "needs postgresql"]
async fn postgresql() {
    let server = Server::start(Product::Postgres);
    let text = format!("convert_from(decode('{}', 'hex'), 'UTF8')", hex(&awkward()));
    server.run(&format!("CREATE EXTENSION citext; {}", common_tables(&text, "citext")));
    server.run(
        r#"CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN count AS int2;
        CREATE TABLE kinds AS SELECT 1 id, true ok, 3::count few, 12.50::numeric(8, 2) price, 18446744073709551615 big,
            1234567890.123456789012345 exact, 0.1::float4 single, 0.1::float8 + 0.2 twice, 'ab'::char(5) padded,
            '2024-02-29 10:00:00.123456+02'::timestamptz zoned, '1969-07-20 20:17:40'::timestamp plain,
            '2024-02-29'::date AS day, '10:30:00'::time clock, '{"a": [9007199254740993, null]}'::jsonb doc,
            ARRAY[1.5, NULL] list, '\x00ff'::bytea raw, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid tag,
            '192.0.2.1'::inet address, 'calm'::mood mood, NULL::text nothing"#,
    );
    let url = url_of("postgres", &server) + "?sslmode=disable";
    let expected = json!({"id": 1, "ok": true, "few": 3, "price": 12.5, "big": u64::MAX,
        "exact": "1234567890.123456789012345", "single": 0.1, "twice": 0.1 + 0.2, "padded": "ab",
        "zoned": "2024-02-29T08:00:00.123456Z", "plain": "1969-07-20T20:17:40Z", "day": "2024-02-29T00:00:00Z",
        "clock": "10:30:00", "doc": {"a": [9_007_199_254_740_993_u64, null]}, "list": [1.5, null], "raw": "AP8=",
        "tag": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "address": "192.0.2.1", "mood": "calm", "nothing": null});
    check_kinds(&url, expected, &["doc", "list", "raw", "nothing"]).await;

    let props = json!({"dburl": url, "templateSqlQueryCfg": {"templateSql": "SELECT 10 / {{.n}} AS name"}});
    let divides = Subject::table("sql", "", props, &["n"]);
    divides.check_names(json!([5, 0, 2]), json!([2, "`parts`: division by zero", 5])).await;
    check_server("POSTGRESQL", server, &url).await;
}

#[tokio::test]
#[ignore = "needs mariadb-server"]
async fn mariadb() {
    let server = Server::start(Product::MariaDb);
    let text = format!("CONVERT(x'{}' USING utf8mb4)", hex(&awkward()));
    let tables = common_tables(&text, "VARCHAR(9) COLLATE utf8mb4_unicode_ci");
    server.run(&format!("SET sql_mode = 'ANSI_QUOTES'; {tables}"));
    server.run(
        r#"SET time_zone = '+02:00', sql_mode = '';
        CREATE TABLE kinds (id INT, flag BOOLEAN, bits BIT(9), big BIGINT UNSIGNED, price DECIMAL(8, 2),
            exact DECIMAL(40, 15), single FLOAT, twice DOUBLE, zoned TIMESTAMP(6) NULL, plain DATETIME, never DATE,
            clock TIME, made YEAR, doc JSON, raw BLOB, strict VARCHAR(9) COLLATE utf8mb4_bin,
            old VARCHAR(20) CHARACTER SET latin1, mood ENUM('calm'), nothing TEXT);
        INSERT INTO kinds VALUES (1, 5, 257, 18446744073709551615, 12.5, 1234567890.123456789012345, 1234.5677,
            0.1e0 + 0.2e0, '2024-02-29 10:00:00.123456', '1969-07-20 20:17:40', '0000-00-00', '-100:30:00', 2024,
            '{"a": 1}', x'00ff', 'Ünï', 'no such thing ?', 'calm', NULL)"#,
    );
    let url = url_of("mysql", &server) + "?parseTime=true";
    let expected = json!({"id": 1, "flag": 5, "bits": 257, "big": u64::MAX, "price": 12.5,
        "exact": "1234567890.123456789012345", "single": 1234.5677, "twice": 0.1 + 0.2,
        "zoned": "2024-02-29T08:00:00.123456Z", "plain": "1969-07-20T20:17:40Z", "never": null, "clock": "-100:30:00",
        "made": 2024, "doc": "{\"a\": 1}", "raw": "AP8=", "strict": "Ünï", "old": "no such thing ?", "mood": "calm",
        "nothing": null});
    check_kinds(&url, expected, &["never", "raw", "nothing"]).await;
    check_server("MYSQL", server, &url).await;
}

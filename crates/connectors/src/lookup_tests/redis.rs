use super::*;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis() {
    let server = Server::start(Product::Redis);
    let parts: String = (0..1000).map(|id| format!("SET part:{id} '{{\"name\": \"part {id}\"}}'\n")).collect();
    server.run(&parts);
    server.run(
        r#"SELECT 3
        SET 7 '{"id": "other", "big": 18446744073709551615}'
        SET broken '{"id'
        RPUSH many '{"name": "a"}' '{"name": "b"}'
        SET [plain]1 valve
        HSET h:north:1 name pump size 2.5
        HSET h:a:b:1 name fan"#,
    );

    let address = json!({"addr": format!("127.0.0.1:{}", server.port), "password": PASSWORD});
    let table = |more| Subject::table("redis", "3", with(address.clone(), more), &["id"]);
    let answers = ask(&*table(json!({"datatype": "string"})).open(CACHE).lookup, json!([7, "broken", 8])).await;
    assert_eq!((&answers[0], &answers[2]), (&json!({"id": "other", "big": u64::MAX}), &Json::Null));
    assert!(answers[1].as_str().unwrap().starts_with("`parts`: the Redis key \"broken\": "), "{answers}");
    let answers = ask_for("name", &*table(json!({"dataType": "list"})).open(CACHE).lookup, json!(["many", 7, 8])).await;
    assert_eq!((&answers[0], &answers[2]), (&json!(["a", "b"]), &Json::Null));
    assert!(answers[1].as_str().unwrap().contains("WRONGTYPE"), "{answers}");
    table(json!({"password": "s3cret but wrong"})).check_outage("WRONGPASS").await;
    table(json!({"password": ""})).check_outage("Authentication required").await;

    let plain = Subject::names("REDIS", at(&server, json!({"DB_INDEX": 3, "PREFIX": "[plain]"})), DataType::BigInt);
    plain.check(None, json!([1, 2]), json!([{"id": 1, "name": "valve"}, null])).await;
    let fields = [("site", DataType::String), ("id", DataType::String), ("size", DataType::Float)];
    let props = at(&server, json!({"DB_INDEX": 3, "PREFIX": "h:", "STORAGE_TYPE": "hash"}));
    let expected = json!([{"site": "north", "id": "1", "size": 2.5}, null, {"site": "a", "id": "b:1", "size": null}]);
    let hashes = Subject::dictionary("REDIS", props, &fields, &["site", "id"]);
    hashes.check(None, json!(["north", 1, "a:b", 1, "a", "b:1"]), expected).await;

    let subject = Subject::names("REDIS", at(&server, json!({"PREFIX": "part:"})), DataType::BigInt);
    assert_eq!(subject.open(Layout::Loaded).dictionary.rows().await.unwrap().len(), 1000);
    check_batching_and_restarts(server, subject).await;
}

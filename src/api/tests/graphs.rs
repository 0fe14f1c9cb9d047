//! Graph rules.

use std::time::Duration;

use serde_json::{Value as Json, json};

use super::gateway::{Gateway, numbered, pass};

fn source(topic: &str) -> Json {
    json!({"type": "source", "nodeType": "mqtt", "props": {"datasource": topic}, "ui": {"x": 1}})
}

fn named(kind: &str, name: &str) -> Json {
    json!({"type": "source", "nodeType": "mqtt", "props": {"sourceType": kind, "sourceName": name}})
}

fn op(kind: &str, props: Json) -> Json {
    json!({"type": "operator", "nodeType": kind, "props": props})
}

fn expr(kind: &str, text: &str) -> Json {
    op(kind, json!({"expr": text}))
}

fn pick(fields: &[&str]) -> Json {
    op("pick", json!({"fields": fields}))
}

fn every(size: usize) -> Json {
    op("window", json!({"type": "countwindow", "size": size}))
}

fn sink(topic: &str) -> Json {
    json!({"type": "sink", "nodeType": "mqtt", "props": {"topic": topic}})
}

fn graph(nodes: Json, edges: Json) -> Json {
    let sources = nodes.as_object().unwrap().iter().filter(|(_, node)| node["type"] == "source").map(|it| it.0);
    json!({"graph": {"topo": {"sources": Vec::from_iter(sources), "edges": edges}, "nodes": nodes}})
}

/// From the topic `in`, through `steps`, to the topic `out`.
fn line(steps: &[Json]) -> Json {
    let all: Vec<_> = [source("in")].into_iter().chain(steps.iter().cloned()).chain([sink("out")]).collect();
    let edges = (1..all.len()).map(|to| (format!("n{}", to - 1), json!([format!("n{to}")]))).collect();
    graph(all.into_iter().enumerate().map(|(at, node)| (format!("n{at}"), node)).collect(), edges)
}

async fn running(rule: Json) -> Gateway {
    let gateway = Gateway::start().await;
    gateway.ok("PUT /rules/g", rule).await;
    gateway
}

async fn output(steps: &[Json], rows: Json) -> Json {
    let gateway = running(line(steps)).await;
    gateway.publish("in", rows.as_array().unwrap().clone()).await;
    gateway.take("out").into()
}

#[tokio::test(start_paused = true)]
async fn row_nodes_run_in_their_own_order() {
    let steps = [
        expr("filter", "n0.t > 20"),
        expr("function", "abs(t - 100) AS t"),
        expr("function", "lag(t)"),
        pick(&["t", "lag", "meta(topic) AS topic"]),
    ];
    let expected = json!([[{"t": 70, "topic": "in"}], [{"t": 10, "lag": 70, "topic": "in"}]]);
    assert_eq!(output(&steps, json!([{"t": 30}, {"t": 5}, {"t": 90, "x": 1}])).await, expected);
    assert_eq!(output(&[], json!([{"a": 1}])).await, json!([[{"a": 1}]]));
    assert_eq!(output(&[pick(&["a AS b", "b AS a"])], json!([{"a": 1, "b": 2}])).await, json!([[{"a": 2, "b": 1}]]));
}

#[tokio::test(start_paused = true)]
async fn a_filter_counts_before_or_after_the_window_as_it_stands() {
    let odd = expr("filter", "n % 2 = 1");
    let rows = Json::from(numbered(0..4));
    assert_eq!(output(&[odd.clone(), every(2)], rows.clone()).await, json!([[{"n": 1}, {"n": 3}]]));
    assert_eq!(output(&[every(2), odd], rows).await, json!([[{"n": 1}], [{"n": 3}]]));
}

#[tokio::test(start_paused = true)]
async fn groups_are_aggregated_filtered_sorted_and_picked() {
    let rows =
        json!([{"k": "a", "t": 1}, {"k": "b", "t": 9}, {"k": "a", "t": 5}, {"k": "c", "t": 0}, {"k": "b", "t": 99}]);
    let by_key = [every(5), expr("filter", "t < 50"), op("groupby", json!({"dimensions": ["k"]}))];
    let sorted = op("orderby", json!({"sorts": [{"field": "mean", "desc": true}]}));
    let tail = [expr("aggfunc", "avg(t) AS mean"), expr("filter", "mean > 1"), sorted, pick(&["k", "mean"])];
    let steps = [&by_key[..], &tail].concat();
    assert_eq!(output(&steps, rows.clone()).await, json!([[{"k": "b", "mean": 9}, {"k": "a", "mean": 3}]]));

    // The filter before reads the column, and those after it the alias.
    let sorted = op("orderby", json!({"sorts": [{"field": "t", "order": "desc"}]}));
    let steps = [&by_key[..], &[pick(&["k", "sum(t) AS t"]), expr("filter", "t > 1"), sorted]].concat();
    assert_eq!(output(&steps, rows.clone()).await, json!([[{"k": "b", "t": 9}, {"k": "a", "t": 6}]]));
    let steps = [every(5), pick(&["t * 2 AS double"]), expr("aggfunc", "max(double) AS most"), pick(&["most"])];
    assert_eq!(output(&steps, rows).await, json!([[{"most": 198}]]));
}

#[tokio::test(start_paused = true)]
async fn a_switch_sends_each_row_down_the_cases_that_it_meets() {
    for (stops, large) in [(true, 1), (false, 2)] {
        let switch = op("switch", json!({"cases": ["n > 2", "n > 1"], "stopAtFirstMatch": stops}));
        let nodes = json!({"s": source("in"), "by": switch, "x": sink("huge"), "y": sink("large"), "z": sink("any")});
        let gateway = running(graph(nodes, json!({"s": ["by"], "by": [["x", "z"], ["y", "z"]]}))).await;
        gateway.publish("in", numbered(0..4).into_iter().chain([json!({})])).await;
        assert_eq!(gateway.take("huge"), [json!([{"n": 3}])]);
        assert_eq!((gateway.take("large").len(), gateway.take("any").len()), (large, large + 1));
        let edges = gateway.get("/rules/g/topo").await["edges"].clone();
        assert_eq!(edges["source_s"], json!(["op_2_filter", "op_3_filter"]));
        assert_eq!(edges["op_3_filter"], json!(["sink_mqtt_1", "sink_mqtt_2"]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_switch_judges_a_window_as_a_whole() {
    let switch = op("switch", json!({"cases": ["sum(n) > 2", "sum(n) <= 2"]}));
    let nodes = json!({"s": source("in"), "w": every(2), "by": switch, "x": sink("high"), "y": sink("low")});
    let gateway = running(graph(nodes, json!({"s": ["w"], "w": ["by"], "by": [["x"], ["y"]]}))).await;
    gateway.publish("in", numbered(0..4)).await;
    assert_eq!((gateway.take("low"), gateway.take("high")), (vec![numbered(0..2).into()], vec![numbered(2..4).into()]));
}

#[tokio::test(start_paused = true)]
async fn streams_are_joined_in_a_window_of_event_time() {
    let timed =
        |topic| json!({"type": "source", "nodeType": "mqtt", "props": {"datasource": topic, "timestamp": "ts"}});
    let join = json!({"from": "a", "joins": [{"name": "b", "type": "inner", "on": "a.k = b.k"}]});
    let nodes = json!({
        "a": timed("a"), "b": timed("b"), "mark": op("watermark", json!({"emitters": ["a", "b"], "sendWatermark": true})),
        "w": op("window", json!({"type": "tumblingwindow", "unit": "ss", "size": 1})), "j": op("join", join),
        "p": pick(&["a.v AS first", "b.v AS second", "window_end() AS at"]), "out": sink("out"),
    });
    let edges = json!({"a": ["mark"], "b": ["mark"], "mark": ["w"], "w": ["j"], "j": ["p"], "p": ["out"]});
    let mut rule = graph(nodes, edges);
    rule["options"] = json!({"isEventTime": true, "lateTolerance": 0});
    let gateway = running(rule).await;
    for (topic, ts, v) in [("a", 1100, 1), ("b", 1200, 2), ("a", 2100, 3), ("b", 2100, 4)] {
        gateway.publish(topic, [json!({"k": 1, "ts": ts, "v": v})]).await;
    }
    assert_eq!(gateway.take("out"), [json!([{"first": 1, "second": 2, "at": 2000}])]);
}

#[tokio::test(start_paused = true)]
async fn a_declared_stream_keeps_its_types_and_joins_a_table() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM demo (n bigint) WITH (DATASOURCE="in")"#).await;
    gateway
        .sql(r#"CREATE TABLE sites () WITH (TYPE="memory", KEY="n"); INSERT INTO sites (n, site) VALUES (7, 'x')"#)
        .await;
    let join =
        op("join", json!({"from": "demo", "joins": [{"name": "sites", "type": "left", "on": "demo.n = sites.n"}]}));
    let nodes = json!({
        "s": named("stream", "demo"), "t": named("table", "sites"), "j": join,
        "p": pick(&["demo.n / 2 AS half", "sites.site", "extra"]), "out": sink("out"),
    });
    gateway.ok("PUT /rules/g", graph(nodes, json!({"s": ["j"], "t": ["j"], "j": ["p"], "p": ["out"]}))).await;
    gateway.publish("in", [json!({"n": 7, "extra": 1}), json!({"n": 2})]).await;
    assert_eq!(gateway.take("out"), [json!([{"half": 3, "site": "x"}]), json!([{"half": 1}])]);
    assert!(gateway.refusal("DELETE /streams/demo", Json::Null).await.contains("running rules (g)"));
}

#[tokio::test(start_paused = true)]
async fn every_branch_gets_its_rows_in_order_while_one_waits_for_a_dictionary() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE TABLE sites (n bigint, v bigint) WITH (TYPE="memory", KEY="n")"#).await;
    gateway.sql("INSERT INTO sites VALUES (0, 10), (1, 11)").await;
    gateway
        .sql("CREATE DICTIONARY d (n int64, v int64) PRIMARY KEY n SOURCE(TIMEPLUS(STREAM 'sites')) LAYOUT(DIRECT())")
        .await;
    let nodes =
        json!({"s": source("in"), "f": pick(&["dict_get('d', 'v', n) AS v"]), "x": sink("found"), "y": sink("raw")});
    gateway.ok("PUT /rules/g", graph(nodes, json!({"s": ["f", "y"], "f": ["x"]}))).await;
    gateway.publish("in", numbered(0..2)).await;
    pass(Duration::from_secs(1)).await;
    assert_eq!(gateway.take("found"), [json!([{"v": 10}]), json!([{"v": 11}])]);
    assert_eq!(gateway.take("raw"), [json!([{"n": 0}]), json!([{"n": 1}])]);
}

#[tokio::test(start_paused = true)]
async fn durable_graphs_with_like_named_nodes_outlive_a_crash_apart() {
    let mut gateway = Gateway::start().await;
    for id in ["a", "b"] {
        let nodes =
            json!({"s": source(id), "w": every(3), "sum": pick(&["sum(n) AS n"]), "out": sink(&format!("{id}/sum"))});
        let mut rule = graph(nodes, json!({"s": ["w"], "w": ["sum"], "sum": ["out"]}));
        rule["options"] = json!({"qos": 1});
        gateway.ok(&format!("PUT /rules/{id}"), rule).await;
    }
    gateway.publish("a", numbered(1..3)).await;
    gateway.publish("b", numbered(10..12)).await;
    pass(Duration::from_secs(10)).await;
    gateway.crash(1).await;
    gateway.publish("a", numbered(3..4)).await;
    gateway.publish("b", numbered(12..13)).await;
    assert_eq!((gateway.take("a/sum"), gateway.take("b/sum")), (vec![json!([{"n": 6}])], vec![json!([{"n": 33}])]));
}

#[tokio::test(start_paused = true)]
async fn an_edit_after_the_window_keeps_its_rows_and_one_before_does_not() {
    let rule = |before, name| line(&[expr("function", before), every(2), pick(&[name])]);
    let gateway = running(rule("abs(n) AS m", "sum(m) AS a")).await;
    gateway.publish("in", numbered(1..2)).await;
    gateway.ok("PUT /rules/g", rule("abs(n) AS m", "sum(m) AS b")).await;
    gateway.publish("in", numbered(2..4)).await;
    gateway.ok("PUT /rules/g", rule("abs(10 * n) AS m", "sum(m) AS b")).await;
    gateway.publish("in", numbered(4..6)).await;
    assert_eq!(gateway.take("out"), [json!([{"b": 3}]), json!([{"b": 90}])]);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_planned_is_refused_with_its_node() {
    let gateway = Gateway::start().await;
    let keep = expr("filter", "true");
    let three = json!({"s": source("in"), "f": keep, "out": sink("out")});
    let far = json!({"s": {"type": "source", "nodeType": "neuron"}, "out": sink("out")});
    let mut both = line(&[]);
    both["sql"] = "SELECT 1".into();
    for (rule, words) in [
        (line(&[op("script", json!({"script": "function run(m) {}"}))]), "no function `exec`"),
        (line(&[op("fliter", json!({}))]), "did you mean `filter`"),
        (line(&[expr("filter", "a FROM b; SELECT c")]), "one expression"),
        (line(&[expr("function", "nope(a)")]), "`n1`"),
        (line(&[expr("aggfunc", "avg(a)")]), "rows of a window"),
        (line(&[every(2), every(2)]), "single rows"),
        (line(&[every(0)]), "`n1`"),
        (line(&[every(2), pick(&["avg(a) AS b"]), expr("aggfunc", "max(b)")]), "are gone"),
        (graph(three.clone(), json!({"s": ["f"], "f": ["f", "out"]})), "cycle"),
        (graph(three.clone(), json!({"s": ["out"], "f": ["out"]})), "`f` has no edge that leads to it"),
        (graph(three.clone(), json!({"s": ["f"], "f": ["otu"]})), "`otu`, which is not a node"),
        (graph(three, json!({"s": ["f"], "f": [[], ["out"]]})), "case 2 of `f`"),
        (graph(far, json!({"s": ["out"]})), "Neuron"),
        (both, "not both"),
    ] {
        let refusal = gateway.refusal("PUT /rules/g", rule).await;
        assert!(refusal.contains(words), "{words}: {refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn why_finds_a_mistyped_column() {
    let gateway = running(line(&[expr("filter", "tmep > 1")])).await;
    gateway.publish("in", vec![json!({"temp": 5}); 20]).await;
    let why = gateway.get("/rules/g/why").await.to_string();
    assert!(why.contains("`tmep`") && why.contains("`temp`"), "{why}");
}

#[tokio::test(start_paused = true)]
async fn the_secrets_of_its_sinks_are_masked() {
    let mut rule = line(&[]);
    rule["graph"]["nodes"]["n1"]["props"] = json!({"topic": "out", "username": "me", "password": "s3cret"});
    let gateway = running(rule).await;
    let masked = gateway.get("/rules/g").await;
    assert!(!masked.to_string().contains("s3cret"));
    gateway.ok("PUT /rules/g", masked).await;
    assert!(gateway.get("/data/export?secrets=true").await.to_string().contains("s3cret"));
}

#[tokio::test(start_paused = true)]
async fn why_follows_rows_through_a_graph() {
    let gateway = running(line(&[expr("filter", "temp > 5 AND hmu < 50")])).await;
    let findings = async || gateway.get("/rules/g/why").await["findings"].to_string();
    gateway.publish("in/1", [json!({"temp": 9, "hum": 40})]).await;
    let before = findings().await;
    assert!(before.contains("no_input") && before.contains("`in/1` has had 1 message"), "{before}");
    gateway.publish("in", [json!({"temp": 9, "hum": 40})]).await;
    let after = findings().await;
    assert!(after.contains("Did you mean `hum`?") && after.contains("has passed 0 of 1 row"), "{after}");
}

#[tokio::test(start_paused = true)]
async fn a_declared_datetime_is_a_time_in_later_nodes() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM visits (seen DATETIME) WITH (DATASOURCE="in", TIMESTAMP_FORMAT="dd/MM/yyyy")"#).await;
    let nodes = json!({"s": named("stream", "visits"), "f": expr("filter", "seen > '2026-06-01'"), "o": sink("out")});
    gateway.ok("PUT /rules/g", graph(nodes, json!({"s": ["f"], "f": ["o"]}))).await;
    gateway.publish("in", [json!({"seen": "25/05/2026"}), json!({"seen": "04/06/2026"})]).await;
    assert_eq!(gateway.take("out"), [json!([{"seen": "04/06/2026"}])]);
}

#[cfg(feature = "javascript")]
#[tokio::test(start_paused = true)]
async fn a_script_maps_a_row_or_the_rows_of_a_window() {
    let script = |body: &str, is_aggregate: bool| {
        op("script", json!({"script": format!("function exec(msg, meta) {{ {body} }}"), "isAgg": is_aggregate}))
    };
    let rows = || json!([{"n": 1}, {"n": 2}, {"n": 3}]);
    let tag = script("return msg.n == 2 ? 'no row' : {m: msg.n * 2, from: meta.topic}", false);
    assert_eq!(output(&[tag], rows()).await, json!([[{"m": 2, "from": "in"}], [{"m": 6, "from": "in"}]]));

    let reverse = script("return msg.reverse().map((row) => row.n == 2 ? null : row)", false);
    assert_eq!(output(&[every(3), reverse.clone()], rows()).await, json!([[{"n": 3}, {"n": 1}]]));
    assert_eq!(output(&[every(3), reverse, pick(&["sum(n) AS total"])], rows()).await, json!([[{"total": 4}]]));

    let count = script("return {rows: msg.length}", true);
    let double = script("msg.rows *= 2; return msg", false);
    assert_eq!(output(&[every(3), expr("filter", "n > 1"), count, double], rows()).await, json!([[{"rows": 4}]]));
}

#[tokio::test(start_paused = true)]
#[cfg(feature = "javascript")]
async fn a_scripts_aggregate_is_placed_as_a_built_in_one_is() {
    let rows = json!([{"n": 1}, {"n": 2}, {"n": 9}, {"n": 3}]);
    let steps = |function: &str| {
        let peak = format!("{function}(n) AS peak");
        let condition = format!("{function}(n) > 2");
        [
            vec![every(2), expr("aggfunc", &peak), expr("filter", "peak > 2")],
            vec![every(2), expr("aggfunc", &peak), expr("filter", "n < 5")],
            vec![every(2), expr("function", &peak), expr("filter", "peak > 2")],
            vec![every(2), pick(&[&peak]), expr("filter", "peak > 2")],
            vec![every(2), expr("filter", &condition)],
        ]
    };
    let script = json!({"id": "highest", "script": "const highest = (all) => Math.max(...all)", "isAgg": true});
    for (scripted, built_in) in steps("highest").into_iter().zip(steps("max")) {
        let gateway = Gateway::start().await;
        gateway.ok("POST /udf/javascript", script.clone()).await;
        gateway.ok("PUT /rules/g", line(&scripted)).await;
        gateway.publish("in", rows.as_array().unwrap().clone()).await;
        let results = gateway.take("out");
        assert_eq!(results.len(), 1, "{scripted:?}");
        assert_eq!(Json::from(results), output(&built_in, rows.clone()).await, "{scripted:?}");
    }
}

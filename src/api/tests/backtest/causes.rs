//! The rows behind a result, and the test that is made of them.

use expect_test::{Expect, expect};

use super::*;
use crate::offline::Site;
use crate::offline::test::{Options, Outcome, run_file};

/// One a second from the start, so `a` has the even seconds.
const TEMPS: [i64; 24] =
    [20, 50, 21, 51, 22, 52, 35, 53, 23, 54, 36, 55, 39, 56, 37, 57, 38, 58, 24, 59, 25, 60, 26, 61];

/// A gateway whose own folder has `rules`, once they have had the readings.
async fn after_readings(rules: Json) -> Gateway {
    let gateway = Gateway::start().await;
    let definitions = format!(
        r#"{DEFINITIONS} CREATE STREAM doors () WITH (DATASOURCE="doors", TIMESTAMP="ts");
           CREATE STREAM lines (door string, ts bigint) WITH (DATASOURCE="lines", FORMAT="delimited")"#
    );
    assert_eq!(save(&gateway, &[("all.sql", &definitions), ("rules.json", &rules.to_string())]).await, "");
    gateway.sql("INSERT INTO devices (id, site) VALUES ('a', 'north'), ('b', 'south')").await;
    for (second, temp) in TEMPS.into_iter().enumerate() {
        if second == 7 {
            let now = gateway.engine.settings().clock.now();
            gateway.send("doors", &[json!({"door": "a", "ts": now}).to_string()], false).await;
            gateway.send("lines", &["a,7".to_owned()], false).await;
        }
        read(&gateway, ["a", "b"][second % 2], temp).await;
    }
    pass(20 * SECOND).await;
    gateway
}

fn transcript(causes: &Json) -> String {
    let second = |it: &Json| (it["time"].as_i64().unwrap() - START) / 1000;
    let input = |it: &Json| format!("{}@{}", it["row"].get("temp").unwrap_or(&it["row"]["door"]), second(it));
    let inputs: Vec<_> = causes["inputs"].as_array().unwrap().iter().map(input).collect();
    let result = &causes["result"];
    let mut text = format!("{}@{} of {}: {}", result["row"], second(result), causes["key"], inputs.join(" "));
    text.extend(causes.get("closedBy").map(|closing| format!(", closed by {}", input(closing))));
    text.extend((causes["tables"] != json!({})).then(|| format!(", with {}", causes["tables"])));
    text.extend((causes["reproduced"] != true).then(|| format!(", but {}", causes["replayed"])));
    text.extend(causes.get("upstream").map(|upstream| format!("\n  from {}", transcript(upstream))));
    text
}

/// Runs `case` as `brooklet test` does, with the gateway's folder.
async fn passes(gateway: &Gateway, case: &str) -> bool {
    let path = gateway.path("recorded.test");
    std::fs::write(&path, case).unwrap();
    let site = Site { rules: gateway.path("rules"), ..Site::of(&gateway.engine) };
    let reports = tokio::task::spawn_blocking(move || run_file(&site, &path, Options::default())).await.unwrap();
    reports.unwrap().iter().all(|report| report.outcome == Outcome::Passed)
}

/// Asks the rule `r` about each second and key. Its case must pass, and expect the result.
async fn check(rules: Json, questions: &[(i64, &str)], expected: Expect) {
    let gateway = after_readings(rules).await;
    let mut text = String::new();
    for (second, key) in questions {
        let key = if key.is_empty() { String::new() } else { format!("&key={key}") };
        let query = format!("at={}{key}", START + second * 1000);
        let causes = gateway.get(&format!("/rules/r/results/why?{query}")).await;
        text += &format!("{}\n", transcript(&causes));

        let recorded = gateway.get(&format!("/rules/r/results/case?{query}")).await;
        let case = recorded["case"].as_str().unwrap();
        let mut expectations = case.lines().filter_map(|line| line.strip_prefix("  mqtt:out "));
        let is_result = |line: &str| serde_json::from_str::<Json>(line).unwrap() == causes["result"]["row"];
        assert!(expectations.any(is_result) && passes(&gateway, case).await, "{recorded:#}\n{case}");
    }
    expected.assert_eq(&text);
}

fn only(sql: &str) -> Json {
    rule("r", sql, mqtt("out"))
}

fn in_event_time(sql: &str) -> Json {
    json!({"id": "r", "sql": sql, "actions": [mqtt("out")], "options": {"isEventTime": true}})
}

#[tokio::test(start_paused = true)]
async fn a_filter_needs_one_row() {
    let expected = expect![[r#"
        {"t":35,"topic":"sensors/a"}@6 of {}: 35@6
        {"t":38,"topic":"sensors/a"}@16 of {}: 38@16
    "#]];
    let sql = "SELECT temp AS t, meta(topic) AS topic FROM readings WHERE temp BETWEEN 30 AND 40";
    check(only(sql), &[(7, ""), (9999, "")], expected).await;
}

#[tokio::test(start_paused = true)]
async fn a_window_needs_all_the_rows_of_its_group() {
    let sql = "SELECT device AS d, max(temp) AS top FROM readings GROUP BY device, TumblingWindow(ss, 10)";
    let expected = expect![[r#"
        {"d":"a","top":39}@20 of {"device":"a"}: 36@10 39@12 37@14 38@16 24@18
        {"d":"b","top":54}@10 of {"device":"b"}: 50@1 51@3 52@5 53@7 54@9
    "#]];
    check(only(sql), &[(19, "a"), (0, "b")], expected).await;
    let expected = expect![[r#"
        {"d":"a","top":39}@21 of {"device":"a"}: 36@10 39@12 37@14 38@16 24@18, closed by 60@21
    "#]];
    check(in_event_time(sql), &[(19, "a")], expected).await;
}

#[tokio::test(start_paused = true)]
async fn a_key_need_not_be_in_the_result() {
    let sql = "SELECT min(temp) AS low FROM readings GROUP BY meta(topic), TumblingWindow(ss, 10)";
    let expected = expect![[r#"
        {"low":24}@20 of {"topic":"sensors/a"}: 36@10 39@12 37@14 38@16 24@18
    "#]];
    check(only(sql), &[(20, "24")], expected).await;
}

#[tokio::test(start_paused = true)]
async fn windows_that_count_and_slide() {
    let expected = expect![[r#"
        {"top":56}@14 of {}: 36@10 55@11 39@12 56@13 37@14
    "#]];
    check(only("SELECT max(temp) AS top FROM readings GROUP BY CountWindow(5)"), &[(14, "")], expected).await;
    let expected = expect![[r#"
        {"top":56}@14 of {}: 39@12 56@13 37@14
    "#]];
    check(only("SELECT max(temp) AS top FROM readings GROUP BY SlidingWindow(ms, 2500)"), &[(14, "")], expected).await;
}

#[tokio::test(start_paused = true)]
async fn an_alert_needs_the_run_that_raised_it() {
    let sql = "SELECT device, alert_state() AS s FROM readings ALERT BY device WHEN temp > 30 FOR 5 SECONDS";
    let expected = expect![[r#"
        {"device":"a","s":"raised"}@15 of {"device":"a"}: 36@10 39@12 37@14
        {"device":"a","s":"cleared"}@18 of {"device":"a"}: 39@12 37@14 38@16 24@18
    "#]];
    check(only(sql), &[(15, "a"), (18, "a")], expected).await;
    let sql = "SELECT device, alert_state() AS s FROM readings ALERT BY device WHEN SILENT FOR 9 SECONDS";
    let expected = expect![[r#"
        {"device":"a","s":"raised"}@31 of {"device":"a"}: 26@22
    "#]];
    check(only(sql), &[(31, "")], expected).await;
}

#[tokio::test(start_paused = true)]
async fn an_analytic_function_needs_the_rows_that_it_looks_back_at() {
    let sql = "SELECT device, temp - lag(temp, 2) OVER (PARTITION BY device) AS rise FROM readings";
    let expected = expect![[r#"
        {"device":"a","rise":16}@12 of {"device":"a"}: 23@8 36@10 39@12
    "#]];
    check(only(sql), &[(12, "")], expected).await;
    let sql = "SELECT temp FROM readings WHERE had_changed(true, temp > 30) OVER (PARTITION BY device)";
    let expected = expect![[r#"
        {"temp":24}@18 of {"device":"a"}: 38@16 24@18
    "#]];
    check(only(sql), &[(18, "")], expected).await;
}

#[tokio::test(start_paused = true)]
async fn a_join_needs_the_rows_of_both_sides() {
    let expected = expect![[r#"
        {"site":"south","temp":51}@3 of {}: 51@3, with {"devices":[{"id":"b","site":"south"}]}
    "#]];
    check(only("SELECT temp, site FROM readings JOIN devices ON device = id"), &[(3, "")], expected).await;
    let sql =
        "SELECT r.temp FROM readings r JOIN doors d ON r.device = d.door AND r.ts BETWEEN d.ts + 2500 AND d.ts + 3500";
    let expected = expect![[r#"
        {"temp":36}@10 of {"device":"a","door":"a"}: "a"@7 36@10
    "#]];
    check(only(sql), &[(10, "")], expected).await;
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_is_followed_back_to_the_readings() {
    let means = "SELECT device, max(temp) AS temp FROM readings GROUP BY device, TumblingWindow(ss, 10)";
    let alert = "SELECT device, alert_state() AS s FROM cleaned ALERT BY device WHEN temp > 30 FOR 2 ROWS";
    let expected = expect![[r#"
        {"device":"a","s":"raised"}@20 of {"device":"a"}: 35@10 39@20
          from {"device":"a","temp":39}@20 of {"device":"a"}: 36@10 39@12 37@14 38@16 24@18
    "#]];
    check(json!([rule("first", means, memory("cleaned")), only(alert)]), &[(20, "a")], expected).await;
}

#[tokio::test(start_paused = true)]
async fn a_case_has_its_rows_in_the_format_of_their_stream() {
    let expected = expect![[r#"
        {"door":"a","ts":7}@7 of {}: "a"@7
    "#]];
    check(only("SELECT * FROM lines"), &[(7, "")], expected).await;
}

#[tokio::test(start_paused = true)]
async fn what_differs_from_run_to_run_is_not_expected() {
    let gateway = after_readings(only("SELECT temp, newuuid() AS id FROM readings WHERE temp = 35")).await;
    assert_eq!(gateway.get("/rules/r/results/why").await["reproduced"], true);
    let recorded = gateway.get("/rules/r/results/case").await;
    let case = recorded["case"].as_str().unwrap();
    expect![[r#"
        test r at 2030-01-01 00:00:06 UTC
        clock 2030-01-01T00:00:06Z
        zone UTC
        send mqtt sensors/a {"device":"a","temp":35,"ts":1893456006000}
        expect rule r
          mqtt:out {"id":"<any>","temp":35}
    "#]]
    .assert_eq(case);
    assert!(passes(&gateway, case).await);
}

#[tokio::test(start_paused = true)]
async fn a_result_that_cannot_be_repeated_is_not_passed_off_as_one() {
    let gateway = after_readings(only("SELECT temp, site FROM readings JOIN devices ON device = id")).await;
    gateway.sql("UPDATE devices SET site = 'moved'").await;
    let causes = gateway.get("/rules/r/results/why").await;
    let expected = expect![[
        r#"{"site":"south","temp":61}@23 of {}: 61@23, with {"devices":[{"id":"b","site":"moved"}]}, but {"site":"moved","temp":61}"#
    ]];
    expected.assert_eq(&transcript(&causes));
    assert!(has_note(&causes, "only the likely ones"));
}

#[tokio::test(start_paused = true)]
async fn results_are_listed_and_a_missing_one_is_named() {
    let gateway = after_readings(json!([only(HOT), rule("never", &HOT.replace("30", "99"), mqtt("out"))])).await;
    let listed = gateway.get(&format!("/rules/r/results?limit=3&until={}", START + 19_000)).await;
    let temps: Vec<_> = listed["results"].as_array().unwrap().iter().map(|it| it["row"]["temp"].clone()).collect();
    assert_eq!(temps, [58, 38, 57]);
    for (path, reason) in [
        ("never/results/why", "history has no result of `never`"),
        ("r/results/why?key=z", "has the value `z`"),
        ("r/results/why?at=soon", "is not a time"),
        ("nevr/results/case", "did you mean `never`"),
    ] {
        let refusal = gateway.refusal(&format!("GET /rules/{path}"), Json::Null).await;
        assert!(refusal.contains(reason), "{refusal}");
    }
}

//! A backtest of unchanged rules gives exactly the results that were sent.

use super::*;

/// Each rule with its query. Those that start with `event` go by event time.
const QUERIES: [(&str, &str); 17] = [
    ("filter", "SELECT device, temp, meta(topic) AS topic FROM readings WHERE temp > 30"),
    ("join", "SELECT temp, site FROM readings JOIN devices ON device = id"),
    (
        "tumbling",
        "SELECT device, avg(temp) AS mean, window_end() AS e FROM readings GROUP BY device, TumblingWindow(ss, 10)",
    ),
    ("empty_windows", "SELECT count(*) AS n, window_end() AS e FROM readings GROUP BY TumblingWindow(ss, 5)"),
    ("hopping", "SELECT max(temp) AS top, window_end() AS e FROM readings GROUP BY HoppingWindow(ss, 20, 5)"),
    ("sliding", "SELECT sum(temp) AS total FROM readings GROUP BY SlidingWindow(ss, 6)"),
    ("session", "SELECT count(*) AS n FROM readings GROUP BY SessionWindow(ss, 30, 4)"),
    ("counted", "SELECT sum(temp) AS total FROM readings GROUP BY CountWindow(4)"),
    (
        "event_tumbling",
        "SELECT device, sum(temp) AS total, window_end() AS e FROM readings GROUP BY device, TumblingWindow(ss, 10)",
    ),
    ("event_session", "SELECT count(*) AS n FROM readings GROUP BY SessionWindow(ss, 30, 4)"),
    (
        "analytic",
        "SELECT device, temp - lag(temp) OVER (PARTITION BY device) AS rise, acc_sum(temp) AS total FROM readings",
    ),
    ("changes", "SELECT device, temp FROM readings WHERE had_changed(true, temp > 30) OVER (PARTITION BY device)"),
    (
        "lasting",
        "SELECT device, alert_state() AS s, alert_since() AS t FROM readings ALERT BY device WHEN temp > 28 FOR 4 SECONDS",
    ),
    (
        "silent",
        "SELECT device, alert_state() AS s, alert_since() AS t FROM readings ALERT BY device WHEN SILENT FOR 8 SECONDS",
    ),
    ("first", "SELECT device, avg(temp) AS temp FROM readings GROUP BY device, TumblingWindow(ss, 5)"),
    ("second", "SELECT device, alert_state() AS s FROM cleaned ALERT BY device WHEN temp > 30"),
    ("second_window", "SELECT count(*) AS n, window_end() AS e FROM cleaned GROUP BY TumblingWindow(ss, 20)"),
];

fn definition(id: &str, sql: &str) -> Json {
    let actions = [Some(mqtt(id)), (id == "first").then(|| memory("cleaned"))];
    let actions: Vec<_> = actions.into_iter().flatten().collect();
    json!({"id": id, "sql": sql, "actions": actions, "options": {"isEventTime": id.starts_with("event")}})
}

/// Bursts and pauses, late rows and broken messages, and stops of the server and of single rules.
async fn live_a_while(gateway: &mut Gateway, chance: &mut fastrand::Rng) {
    let mut stopped = None;
    for _ in 0..60 {
        let now = gateway.engine.settings().clock.now();
        let device = ["a", "b", "c"][chance.usize(..3)];
        let topic = format!("sensors/{device}");
        let (some_rule, _) = QUERIES[chance.usize(..QUERIES.len())];
        match chance.u8(..30) {
            0 => gateway.restart().await,
            1 => {
                gateway.engine.shutdown().await.unwrap();
                pass(Duration::from_millis(chance.u64(1..40_000))).await;
                gateway.boot().await;
            }
            2 => gateway.post(&format!("/rules/{some_rule}/restart")).await,
            3 => gateway.send(&topic, &["not JSON".to_owned()], false).await,
            4 | 5 => match stopped.take() {
                Some(id) => gateway.post(&format!("/rules/{id}/start")).await,
                None => {
                    gateway.post(&format!("/rules/{some_rule}/stop")).await;
                    stopped = Some(some_rule);
                }
            },
            _ => {
                let count = chance.usize(1..4);
                let reading =
                    |_| json!({"device": device, "temp": chance.i64(20..40), "ts": now - chance.i64(0..2500)});
                gateway.publish(&topic, (0..count).map(reading)).await;
            }
        }
        let longest = [20, 1500, 1500, 12_000][chance.usize(..4)];
        pass(Duration::from_millis(chance.u64(1..longest))).await;
    }
    if let Some(id) = stopped {
        gateway.post(&format!("/rules/{id}/start")).await;
        pass(SECOND).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_backtest_of_unchanged_rules_gives_exactly_the_results_that_were_sent() {
    for seed in 0..4 {
        let mut gateway = gateway().await;
        gateway.sql("INSERT INTO devices (id, site) VALUES ('a', 'north'), ('b', 'south')").await;
        for (id, sql) in QUERIES {
            gateway.ok("POST /rules", definition(id, sql)).await;
        }
        live_a_while(&mut gateway, &mut fastrand::Rng::with_seed(seed)).await;
        let end = gateway.engine.settings().clock.now();
        let until = (end + 1).to_string();
        // Without their rules, all results are listed as differences.
        let pruning = json!({"files": {"all.sql": DEFINITIONS}, "prune": true, "show": 1000, "until": until});
        let listed = gateway.ok("POST /backtest", pruning).await;
        let respelt: Vec<_> = QUERIES.iter().map(|(id, sql)| definition(id, &format!("{sql} "))).collect();
        let compared = gateway.ok("POST /backtest", json!({"rules": respelt, "until": until})).await;

        for (id, _) in QUERIES {
            let sent = gateway.take(id);
            let played = listed["details"][id]["differences"].as_array().unwrap().iter().map(|it| it["row"].clone());
            assert!(!sent.is_empty(), "seed {seed}: `{id}` has sent nothing");
            assert_eq!(played.collect::<Vec<_>>(), sent, "seed {seed}: `{id}`");
            let total = sent.len() as u64;
            assert_eq!(compared["rules"][id], counts([total, total, 0, 0]), "seed {seed}: `{id}`");
        }
        gateway.engine.shutdown().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn rows_that_were_replayed_after_a_crash_are_played_too() {
    let mut gateway = gateway().await;
    gateway.rule("first", HOT, memory("cleaned"), Json::Null).await;
    gateway.rule("second", "SELECT * FROM cleaned", mqtt("out"), Json::Null).await;
    gateway.rule("stopped", HOT, mqtt("other"), Json::Null).await;
    gateway.post("/rules/stopped/stop").await;
    for temp in 40..45 {
        pass(Duration::from_millis(20)).await;
        gateway.publish("sensors/a", [json!({"device": "a", "temp": temp})]).await;
    }
    pass(Duration::from_millis(20)).await;
    gateway.crash(0).await;
    pass(SECOND).await;
    gateway.post("/rules/stopped/start").await;
    pass(SECOND).await;

    let expected =
        json!({"first": counts([5, 5, 0, 0]), "second": counts([5, 5, 0, 0]), "stopped": counts([0, 0, 0, 0])});
    assert_eq!(gateway.ok("POST /backtest", json!({})).await["rules"], expected);
}

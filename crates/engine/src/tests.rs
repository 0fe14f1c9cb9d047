//! The components together, on a simulated disk and with no connector.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use brooklet_connector::Registry;
use brooklet_core::clock::Clock;
use brooklet_store::{Section, SimulatedDisk, Store};
use futures_util::future::join_all;
use jiff::tz::TimeZone;
use serde_json::json;

use super::*;

const STREAM: &str = r#"CREATE STREAM s () WITH (TYPE="memory", DATASOURCE="in")"#;

async fn open(disk: &SimulatedDisk) -> Engine {
    let settings = Settings {
        limits: Limits::default(),
        zone: TimeZone::UTC,
        clock: Clock::virtual_from(0),
        data: std::env::temp_dir(),
        file_roots: Vec::new(),
        processors: Processors::default(),
        interpreter: None,
        assignment: Assignment::default(),
        history: Default::default(),
    };
    Engine::open(settings, Store::on(disk), Registry::default()).await.unwrap()
}

fn rule_writing(topic: &str) -> String {
    json!({"id": "r", "sql": "SELECT a FROM s", "actions": [{"memory": {"topic": topic}}]}).to_string()
}

#[tokio::test(start_paused = true)]
async fn concurrent_creates_if_not_exists_all_succeed_and_one_creates() {
    let engine = open(&SimulatedDisk::default()).await;
    let statements = [
        r#"CREATE STREAM IF NOT EXISTS s () WITH (TYPE="memory")"#,
        r#"CREATE TABLE IF NOT EXISTS t (id string) WITH (TYPE="memory", KEY="id")"#,
    ];
    for statement in statements {
        let outcomes = join_all((0..8).map(|_| engine.execute(statement))).await;
        let outcomes: Vec<_> = outcomes.into_iter().flat_map(Result::unwrap).collect();
        let count = |end: &str| {
            outcomes.iter().filter(|it| matches!(it, Outcome::Message(message) if message.ends_with(end))).count()
        };
        assert_eq!(count("is created."), 1);
        assert_eq!(count("already exists."), 7);
    }
}

#[tokio::test(start_paused = true)]
async fn the_hooks_of_a_failed_checkpoint_run_after_the_next() {
    let disk = SimulatedDisk::default();
    let engine = open(&disk).await;
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    engine.checkpoints().after_commit(Box::pin(async move { _ = counter.fetch_add(1, Ordering::SeqCst) }));
    engine.checkpoints().pending_writes().stage((Section::Checkpoint, "offset".to_owned(), Some(vec![1])));

    disk.fail_syncs(1);
    engine.checkpoint().await.unwrap_err();
    assert_eq!(calls.load(Ordering::SeqCst), 0);
    engine.checkpoint().await.unwrap();
    assert_eq!(calls.load(Ordering::SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn a_catalog_does_not_follow_later_changes() {
    let engine = open(&SimulatedDisk::default()).await;
    engine.execute(STREAM).await.unwrap();
    let before = engine.catalog();
    engine.create_rule(&rule_writing("out")).await.unwrap();

    assert_eq!(before.rule_count(), 0);
    assert!(before.graph().users("s").is_empty());
    assert_eq!(engine.catalog().graph().users("s"), ["r"]);
}

#[tokio::test(start_paused = true)]
async fn nobody_else_sees_a_draft() {
    let engine = open(&SimulatedDisk::default()).await;
    engine.execute(STREAM).await.unwrap();
    let mut draft = engine.in_transaction(|it| Box::pin(async move { Ok(it.draft()) })).await.unwrap();
    let path = checked_path(ConfKind::Sources, "memory", "drafted", None).unwrap();
    draft.change_sets(SetChanges::from([(path, Some(Default::default()))]));
    let definition = RuleDefinition::parse(&rule_writing("out"), None).unwrap();
    draft.put_rule(definition, Origin::Api, OnConflict::Refuse).unwrap();

    assert_eq!(draft.users("s"), ["r"]);
    let catalog = engine.catalog();
    assert!(catalog.graph().users("s").is_empty());
    assert!(catalog.conf_keys().get(ConfKind::Sources, "memory", "drafted").is_none());
}

#[tokio::test(start_paused = true)]
async fn a_change_that_is_refused_or_cannot_be_written_leaves_the_catalog_alone() {
    let disk = SimulatedDisk::default();
    let engine = open(&disk).await;
    engine.execute(STREAM).await.unwrap();
    let before = engine.catalog();

    let cycle = engine.create_rule(&rule_writing("in")).await.err().unwrap();
    assert!(cycle.to_string().contains("closes a cycle"), "{cycle}");
    disk.fail_syncs(1);
    assert!(engine.create_rule(&rule_writing("out")).await.is_err());
    assert!(Arc::ptr_eq(&before, &engine.catalog()));
}

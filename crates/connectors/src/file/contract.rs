//! The test that every connector passes.

use brooklet_connector::contract::{Contract, End};
use serde_json::json;

use crate::tests::{check, registry};

#[tokio::test(flavor = "multi_thread")]
async fn the_source_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rows.csv"), "n\n1\n2\n").unwrap();
    let props = json!({"fileType": "csv", "hasHeader": true, "interval": 5});
    let csv = End::direct("file", props).reading("rows.csv");
    Contract { registry: registry(None), folder: folder.path(), source: Some(csv), sink: None, relay: None }
        .check()
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sink_keeps_the_contract() {
    check(None, Some(End::direct("file", json!({"path": "out.jsonl"})).not_taking(["hasHeader"])), None).await;
}

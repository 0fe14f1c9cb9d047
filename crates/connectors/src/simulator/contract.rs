//! The test that every connector passes.

use brooklet_connector::contract::End;
use serde_json::json;

use crate::tests::check;

#[tokio::test(flavor = "multi_thread")]
async fn the_source_keeps_the_contract() {
    check(Some(End::direct("simulator", json!({"data": [{"n": 1}], "interval": 1}))), None, None).await;
}

//! The test that every connector passes.

use brooklet_connector::contract::End;
use serde_json::json;

use crate::tests::check;

#[tokio::test(flavor = "multi_thread")]
async fn the_sink_keeps_the_contract() {
    check(None, Some(End::direct("log", json!({}))), None).await;
}

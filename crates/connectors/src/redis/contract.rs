//! The test that every connector passes.

use brooklet_connector::contract::{End, Relay};
use serde_json::json;

use crate::servers::{PASSWORD, Product, Server};
use crate::tests::check;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn redis_sub_and_redis_pub_keep_the_contract() {
    let server = Server::start(Product::Redis);
    let relay = Relay::to(server.port).await;
    let source = json!({"address": relay.address, "password": PASSWORD, "channels": ["rows"]});
    let sink = json!({"address": relay.address, "password": PASSWORD, "channel": "rows"});
    check(Some(End::relayed("redisSub", source)), Some(End::relayed("redisPub", sink)), Some(relay)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn the_redis_sink_keeps_the_contract() {
    let server = Server::start(Product::Redis);
    let relay = Relay::to(server.port).await;
    let sink = json!({"addr": relay.address, "password": PASSWORD, "key": "latest"});
    check(None, Some(End::relayed("redis", sink)), Some(relay)).await;
}

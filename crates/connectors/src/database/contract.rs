//! The test that every connector passes.

use brooklet_connector::contract::{End, Relay};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use crate::servers::{PASSWORD, Product, Server};
use crate::tests::check;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_stream_and_a_sink_keep_the_contract() {
    let server = Server::start(Product::Postgres);
    server.run("CREATE TABLE numbers (n bigint); GRANT INSERT ON numbers TO gateway");
    let relay = Relay::to(server.port).await;
    let password = utf8_percent_encode(PASSWORD, NON_ALPHANUMERIC);
    let dburl = format!("postgres://gateway:{password}@{}/plant?sslmode=disable", relay.address);
    let query = json!({"table": "numbers", "indexFields": [{"indexField": "n"}]});
    let source = json!({"dburl": dburl, "interval": 5, "internalSqlQueryCfg": query});
    let sink = json!({"dburl": dburl, "table": "numbers"});
    check(Some(End::relayed("sql", source)), Some(End::relayed("sql", sink)), Some(relay)).await;
}

//! `brooklet clients`.

use jiff::tz::TimeZone;
use serde_json::Value as Json;

use super::client::Remote;
use super::server_zone;
use crate::cli::Failure;
use crate::cli::output::{self, cell};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    remote: Remote,
}

pub fn run(Arguments { remote }: &Arguments) -> Result<(), Failure> {
    let reply = remote.client()?.get("/clients")?;
    if remote.json {
        return output::line(reply.text()?);
    }
    let zone = server_zone(&reply);
    let clients: Vec<Json> = reply.json()?;
    let rows = Vec::from_iter(clients.iter().map(|client| row(client, &zone)));
    output::table(&["CLIENT", "USER", "ADDRESS", "OVER", "MQTT", "SINCE", "SUBSCRIPTIONS", "QUEUED"], &rows)
}

fn row(client: &Json, zone: &TimeZone) -> Vec<String> {
    vec![
        cell(&client["clientId"]),
        cell(&client["user"]),
        cell(&client["address"]),
        cell(&client["transport"]),
        cell(&client["protocol"]),
        output::time(zone, client["connectedAt"].as_i64().unwrap_or(0)),
        cell(&client["subscriptionCount"]),
        cell(&client["queued"]),
    ]
}

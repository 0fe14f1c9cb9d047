//! The redisPub sink.

use std::sync::Arc;

use brooklet_core::data::{EncodedMessage, RowError};
use brooklet_core::settings::{Props, SettingError};

use super::take_client;
use super::writer::{Commands, RedisSink, Request};
use brooklet_connector::Sink;

struct Publish {
    channel: String,
}

pub fn publisher(props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
    let database = props.take_or("db", 0)?;
    let commands = Arc::new(Publish { channel: props.require("channel")? });
    Ok(Box::new(RedisSink { client: take_client(props, database)?, commands }))
}

impl Commands for Publish {
    const STORES_ROWS: bool = false;

    fn destination(&self) -> Option<&str> {
        Some(&self.channel)
    }

    fn is_by_row(&self) -> bool {
        self.channel.contains("{{")
    }

    fn request(&self, message: EncodedMessage<'_>) -> Result<Request, RowError> {
        let mut command = redis::cmd("PUBLISH");
        command.arg(if self.is_by_row() { message.destination } else { &self.channel }).arg(message.payload);
        Ok(Request { commands: vec![command], removes: false })
    }
}

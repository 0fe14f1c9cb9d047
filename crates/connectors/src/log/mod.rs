//! A sink that writes each message to the server's log.
//!
//! Invariant: a message is one line, whatever it holds, so a device can neither forge log lines
//! nor send codes to a terminal.

mod connector;
#[cfg(test)]
pub(crate) mod contract;
pub(crate) mod descriptor;

use std::fmt::{self, Write};
use std::sync::Arc;

use brooklet_core::data::EncodedMessages;

pub(crate) use self::connector::register;
use brooklet_connector::{BoxFuture, Connectivity, DeliveryError, DeliveryProgress, Sink, Transport};

/// The sink, and its own transport.
#[derive(Clone)]
pub(super) struct Log {
    /// `None` logs nothing.
    pub rule_id: Option<Arc<str>>,
}

impl Sink for Log {
    fn is_local(&self) -> bool {
        true
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        connectivity.up();
        Box::new(self.clone())
    }
}

impl Transport for Log {
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            if let Some(rule_id) = &self.rule_id {
                for message in messages.iter().skip(progress.settled) {
                    tracing::info!("sink result for rule {rule_id}: {}", OneLine(message.payload));
                }
            }
            progress.settled = messages.len();
            Ok(())
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

struct OneLine<'a>(&'a [u8]);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                // The ranges hold Unicode's line separators and its changes of direction.
                if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                    write!(f, "{}", character.escape_default())?;
                } else {
                    f.write_char(character)?;
                }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_stays_on_one_line() {
        let message = ["{\"é\":1}\r\n\x1b[2J\u{202e}".as_bytes(), b"\xff"].concat();
        assert_eq!(OneLine(&message).to_string(), r#"{"é":1}\r\n\u{1b}[2J\u{202e}\xff"#);
    }
}

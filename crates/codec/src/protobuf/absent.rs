//! Stands in for `message.rs` in a build without the cargo feature, where no schema compiles.

use brooklet_core::data::{Batch, Envelope, RowError, RowRef};
use brooklet_core::settings::{Limits, SettingError};

use super::Schemas;

pub enum Compiled {}

#[derive(Clone, Debug)]
pub enum MessageType {}

/// Not an empty enum, which would have the code that makes one reported as unreachable.
#[derive(Debug)]
pub struct MessageReader(MessageType);

impl Compiled {
    pub fn new(_name: &str, _schemas: &Schemas) -> Result<Self, SettingError> {
        Err(SettingError::unsupported("protobuf", "protobuf"))
    }

    pub fn schemas(&self) -> Vec<String> {
        match *self {}
    }

    pub fn message(&self, _name: &str) -> Result<MessageType, SettingError> {
        match *self {}
    }
}

impl MessageType {
    pub fn reader(&self, _limits: &Limits) -> MessageReader {
        match *self {}
    }

    pub fn write(&self, _row: RowRef<'_>, _out: &mut Vec<u8>) -> Result<(), RowError> {
        match *self {}
    }
}

impl MessageReader {
    pub fn read(&mut self, _payload: &[u8], _envelope: Envelope<'_>, _out: &mut Batch) -> Result<(), RowError> {
        match self.0 {}
    }
}

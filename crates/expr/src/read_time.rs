//! Reading a `DATETIME` column as a time, where its rows hold it as the device wrote it.

use brooklet_core::data::{EventRef, RowError, Value};

use super::node::{Expr, Node};
use super::{Context, TimeReader};

#[derive(Clone, Debug)]
pub(super) struct ReadTime {
    pub operand: Expr,
    pub reader: TimeReader,
    keeps_numbers: bool,
}

impl Expr {
    /// The value as a datetime. Null stays null, and anything else that is no time fails its row.
    pub fn read_as_time(self, reader: TimeReader) -> Self {
        Self(Node::ReadTime(Box::new(ReadTime { operand: self.used_as_number(), reader, keeps_numbers: false })))
    }

    /// As [`Expr::read_as_time`], but a number stays a number.
    pub fn read_text_as_time(self, reader: TimeReader) -> Self {
        match self.as_constant() {
            // A time of day means today, which the comparison works out for each row.
            Some(text @ Value::Str(_)) => reader.read(text).map_or(self, |time| Self(Node::Folded(time.into()))),
            Some(_) => self,
            None => {
                Self(Node::ReadTime(Box::new(ReadTime { operand: self.used_as_number(), reader, keeps_numbers: true })))
            }
        }
    }
}

impl ReadTime {
    pub fn eval(&mut self, event: &EventRef<'_>, cx: &Context<'_>) -> Result<Value, RowError> {
        let value = self.operand.on(event, cx)?;
        if value.is_null() || (self.keeps_numbers && value.as_number().is_some()) {
            return Ok(value.into_owned());
        }
        self.reader.read_near(&value, event.envelope.time).map(Value::Time)
    }
}

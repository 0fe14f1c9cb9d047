//! Why some text is not JSON, and where.

use brooklet_core::data::RowError;

use crate::decoding::payload_fault;

/// What a step of the parser gives: where the text goes on. Boxed, so that it fits in registers.
pub type Step = Result<usize, Box<Problem>>;

pub struct Problem {
    at: usize,
    cause: Cause,
}

pub enum Cause {
    Expected(&'static str),
    NumberOutOfRange,
    TooDeep(usize),
}

impl Cause {
    #[cold]
    pub fn at(self, at: usize) -> Box<Problem> {
        Box::new(Problem { at, cause: self })
    }
}

#[cold]
pub fn expected(what: &'static str, at: usize) -> Box<Problem> {
    Cause::Expected(what).at(at)
}

impl Problem {
    #[cold]
    pub fn explain(&self, text: &str) -> RowError {
        let byte = self.at + 1;
        let reason = match self.cause {
            Cause::Expected(what) => match text.get(self.at..).and_then(|rest| rest.chars().next()) {
                Some(found) => format!("invalid JSON: expected {what} at byte {byte}, not {found:?}"),
                None => format!("invalid JSON: expected {what}, but the text ends"),
            },
            Cause::NumberOutOfRange => format!("the number at byte {byte} is too large for a 64-bit float"),
            Cause::TooDeep(limit) => {
                format!("the JSON nests more than {limit} deep; flatten it, or raise limits.json_depth")
            }
        };
        payload_fault(reason, text.as_bytes())
    }
}

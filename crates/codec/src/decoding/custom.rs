//! Payloads whose layout belongs to a connector, and not to a stream's `FORMAT`.

use std::fmt::Debug;

use brooklet_core::data::{Batch, Envelope, RowError};
use brooklet_core::settings::Limits;

/// Turns the payloads of one source into rows.
pub trait PayloadReader: Debug + Send + Sync {
    /// Adds the payload's rows to `out`. An error becomes a fault that holds the payload.
    fn read(&mut self, payload: &[u8], envelope: Envelope<'_>, out: &mut Batch) -> Result<(), RowError>;
}

/// Makes the reader of a source that opens.
pub type NewPayloadReader = fn(&Limits) -> Box<dyn PayloadReader>;

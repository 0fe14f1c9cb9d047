//! What a fuzzer drives: a host's reading of a node's payloads.

use brooklet_core::data::Batch;

use super::host::{Births, Reader, Reading, Scope};

/// Reads `input` as each type of message in turn, so that its data meets its own birth. Returns how many rows came of it.
pub fn payload(input: &[u8]) -> usize {
    let Ok(scope) = Scope::parse("g") else { return 0 };
    let reading = Reading { scope, gives_births: true, gives_deaths: true, time_column: None, rebirth_interval: None };
    let mut reader = Reader::new(reading, Births::default());
    let mut batch = Batch::default();
    for path in ["NBIRTH/n", "NDATA/n", "DBIRTH/n/d", "DDATA/n/d", "DDEATH/n/d", "NDEATH/n"] {
        reader.read(&format!("spBv1.0/g/{path}"), input, 0, &mut batch);
    }
    batch.row_count()
}

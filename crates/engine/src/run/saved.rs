//! What a rule keeps from one run for the next: operator state, where its sources had got to, and the retained
//! messages that it has had.
//!
//! A record that a crash has left may end in the steps that the rule took after its snapshot.

use brooklet_connector::{Connector, SourceOffset};
use brooklet_core::data::{StateError, StateReader, StateWriter};
use brooklet_plan::{Digest, Kept, Pipeline};

use super::recovery::{Step, guarded};
use crate::bus::HadRetained;
use crate::past::warm_up::Seam;

/// Starts a record. One of format 1 starts with the text of its query instead.
pub const MARK: &[u8] = b"2";

#[derive(Default)]
pub struct Restored<'a> {
    pub kept: Kept,
    /// One for each input, or none.
    pub offsets: Vec<Option<SourceOffset>>,
    /// One for each input, or none.
    pub retained: Vec<HadRetained>,
    /// Set where the record is of this very query, and so is what it would save itself.
    pub snapshot: Option<&'a [u8]>,
}

/// `None` for a pipeline with nothing to keep.
pub fn snapshot(pipeline: &Pipeline) -> Option<Vec<u8>> {
    pipeline.is_stateful().then(|| {
        let mut into = StateWriter::default();
        pipeline.snapshot(&mut into);
        into.into_bytes()
    })
}

/// `query` is the meaning of the rule's plan. `None` where there is nothing to keep, so that stopping such a rule writes nothing.
pub fn record(
    query: Digest,
    offsets: &[Option<SourceOffset>],
    retained: &[HadRetained],
    snapshot: Option<&[u8]>,
) -> Option<Vec<u8>> {
    let has_had_retained = retained.iter().any(|had| !had.fingerprints().is_empty());
    (snapshot.is_some() || has_had_retained || offsets.iter().any(Option::is_some))
        .then(|| start_record(query, offsets, retained, snapshot.unwrap_or_default()).into_bytes())
}

fn start_record(
    query: Digest,
    offsets: &[Option<SourceOffset>],
    retained: &[HadRetained],
    snapshot: &[u8],
) -> StateWriter {
    let mut into = StateWriter::default();
    into.put_bytes(MARK);
    into.put(&query);
    into.put_all(offsets.iter());
    into.put_all(retained.iter());
    into.put_bytes(snapshot);
    into
}

/// The record of a rule whose warm-up is not over. It has no snapshot, and ends in the `seam`.
pub fn warm_up_record(
    query: Digest,
    offsets: &[Option<SourceOffset>],
    retained: &[HadRetained],
    seam: &Seam,
) -> Vec<u8> {
    let mut into = start_record(query, offsets, retained, &[]);
    into.put(seam);
    into.into_bytes()
}

/// Where history ends for the rule, if `record` is a [`warm_up_record`].
pub fn seam_of(record: &[u8]) -> Option<Seam> {
    let (_, snapshot, mut rest) = split(record).ok()?;
    snapshot.is_empty().then(|| rest.get().ok())?
}

/// The query of a record, its snapshot, and what follows that.
fn split(record: &[u8]) -> Result<(Digest, &[u8], StateReader<'_>), StateError> {
    let mut from = StateReader::new(record);
    if from.get_bytes()? != MARK {
        return Err(StateError("it is of no known format"));
    }
    let query = from.get()?;
    from.get::<Vec<Option<SourceOffset>>>()?;
    from.get::<Vec<HadRetained>>()?;
    let snapshot = from.get_bytes()?;
    Ok((query, snapshot, from))
}

/// What adds `steps` to a record, when it is appended to that.
pub(super) fn steps(steps: &[Step]) -> Vec<u8> {
    let mut run = StateWriter::default();
    run.put_all(steps.iter());
    let mut into = StateWriter::default();
    into.put_bytes(run.as_bytes());
    into.into_bytes()
}

/// Whether `record` is of `query`, and ends in steps.
pub fn has_steps_of(record: &[u8], query: Digest) -> bool {
    split(record).is_ok_and(|(saved, snapshot, rest)| saved == query && !snapshot.is_empty() && !rest.is_finished())
}

/// Takes the steps again that end a record. Those of an input that the rule has lost are left out.
fn repeat_steps(mut from: StateReader<'_>, pipeline: &mut Pipeline, inputs: usize) -> Result<(), StateError> {
    while !from.is_finished() {
        let steps: Vec<Step> = StateReader::new(from.get_bytes()?).get()?;
        for step in steps.iter().filter(|step| !matches!(step, Step::Push { input, .. } if *input >= inputs)) {
            // A step fails only for a limit that has been lowered since, which the next row reports.
            _ = guarded(|| step.repeat(pipeline)).map_err(|_| StateError("a step cannot be taken again"))?;
        }
    }
    Ok(())
}

/// Another query that keeps none of the state reads its input afresh, except for what a connector keeps.
/// `connectors` has that of each input.
pub fn restore<'a>(
    record: &'a [u8],
    query: Digest,
    pipeline: &mut Pipeline,
    connectors: &[Option<&dyn Connector>],
) -> Result<Restored<'a>, StateError> {
    let mut from = StateReader::new(record);
    if from.get_bytes()? != MARK {
        return Err(StateError("it is of no known format"));
    }
    let is_same_query = from.get::<Digest>()? == query;
    let offsets: Vec<Option<SourceOffset>> = from.get()?;
    let retained: Vec<HadRetained> = from.get()?;
    let snapshot = Some(from.get_bytes()?).filter(|bytes| !bytes.is_empty());
    let kept = snapshot.map(|bytes| pipeline.restore(&mut StateReader::new(bytes), is_same_query)).transpose()?;
    if !from.is_finished() && kept.is_some_and(|kept| kept != Kept::Nothing) {
        repeat_steps(from, pipeline, connectors.len())?;
        return Ok(Restored { kept: kept.unwrap_or_default(), offsets, retained, snapshot: None });
    }
    Ok(match (kept.unwrap_or_default(), is_same_query) {
        (Kept::Nothing, false) => Restored { offsets: for_new_query(&offsets, connectors), ..Restored::default() },
        (kept, false) => Restored { kept, offsets, retained, snapshot: None },
        (Kept::Nothing, true) if snapshot.is_none() => Restored { kept: Kept::All, offsets, retained, snapshot },
        (kept, true) => Restored { kept, offsets, retained, snapshot: snapshot.filter(|_| kept == Kept::All) },
    })
}

fn for_new_query(offsets: &[Option<SourceOffset>], connectors: &[Option<&dyn Connector>]) -> Vec<Option<SourceOffset>> {
    let inputs = offsets.iter().zip(connectors);
    inputs.map(|(offset, &connector)| connector?.offset_for_new_query(offset.as_ref()?)).collect()
}

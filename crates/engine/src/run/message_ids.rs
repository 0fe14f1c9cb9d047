//! Ids by which a receiver drops the messages that a replay sends again.
//!
//! An id is a place in the sink's output, and a digest of the message. Invariant: no two messages of one
//! history have the same place. So where a replay takes another course, a message may repeat, but none is
//! mistaken for another and lost.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use brooklet_codec::MessageEncoder;
use brooklet_connector::Connectivity;
use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{
    Batch, EncodedMessage, EncodedMessages, Entry, Meta, RowError, StateReader, StateWriter, Timestamp,
};
use sha2::{Digest, Sha256};

/// What a rule's places go by. The first two need nothing from the disk, so another node gives the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbering {
    /// The sequence of the input's message, where each row goes its own way.
    Origin,
    /// Event time, where all the input is from logs.
    Time,
    /// A count, which a checkpoint keeps.
    Count,
    /// A count that starts afresh with each run, since new input would take the places of what was lost.
    Run,
}

const NO_ANCHOR: (i64, Timestamp) = (i64::MIN, 0);

pub struct MessageIds {
    numbering: Numbering,
    /// Sets this action apart from all others that write to the receiver.
    scope: String,
    inputs: Vec<Arc<Connectivity>>,
    state: State,
    /// Of the last row, which may still be held for a batch.
    latest: Option<(i64, Timestamp)>,
    recent: Option<Recent>,
    unnumbered: EncodedMessages,
}

#[derive(Clone, Copy)]
struct State {
    token: u64,
    /// A sequence or a time, and when the message of that sequence was stored.
    anchor: (i64, Timestamp),
    count: u64,
}

/// An event time, and the digest of a message.
type Content = (i64, u64);

/// How often each of the latest messages has come. The order of a join's results depends on how its inputs
/// happened to mix, so there a place is the count of equal messages before it.
struct Recent {
    counts: BTreeMap<Content, u64>,
    /// Up to here, the counts are no longer known.
    forgotten: Content,
}

impl Recent {
    const MAX_COUNT: usize = 4096;

    fn count(&mut self, content: Content) -> Option<u64> {
        if content <= self.forgotten {
            return None;
        }
        let count = *self.counts.entry(content).and_modify(|count| *count += 1).or_default();
        if self.counts.len() > Self::MAX_COUNT {
            self.forgotten = self.counts.pop_first()?.0;
        }
        Some(count)
    }
}

impl MessageIds {
    pub fn new(numbering: Numbering, scope: String, inputs: Vec<Arc<Connectivity>>, saved: Option<&[u8]>) -> Self {
        let mut saved = StateReader::new(saved.filter(|_| numbering != Numbering::Run).unwrap_or_default());
        let ((token, count), anchor) = saved.get().unwrap_or(((fastrand::u64(..), 0), NO_ANCHOR));
        let recent = (numbering == Numbering::Time && inputs.len() > 1).then(|| {
            let unknown = ((anchor.0, u64::MAX), Vec::new());
            let (forgotten, counts): (Content, Vec<(Content, u64)>) = saved.get().unwrap_or(unknown);
            Recent { counts: counts.into_iter().collect_map(), forgotten }
        });
        let state = State { token, anchor, count };
        Self { numbering, scope, inputs, state, latest: None, recent, unnumbered: EncodedMessages::default() }
    }

    pub fn save(&self) -> Vec<u8> {
        let mut into = StateWriter::default();
        let State { token, anchor, count } = self.state;
        into.put(&((token, count), anchor));
        if let Some(Recent { counts, forgotten }) = &self.recent {
            into.put(&(*forgotten, Vec::from_iter(counts.iter().map(|(&content, &count)| (content, count)))));
        }
        into.into_bytes()
    }

    /// As [`MessageEncoder::shape_noting`], with each encoded message's id as its attributes. `also_note` is told of
    /// the new messages only.
    pub fn shape(
        &mut self,
        (encoder, results): (&mut MessageEncoder, &Batch),
        now: Timestamp,
        (out, errors): (&mut EncodedMessages, &mut Vec<RowError>),
        mut also_note: impl FnMut(Entry<'_>, usize),
    ) {
        let mut anchors = Vec::new();
        let numbering = self.numbering;
        let latest = &mut self.latest;
        let note = |entry: Entry<'_>, messages: usize| {
            *latest = anchor_of(entry, numbering).or(*latest);
            anchors.resize(messages, *latest);
            also_note(entry, messages);
        };
        encoder.shape_noting(results, now, (&mut self.unnumbered, errors), note);
        self.number(&anchors, out);
    }

    pub fn flush(&mut self, encoder: &mut MessageEncoder, out: &mut EncodedMessages, errors: &mut Vec<RowError>) {
        encoder.flush(&mut self.unnumbered, errors);
        self.number(&vec![self.latest; self.unnumbered.len()], out);
    }

    fn number(&mut self, anchors: &[Option<(i64, Timestamp)>], out: &mut EncodedMessages) {
        let mut scope = Sha256::new_with_prefix(&self.scope);
        let mut id = String::new();
        let state = &mut self.state;
        match self.numbering {
            Numbering::Origin => {}
            Numbering::Time => self.inputs.iter().for_each(|input| scope.update(input.log_name().to_le_bytes())),
            Numbering::Count | Numbering::Run => scope.update(state.token.to_le_bytes()),
        }
        for (position, message) in self.unnumbered.iter().enumerate() {
            // A group gets earlier messages again, so there any other sequence is a new start.
            let is_new =
                |new: &(i64, _)| *new > state.anchor || (self.numbering == Numbering::Origin && *new != state.anchor);
            let own = anchors.get(position).copied().flatten();
            (state.anchor, state.count) = match own.filter(is_new) {
                Some(new) => (new, 0),
                None => (state.anchor, state.count + 1),
            };
            let mut digest = scope.clone().chain_update(state.anchor.1.to_le_bytes());
            // Before its first row, every node of a group is at the same place.
            if self.numbering == Numbering::Origin && state.anchor == NO_ANCHOR {
                digest.update(state.token.to_le_bytes());
            }
            [message.destination.as_bytes(), b"\0", message.payload].iter().for_each(|part| digest.update(part));
            let digest = digest.finalize().iter().take(8).fold(0, |number, &byte| number << 8 | u64::from(byte));
            id.clear();
            _ = match own.and_then(|(time, _)| Some((time, self.recent.as_mut()?.count((time, digest))?))) {
                Some((time, count)) => write!(id, "{time}+{count}-{digest:016x}"),
                None => write!(id, "{}-{}-{digest:016x}", state.anchor.0.max(0), state.count),
            };
            out.push(EncodedMessage { attributes: &id, ..message });
        }
        out.hops = out.hops.max(self.unnumbered.hops);
        self.unnumbered.clear();
    }
}

fn anchor_of(entry: Entry<'_>, numbering: Numbering) -> Option<(i64, Timestamp)> {
    let Entry::Row { event, .. } = entry else { return None };
    match (numbering, event.envelope.meta.map(|meta| &**meta)) {
        (Numbering::Origin, Some(&Meta::Nats { stored: Some((sequence, time)), .. })) => {
            Some((sequence.try_into().ok()?, time))
        }
        (Numbering::Time, _) if event.envelope.time > 0 => Some((event.envelope.time, 0)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use foldhash::HashSet;
    use jiff::tz::TimeZone;

    use super::*;
    use brooklet_codec::{Schemas, SinkEncoding, Target, TargetKind};
    use brooklet_core::data::{Envelope, Row, Value};
    use brooklet_core::settings::{Limits, Props};

    fn numbered(numbering: Numbering, saved: Option<&[u8]>) -> MessageIds {
        MessageIds::new(numbering, "rule".to_owned(), Vec::new(), saved)
    }

    /// One row for each number, which is its sequence and its time. All have the value `level`.
    fn send(ids: &mut MessageIds, numbers: &[u64], level: i64) -> Vec<String> {
        let kind = TargetKind::Other;
        let zone = TimeZone::UTC;
        let target = Target { destination: None, attributes: Vec::new(), kind, send_error: false, zone };
        let encoding =
            SinkEncoding::new(&mut Props::default(), target, &Limits::default(), &Schemas::default()).unwrap();
        let row = Row::from_pairs([("level", Value::Int(level))]);
        let mut out = EncodedMessages::default();
        for &number in numbers {
            let meta = Arc::new(Meta::Nats { subject: "in".into(), stored: Some((number, 5)) });
            let batch = Batch::of_rows([&row], Envelope { meta: Some(&meta), ..Envelope::at(number as i64) });
            ids.shape((&mut encoding.messages(), &batch), 0, (&mut out, &mut Vec::new()), |_, _| {});
        }
        out.iter().map(|message| message.attributes.to_owned()).collect()
    }

    #[test]
    fn equal_messages_have_different_ids_and_a_replay_has_the_same() {
        for numbering in [Numbering::Origin, Numbering::Time, Numbering::Count] {
            let mut ids = numbered(numbering, None);
            let before = send(&mut ids, &[1, 2, 2], 7);
            let saved = ids.save();
            let after = send(&mut ids, &[2, 3], 7);
            assert_eq!(before.iter().chain(&after).collect::<HashSet<_>>().len(), 5, "{numbering:?}");
            assert_eq!(send(&mut numbered(numbering, Some(&saved)), &[2, 3], 7), after);
            assert_ne!(send(&mut numbered(numbering, Some(&saved)), &[2], 8)[0], after[0]);
        }
    }

    #[test]
    fn only_places_in_a_log_are_the_same_on_another_node() {
        let agree = |numbering| {
            send(&mut numbered(numbering, None), &[1, 2, 3], 7)[2..] == send(&mut numbered(numbering, None), &[3], 7)
        };
        assert_eq!([Numbering::Origin, Numbering::Time, Numbering::Count].map(agree), [true, true, false]);
        let saved = numbered(Numbering::Run, None).save();
        let [first, second] = [(); 2].map(|()| send(&mut numbered(Numbering::Run, Some(&saved)), &[1], 7));
        assert_ne!(first, second);
    }

    #[test]
    fn the_results_of_a_join_have_their_ids_in_any_order() {
        let joined = |saved| MessageIds::new(Numbering::Time, "rule".to_owned(), vec![Arc::default(); 2], saved);
        let mut first = joined(None);
        let before = send(&mut first, &[5, 9], 7);
        let saved = first.save();
        let ids = HashSet::from_iter(before.into_iter().chain(send(&mut joined(Some(&saved)), &[5, 7], 7)));
        assert_eq!(ids.len(), 4);
        assert_eq!(HashSet::from_iter(send(&mut joined(None), &[9, 7, 5, 5], 7)), ids);

        let twice: Vec<_> = (0..2).flat_map(|_| 1..=Recent::MAX_COUNT as u64 + 10).collect();
        assert_eq!(HashSet::from_iter(send(&mut joined(None), &twice, 7)).len(), twice.len());
    }

    #[test]
    fn time_that_goes_back_repeats_no_place() {
        let ids = send(&mut numbered(Numbering::Time, None), &[5, 9, 5, 9], 7);
        assert_eq!(ids.iter().collect::<HashSet<_>>().len(), 4);
    }
}

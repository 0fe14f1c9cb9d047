//! Encoded messages with the times at which their input arrived.

use brooklet_core::data::{EncodedMessage, EncodedMessages, Persist, StateError, StateReader, StateWriter, Timestamp};

/// The arrival of a message that data format 1 stored, without one. It is older than any `expiry`.
pub const UNKNOWN_ARRIVAL: Timestamp = 0;

/// Starts a stored run of messages that has times. One of format 1 starts with its hops, which fit a byte.
const HAS_TIMES: u16 = 256;

/// One message, and when the input that it was made of arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedMessage<'a> {
    pub encoded: EncodedMessage<'a>,
    pub arrival: Timestamp,
}

/// A run of messages in the order in which they are to be delivered.
#[derive(Clone, Debug, Default)]
pub struct TimedMessages {
    encoded: EncodedMessages,
    /// One for each message.
    arrivals: Vec<Timestamp>,
}

impl TimedMessages {
    pub fn encoded(&self) -> &EncodedMessages {
        &self.encoded
    }

    pub fn len(&self) -> usize {
        self.encoded.len()
    }

    pub fn is_empty(&self) -> bool {
        self.encoded.is_empty()
    }

    /// Roughly the memory that they take.
    pub fn bytes(&self) -> usize {
        self.encoded.bytes() + size_of_val(self.arrivals.as_slice())
    }

    pub fn get(&self, index: usize) -> TimedMessage<'_> {
        TimedMessage { encoded: self.encoded.get(index), arrival: self.arrivals[index] }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = TimedMessage<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn earliest_arrival(&self) -> Option<Timestamp> {
        self.arrivals.iter().copied().min()
    }

    pub fn push(&mut self, message: TimedMessage<'_>) {
        self.encoded.push(message.encoded);
        self.arrivals.push(message.arrival);
    }

    /// Lets `write` add messages, and the arrivals of as many as it knows. The others get `arrival`.
    pub fn write(&mut self, arrival: Timestamp, write: impl FnOnce(&mut EncodedMessages, &mut Vec<Timestamp>)) {
        write(&mut self.encoded, &mut self.arrivals);
        self.arrivals.resize(self.encoded.len(), arrival);
    }

    pub fn clear(&mut self) {
        self.encoded.clear();
        self.arrivals.clear();
    }

    /// A copy of the messages whose positions `is_kept` accepts. It is asked in order.
    pub fn filtered(&self, mut is_kept: impl FnMut(usize) -> bool) -> Self {
        let mut kept = Self::default();
        kept.encoded.hops = self.encoded.hops;
        (0..self.len()).filter(|&index| is_kept(index)).for_each(|index| kept.push(self.get(index)));
        kept
    }
}

impl<'a> FromIterator<TimedMessage<'a>> for TimedMessages {
    fn from_iter<I: IntoIterator<Item = TimedMessage<'a>>>(messages: I) -> Self {
        let mut all = Self::default();
        messages.into_iter().for_each(|message| all.push(message));
        all
    }
}

impl Persist for TimedMessages {
    fn save(&self, into: &mut StateWriter) {
        into.put(&HAS_TIMES);
        into.put(&self.encoded);
        let mut previous = 0;
        for &arrival in &self.arrivals {
            into.put(&arrival.wrapping_sub(previous));
            previous = arrival;
        }
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        if StateReader::new(from.unread()).get::<u16>()? != HAS_TIMES {
            let encoded: EncodedMessages = from.get()?;
            return Ok(Self { arrivals: vec![UNKNOWN_ARRIVAL; encoded.len()], encoded });
        }
        from.get::<u16>()?;
        let encoded: EncodedMessages = from.get()?;
        let mut arrivals = Vec::with_capacity(encoded.len());
        let mut arrival: Timestamp = 0;
        for _ in 0..encoded.len() {
            arrival = arrival.wrapping_add(from.get()?);
            arrivals.push(arrival);
        }
        Ok(Self { encoded, arrivals })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_read_back_with_their_times_and_those_of_format_1_without() {
        let encoded = EncodedMessage { destination: "a/b", attributes: "{}", payload: b"1" };
        let timed = TimedMessages::from_iter([9_000, 7_000].map(|arrival| TimedMessage { encoded, arrival }));
        let mut untimed = timed.encoded().clone();
        untimed.hops = u8::MAX;
        let mut into = StateWriter::default();
        into.put(&untimed);
        into.put(&timed);

        let (old, new): (TimedMessages, TimedMessages) = StateReader::new(into.as_bytes()).get().unwrap();
        assert_eq!(Vec::from_iter(old.iter()), [TimedMessage { encoded, arrival: UNKNOWN_ARRIVAL }; 2]);
        assert_eq!(old.encoded().hops, u8::MAX);
        assert!(new.iter().eq(timed.iter()));
    }
}

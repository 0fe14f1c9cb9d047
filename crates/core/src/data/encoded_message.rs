//! Encoded messages on their way to a sink, packed so that one costs no allocation.

use super::{Persist, StateError, StateReader, StateWriter};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EncodedMessage<'a> {
    /// The rendered topic or path. Empty where the sink's is fixed.
    pub destination: &'a str,
    /// The sink's other rendered properties, as a JSON object. Empty where none is a template.
    pub attributes: &'a str,
    pub payload: &'a [u8],
}

#[derive(Clone, Copy, Debug, Default)]
struct Ends {
    destination: usize,
    attributes: usize,
    payload: usize,
}

#[derive(Clone, Debug, Default)]
pub struct EncodedMessages {
    ends: Vec<Ends>,
    addresses: String,
    payloads: Vec<u8>,
    /// As [`Batch::hops`](super::Batch::hops).
    pub hops: u8,
}

impl EncodedMessages {
    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.addresses.len() + self.payloads.len() + size_of_val(self.ends.as_slice())
    }

    pub fn clear(&mut self) {
        self.ends.clear();
        self.addresses.clear();
        self.payloads.clear();
        self.hops = 0;
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> EncodedMessage<'_> {
        let before = index.checked_sub(1).map_or_else(Ends::default, |previous| self.ends[previous]);
        let ends = self.ends[index];
        EncodedMessage {
            destination: &self.addresses[before.attributes..ends.destination],
            attributes: &self.addresses[ends.destination..ends.attributes],
            payload: &self.payloads[before.payload..ends.payload],
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = EncodedMessage<'_>> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn push(&mut self, message: EncodedMessage<'_>) {
        self.payloads.extend_from_slice(message.payload);
        self.seal(message.destination, message.attributes);
    }

    /// Adds the payload that `write` appends to the buffer, or nothing if it fails.
    #[inline]
    pub fn push_with<E>(
        &mut self,
        destination: &str,
        attributes: &str,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let start = self.payloads.len();
        write(&mut self.payloads).inspect_err(|_| self.payloads.truncate(start))?;
        self.seal(destination, attributes);
        Ok(())
    }

    #[inline]
    fn seal(&mut self, destination: &str, attributes: &str) {
        // Most encoded messages have neither, and copying nothing is still a call.
        let mut append = |text: &str| {
            if !text.is_empty() {
                self.addresses.push_str(text);
            }
            self.addresses.len()
        };
        let destination = append(destination);
        let attributes = append(attributes);
        self.ends.push(Ends { destination, attributes, payload: self.payloads.len() });
    }
}

impl Persist for EncodedMessages {
    fn save(&self, into: &mut StateWriter) {
        into.put(&(self.hops, self.len()));
        for message in self.iter() {
            into.put_bytes(message.destination.as_bytes());
            into.put_bytes(message.attributes.as_bytes());
            into.put_bytes(message.payload);
        }
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let (hops, count): (u8, usize) = from.get()?;
        let mut messages = Self { hops, ..Self::default() };
        for _ in 0..count {
            let destination = from.get_str()?;
            let attributes = from.get_str()?;
            messages.push(EncodedMessage { destination, attributes, payload: from.get_bytes()? });
        }
        Ok(messages)
    }
}

//! A cursor over a packet's body, which reads MQTT's data types.

use super::{Reason, Version, property};

pub type Decoded<T> = Result<T, Reason>;

const CUT_SHORT: Reason = Reason::malformed("a packet ends in the middle of a field");

/// A variable byte integer and its size, or `None` if it has not all arrived.
#[inline]
pub fn varint(bytes: &[u8]) -> Decoded<Option<(usize, usize)>> {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(4).enumerate() {
        value |= usize::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            return Ok(Some((value, index + 1)));
        }
    }
    if bytes.len() < 4 { Ok(None) } else { Err(Reason::malformed("a length takes more than four bytes")) }
}

pub struct Reader<'a> {
    pub rest: &'a [u8],
    pub version: Version,
}

impl<'a> Reader<'a> {
    #[inline]
    fn take(&mut self, count: usize) -> Decoded<&'a [u8]> {
        self.rest.split_off(..count).ok_or(CUT_SHORT)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        let (array, rest) = self.rest.split_first_chunk().ok_or(CUT_SHORT)?;
        self.rest = rest;
        Ok(*array)
    }

    pub fn u8(&mut self) -> Decoded<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Decoded<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Decoded<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn flag(&mut self) -> Decoded<bool> {
        match self.u8()? {
            flag @ (0 | 1) => Ok(flag == 1),
            _ => Err(Reason::protocol("a property that must be 0 or 1 is neither")),
        }
    }

    #[inline]
    pub fn varint(&mut self) -> Decoded<usize> {
        let (value, size) = varint(self.rest)?.ok_or(CUT_SHORT)?;
        self.take(size).map(|_| value)
    }

    #[inline]
    pub fn packet_id(&mut self) -> Decoded<u16> {
        positive(self.u16()?, "a packet identifier is 0")
    }

    #[inline]
    pub fn binary(&mut self) -> Decoded<&'a [u8]> {
        let length = self.u16()?;
        self.take(length.into())
    }

    #[inline]
    pub fn text(&mut self) -> Decoded<&'a str> {
        let text = str::from_utf8(self.binary()?).ok().filter(|text| !text.as_bytes().contains(&0));
        text.ok_or(Reason::malformed("a string is not UTF-8, or holds a NUL character"))
    }

    pub fn pair(&mut self) -> Decoded<(&'a str, &'a str)> {
        Ok((self.text()?, self.text()?))
    }

    /// Has `read` take the value of each property, given its identifier. Only MQTT 5 has any.
    #[inline]
    pub fn properties(&mut self, mut read: impl FnMut(u8, &mut Self) -> Decoded<()>) -> Decoded<()> {
        if self.version != Version::V5 {
            return Ok(());
        }
        let length = self.varint()?;
        let mut block = Self { rest: self.take(length)?, version: self.version };
        let mut seen = 0u64;
        while let Ok(id) = block.u8() {
            read(id, &mut block)?;
            let bit = 1 << (id % 64);
            if seen & bit != 0 && id != property::USER {
                return Err(Reason::protocol("a property appears twice"));
            }
            seen |= bit;
        }
        Ok(())
    }

    /// Passes over a user property, which any packet may have. Every other is out of place.
    pub fn other_property(&mut self, id: u8) -> Decoded<()> {
        match id {
            property::USER => self.pair().map(drop),
            _ => Err(Reason::malformed("a packet has a property that its type does not allow")),
        }
    }

    pub fn finish<T>(self, packet: T) -> Decoded<T> {
        if self.rest.is_empty() { Ok(packet) } else { Err(Reason::malformed("a packet goes on past its last field")) }
    }
}

pub fn positive<T: Default + PartialEq>(number: T, complaint: &'static str) -> Decoded<T> {
    if number == T::default() { Err(Reason::protocol(complaint)) } else { Ok(number) }
}

//! Finds the first and the last of the times that a column holds as text, without reading them as times.
//!
//! Invariant: a range is given only where all the texts are spelled alike, so that they sort as their times do.

use std::ops::Range;

use brooklet_core::data::Value;

/// The length of `2026-03-14T14:30`.
const MIN_LENGTH: usize = 16;
const MAX_LENGTH: usize = 40;
/// Where the `T` or the space stands.
const SEPARATOR: usize = 10;

/// What the texts of one column have been so far.
#[derive(Default)]
pub enum Dates {
    #[default]
    None,
    /// Where the least and the greatest are in the column's data.
    Alike { least: Range<usize>, greatest: Range<usize> },
    /// Some text is no time, or has another separator or offset than the others.
    Mixed,
}

impl Dates {
    /// Takes the text that is at `at` in the column's `data`.
    #[inline]
    pub fn note(&mut self, data: &[u8], at: Range<usize>) {
        if matches!(self, Self::Mixed) {
            return;
        }
        let text = &data[at.clone()];
        match (&mut *self, spelling_of(text)) {
            (Self::None, Some(_)) => *self = Self::Alike { least: at.clone(), greatest: at },
            (Self::Alike { least, greatest }, spelling) if spelling == spelling_of(&data[least.clone()]) => {
                if text > &data[greatest.clone()] {
                    *greatest = at;
                } else if text < &data[least.clone()] {
                    *least = at;
                }
            }
            _ => *self = Self::Mixed,
        }
    }

    /// The least and the greatest text.
    pub fn range(&self, data: &[u8]) -> Option<[Value; 2]> {
        let Self::Alike { least, greatest } = self else { return None };
        Some([least, greatest].map(|at| Value::Str(String::from_utf8_lossy(&data[at.clone()]).as_ref().into())))
    }
}

/// The separator and the offset of a time such as `2026-03-14T14:30:05.5+01:00`. The offset may be empty.
fn spelling_of(text: &[u8]) -> Option<(u8, &[u8])> {
    let is_in_place = |(at, byte): (usize, &u8)| match at {
        4 | 7 => *byte == b'-',
        SEPARATOR => matches!(byte, b'T' | b' '),
        13 => *byte == b':',
        _ => byte.is_ascii_digit(),
    };
    let (start, rest) = text.split_at_checked(MIN_LENGTH).filter(|_| text.len() <= MAX_LENGTH)?;
    let seconds = rest.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.')).count();
    let offset = &rest[seconds..];
    let is_time = start.iter().enumerate().all(is_in_place) && matches!(offset, [] | [b'Z'] | [b'+' | b'-', ..]);
    is_time.then_some((text[SEPARATOR], offset))
}

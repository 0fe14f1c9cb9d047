//! Timeplus's column types that have no twin among eKuiper's.

use std::fmt;
use std::ops::RangeInclusive;

use super::{DataType, Text};

#[derive(Clone, Debug, PartialEq)]
pub enum Refined {
    /// Of 8, 16, 32 or 64 bits.
    Integer {
        is_signed: bool,
        bits: u8,
    },
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// Any value.
    Json,
    /// Of at most this many bytes.
    FixedString(u64),
    Uuid,
    Ipv4,
    Ipv6,
    Enum(Box<[(Text, i64)]>),
    /// An object, whose members all have this type.
    Map(Box<DataType>),
}

impl Refined {
    /// The name without what follows it in parentheses.
    pub fn name(&self) -> &'static str {
        match *self {
            Self::Integer { is_signed, bits } => {
                let names = ["uint8", "uint16", "uint32", "uint64"].map(|name| &name[usize::from(is_signed)..]);
                names[bits.ilog2() as usize - 3]
            }
            Self::Decimal { .. } => "decimal",
            Self::Json => "json",
            Self::FixedString(_) => "fixed_string",
            Self::Uuid => "uuid",
            Self::Ipv4 => "ipv4",
            Self::Ipv6 => "ipv6",
            Self::Enum(_) => "enum",
            Self::Map(_) => "map",
        }
    }

    /// Whether this is a decimal that holds more of the number `written` than a float would bring it.
    pub fn outgrows_float(&self, written: &str) -> bool {
        let Self::Decimal { scale, .. } = self else { return false };
        let unsigned = written.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let is_plain = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
        let held_digits = whole.trim_start_matches('0').len() + fraction.len().min(usize::from(*scale));
        is_plain
            && held_digits > f64::DIGITS as usize
            && unsigned.parse::<f64>().is_ok_and(|float| float.to_string() != unsigned)
    }

    pub fn integer_range(is_signed: bool, bits: u8) -> RangeInclusive<i128> {
        if is_signed { -(1 << (bits - 1))..=(1 << (bits - 1)) - 1 } else { 0..=(1 << bits) - 1 }
    }
}

impl fmt::Display for Refined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        match self {
            Self::Decimal { precision, scale } => write!(f, "({precision}, {scale})"),
            Self::FixedString(bytes) => write!(f, "({bytes})"),
            Self::Map(member) => write!(f, "(string, {member})"),
            Self::Enum(members) => {
                let members: Vec<_> = members.iter().map(|(name, number)| format!("'{name}' = {number}")).collect();
                write!(f, "({})", members.join(", "))
            }
            _ => Ok(()),
        }
    }
}

//! A point: where one value lies in a device, and how its registers spell it.

use std::fmt;

use brooklet_core::data::{Number, Text, Value};

use crate::float32;

/// One of a unit's four address spaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Coil,
    Discrete,
    Holding,
    Input,
}

/// What the registers of a point hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PointType {
    Bool,
    /// One bit of a register, where 0 is the least significant.
    Bit(u8),
    Signed {
        registers: u16,
    },
    Unsigned {
        registers: u16,
    },
    F32,
    F64,
    String {
        registers: u16,
    },
}

/// The order of a value's bytes on the wire, where A is the most significant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Abcd,
    Cdab,
    Badc,
    Dcba,
}

/// Turns what a device holds into what it means: `raw * scale + offset`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaling {
    pub scale: f64,
    pub offset: f64,
}

/// One named value of a unit.
#[derive(Clone, Debug, PartialEq)]
pub struct Point {
    pub name: Text,
    pub table: Table,
    pub address: u16,
    pub point_type: PointType,
    pub order: Order,
    pub scaling: Option<Scaling>,
    /// False in a table that can only be read, and where the map says so.
    pub is_writable: bool,
}

/// A value that a point cannot hold.
#[derive(Debug, thiserror::Error)]
#[error("{point} cannot hold {value}: it takes {expected}")]
pub struct Unfit {
    point: String,
    value: String,
    expected: String,
}

impl Table {
    pub fn holds_bits(self) -> bool {
        matches!(self, Self::Coil | Self::Discrete)
    }

    pub fn is_writable(self) -> bool {
        matches!(self, Self::Coil | Self::Holding)
    }
}

impl PointType {
    /// How many addresses a point of this type takes up.
    pub fn width(self) -> u16 {
        match self {
            Self::Bool | Self::Bit(_) => 1,
            Self::F32 => 2,
            Self::F64 => 4,
            Self::Signed { registers } | Self::Unsigned { registers } | Self::String { registers } => registers,
        }
    }
}

impl Order {
    /// Turns the registers of the wire into big-endian ones, or those into the wire's.
    fn rearrange(self, words: &mut [u16], point_type: PointType) {
        // The registers of text are always in the order of its characters.
        if matches!(self, Self::Cdab | Self::Dcba) && !matches!(point_type, PointType::String { .. }) {
            words.reverse();
        }
        if matches!(self, Self::Badc | Self::Dcba) {
            words.iter_mut().for_each(|word| *word = word.swap_bytes());
        }
    }
}

impl Scaling {
    /// Rounds to the decimal places that the exact result has, so that 3 × 0.1 is 0.3.
    fn apply(self, raw: f64) -> f64 {
        let places_of = |number: f64| number.to_string().split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let places = (places_of(raw) + places_of(self.scale)).max(places_of(self.offset));
        let scaled = raw * self.scale + self.offset;
        format!("{scaled:.places$}").parse().unwrap_or(scaled)
    }
}

impl Point {
    /// How many addresses it takes up.
    pub fn width(&self) -> u16 {
        self.point_type.width()
    }

    /// The bits of its register that are its own.
    pub fn mask(&self) -> u16 {
        let PointType::Bit(bit) = self.point_type else { return u16::MAX };
        let mut words = [1 << bit];
        self.order.rearrange(&mut words, self.point_type);
        words[0]
    }

    /// The address after its last.
    pub fn end(&self) -> u32 {
        u32::from(self.address) + u32::from(self.width())
    }

    /// `words` has one for each of its addresses. That of a coil or discrete input is 0 or 1.
    pub fn decode(&self, words: &[u16]) -> Value {
        let mut words = words.to_vec();
        self.order.rearrange(&mut words, self.point_type);
        let bits = words.iter().fold(0, |bits: u64, &word| bits << 16 | u64::from(word));
        let raw = match self.point_type {
            PointType::Bool => Value::Bool(bits != 0),
            PointType::Bit(bit) => Value::Bool(bits >> bit & 1 == 1),
            PointType::Signed { registers } => {
                let unused = 64 - 16 * registers;
                Value::Whole((bits << unused).cast_signed() >> unused)
            }
            PointType::Unsigned { .. } => Value::unsigned(bits),
            PointType::F32 => float32::widen(f32::from_bits(bits as u32)).into(),
            PointType::F64 => finite(f64::from_bits(bits)),
            PointType::String { .. } => {
                let bytes = words.iter().flat_map(|word| word.to_be_bytes()).take_while(|&byte| byte != 0);
                String::from_utf8_lossy(&Vec::from_iter(bytes)).trim_end().into()
            }
        };
        match (self.scaling, raw.as_f64()) {
            (Some(scaling), Some(number)) => finite(scaling.apply(number)),
            _ => raw,
        }
    }

    /// The words that [`Point::decode`] would read as `value`, or as the nearest that the point can hold.
    pub fn encode(&self, value: &Value) -> Result<Vec<u16>, Unfit> {
        let unfit = || Unfit { point: self.to_string(), value: value.describe(), expected: self.expected() };
        let words: Option<Vec<u16>> = match self.point_type {
            PointType::String { registers } => value.as_str().and_then(|text| text_words(text, registers)),
            _ => self.bits_of(value).map(|bits| (0..self.width()).rev().map(|at| (bits >> (16 * at)) as u16).collect()),
        };
        let mut words = words.ok_or_else(unfit)?;
        self.order.rearrange(&mut words, self.point_type);
        Ok(words)
    }

    fn bits_of(&self, value: &Value) -> Option<u64> {
        let raw = match (value, self.scaling) {
            (Value::Bool(flag), None) => Number::Integer((*flag).into()),
            (_, None) => value.as_number()?,
            (_, Some(Scaling { scale, offset })) => Number::Float((value.as_f64()? - offset) / scale),
        };
        let flag = raw.to_integer().filter(|integer| matches!(integer, 0 | 1)).map(|integer| integer as u64);
        match self.point_type {
            PointType::Bool => flag,
            PointType::Bit(bit) => Some(flag? << bit),
            PointType::F32 => Some(raw.to_f64() as f32).filter(|it| it.is_finite()).map(|it| it.to_bits().into()),
            PointType::F64 => Some(raw.to_f64()).filter(|it| it.is_finite()).map(f64::to_bits),
            _ => {
                let integer = raw.to_integer().or_else(|| Number::Float(raw.to_f64().round()).to_integer())?;
                self.integers()?.contains(&integer).then_some(integer as u64)
            }
        }
    }

    /// What a point of an integer type can hold, before scaling.
    fn integers(&self) -> Option<std::ops::RangeInclusive<i128>> {
        match self.point_type {
            PointType::Unsigned { registers } => Some(0..=(1 << (16 * registers)) - 1),
            PointType::Signed { registers } => Some(-(1 << (16 * registers - 1))..=(1 << (16 * registers - 1)) - 1),
            _ => None,
        }
    }

    fn expected(&self) -> String {
        if let Some(range) = self.integers() {
            let shown = |raw: i128| self.scaling.map_or(raw.to_string(), |it| it.apply(raw as f64).to_string());
            return format!("a number from {} to {}", shown(*range.start()), shown(*range.end()));
        }
        match self.point_type {
            PointType::Bool | PointType::Bit(_) => "true, false, 0 or 1".to_owned(),
            PointType::String { registers } => format!("a string of at most {} bytes", 2 * registers),
            _ => "a number within the range of its float".to_owned(),
        }
    }
}

fn finite(number: f64) -> Value {
    number.is_finite().then_some(number).into()
}

fn text_words(text: &str, registers: u16) -> Option<Vec<u16>> {
    let mut bytes = vec![0; 2 * usize::from(registers)];
    bytes.get_mut(..text.len())?.copy_from_slice(text.as_bytes());
    Some(bytes.as_chunks().0.iter().map(|&pair| u16::from_be_bytes(pair)).collect())
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Coil => "coil",
            Self::Discrete => "discrete",
            Self::Holding => "holding",
            Self::Input => "input",
        })
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` at {} address {}", self.name, self.table, self.address)
    }
}

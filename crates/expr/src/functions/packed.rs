//! Numbers as devices pack them into bytes.
//!
//! Invariant: `unpack` gives back every number that `pack` accepts, but for the rounding of an `f32`.

use std::borrow::Cow;

use brooklet_core::data::{Number, RowError, Value};
use brooklet_core::settings::Limits;

use super::call::{Call, Outcome};
use super::declare::Compile;
use super::{Function, Param};
use crate::ExprError;

const TYPE: Param = Param::compiled::<Packing>("type");

pub(super) const FUNCTIONS: &[Function] = &[
    Function::scalar("unpack", &[Param::any("bytes"), Param::integer("offset"), TYPE], unpack)
        .doc(
            "The number that starts `offset` bytes in. `type` is `u8` or `i8`; or `u` or `i` with 16, 24, 32 or 64, \
             or `f` with 32 or 64, and then `be` or `le` for the byte order. It also reads an array of bytes, and \
             the bytes of a string. The result divides as a float.",
        )
        .example(r#"unpack(decode("01ff29", "hex"), 1, "i16be") / 10"#, "-21.5"),
    Function::scalar("pack", &[Param::number("x"), TYPE], pack)
        .doc("The bytes from which `unpack` reads `x`. A number that does not fit is an error. `||` joins bytes.")
        .example(r#"encode(pack(1, "u8") || pack(-215, "i16be"), "hex")"#, r#""01ff29""#),
];

/// How one number lies in bytes.
#[derive(Clone, Copy)]
struct Packing {
    class: Class,
    /// In bytes, from 1 to 8.
    width: usize,
    is_big_endian: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Unsigned,
    Signed,
    Float,
}

impl Compile for Packing {
    fn compile(source: &str, _: &Limits) -> Result<Self, ExprError> {
        Self::parse(&source.to_ascii_lowercase()).ok_or_else(|| {
            let written = Value::from(source).describe();
            ExprError(format!(
                "{written} is not a type such as u8, i16be, u32le or f32be; above 8 bits, end in be or le"
            ))
        })
    }
}

impl Packing {
    fn parse(name: &str) -> Option<Self> {
        let (class, rest) = match name.split_at_checked(1)? {
            ("u", rest) => (Class::Unsigned, rest),
            ("i", rest) => (Class::Signed, rest),
            ("f", rest) => (Class::Float, rest),
            _ => return None,
        };
        let bits = rest.strip_suffix("be").or_else(|| rest.strip_suffix("le"));
        let width = match (bits, class) {
            (Some("32"), _) => 4,
            (Some("64"), _) => 8,
            (_, Class::Float) => return None,
            (Some("16"), _) => 2,
            (Some("24"), _) => 3,
            _ if bits.unwrap_or(rest) == "8" => 1,
            _ => return None,
        };
        Some(Self { class, width, is_big_endian: rest.ends_with("be") })
    }

    /// `field` has exactly `self.width` bytes.
    fn read(self, field: &[u8]) -> Value {
        let append = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        let bits = if self.is_big_endian { field.iter().fold(0, append) } else { field.iter().rfold(0, append) };
        let spare = 64 - 8 * self.width;
        match self.class {
            Class::Unsigned => Value::unsigned(bits),
            Class::Signed => Value::Whole((bits << spare) as i64 >> spare),
            Class::Float if self.width == 8 => Value::Float(f64::from_bits(bits)),
            // By way of its shortest text, so that a sensor's 21.3 does not become 21.299999237060547.
            Class::Float => Value::Float(f32::from_bits(bits as u32).to_string().parse().unwrap_or(f64::NAN)),
        }
    }

    /// `None` if the number does not fit.
    fn write(self, number: &Value) -> Option<Vec<u8>> {
        let bits = match self.class {
            Class::Float if self.width == 8 => number.as_f64()?.to_bits(),
            Class::Float => Some(number.as_f64()? as f32).filter(|float| float.is_finite())?.to_bits().into(),
            Class::Unsigned | Class::Signed => {
                let values = 1i128 << (8 * self.width);
                let least = if self.class == Class::Signed { -values / 2 } else { 0 };
                let integer = number.as_number().and_then(Number::to_integer)?;
                (least..least + values).contains(&integer).then_some(integer as u64)?
            }
        };
        let mut bytes = bits.to_le_bytes()[..self.width].to_vec();
        if self.is_big_endian {
            bytes.reverse();
        }
        Some(bytes)
    }
}

fn unpack(call: &mut Call<'_>) -> Outcome {
    let packing = *call.compiled::<Packing>();
    let bytes = bytes_of(call)?;
    let offset = call.size(1)?;
    let Some(field) = bytes.get(offset..offset.saturating_add(packing.width)) else {
        let length = bytes.len();
        return Err(call.error(format_args!("{} at offset {offset} passes the end of {length} bytes", call.text(2))));
    };
    match packing.read(field) {
        Value::Float(float) if !float.is_finite() => {
            Err(call.error(format_args!("the bytes at offset {offset} are {float}, which no format can carry")))
        }
        number => Ok(number),
    }
}

fn bytes_of<'a>(call: &Call<'a>) -> Result<Cow<'a, [u8]>, RowError> {
    let bytes = match call.get(0) {
        Value::Bytes(_) | Value::Str(_) => Some(call.bytes(0)),
        Value::Array(items) => {
            items.iter().map(|item| u8::try_from(item.as_i64()?).ok()).collect::<Option<Vec<_>>>().map(Cow::Owned)
        }
        _ => None,
    };
    let found = || call.get(0).describe();
    bytes.ok_or_else(|| call.error(format_args!("`bytes` must be bytes or numbers from 0 to 255, not {}", found())))
}

fn pack(call: &mut Call<'_>) -> Outcome {
    call.number(0)?;
    let bytes = call.compiled::<Packing>().write(call.get(0));
    let refusal = || format!("{} does not fit {}; round it, or use a wider type", call.get(0).describe(), call.text(1));
    bytes.map(Value::from).ok_or_else(|| call.error(refusal()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_reads_as_the_standard_library_does_and_writes_the_same_bytes() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let bytes = rng.u64(..).to_le_bytes();
            let [a, b, c, d, ..] = bytes;
            let expected = [
                ("u8", Value::Whole(a.into())),
                ("i8", Value::Whole((a as i8).into())),
                ("i16be", Value::Whole(i16::from_be_bytes([a, b]).into())),
                ("u16le", Value::Whole(u16::from_le_bytes([a, b]).into())),
                ("i24be", Value::Whole((i32::from_be_bytes([a, b, c, 0]) >> 8).into())),
                ("u32le", Value::Whole(u32::from_le_bytes([a, b, c, d]).into())),
                ("i32be", Value::Whole(i32::from_be_bytes([a, b, c, d]).into())),
                ("u64be", Value::unsigned(u64::from_be_bytes(bytes))),
                ("i64le", Value::Whole(i64::from_le_bytes(bytes))),
            ];
            for (name, number) in expected {
                let packing = Packing::parse(name).unwrap();
                assert_eq!(packing.read(&bytes[..packing.width]), number, "{name}");
                assert_eq!(packing.write(&number).unwrap(), bytes[..packing.width], "{name}");
            }
        }
    }

    #[test]
    fn a_float_keeps_its_short_form_and_a_number_must_fit() {
        let packing = |name| Packing::parse(name).unwrap();
        assert_eq!(packing("f32be").read(&21.3f32.to_be_bytes()), Value::Float(21.3));
        assert_eq!(packing("f64le").write(&Value::Float(0.1)).unwrap(), 0.1f64.to_le_bytes());
        for (name, number) in [("u8", 256.0), ("u8", -1.0), ("i8", 128.0), ("i16be", 1.5), ("f32le", 1e39)] {
            assert_eq!(packing(name).write(&Value::Float(number)), None, "{name} {number}");
        }
        assert!(["u16", "f16be", "f8", "i12le", "", "é"].into_iter().all(|name| Packing::parse(name).is_none()));
    }
}

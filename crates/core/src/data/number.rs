//! Numbers by their value, whichever way they are held.

use std::cmp::Ordering;
use std::fmt;
use std::io::Write as _;

/// A number taken out of a [`Value`](super::Value), for comparing exactly.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
        }
    }

    /// The integer that this is, if it is one: 7.0 gives 7.
    #[inline]
    pub fn to_integer(self) -> Option<i128> {
        match self {
            Self::Integer(integer) => Some(integer),
            Self::Float(float) => (float.fract() == 0.0 && float.abs() < 1e38).then_some(float as i128),
        }
    }

    /// A total order that never rounds an integer. NaN comes last and equals itself.
    #[inline]
    pub fn compare(self, other: Self) -> Ordering {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => a.cmp(&b),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan())),
            (Self::Integer(a), Self::Float(b)) => compare_mixed(a, b),
            (Self::Float(a), Self::Integer(b)) => compare_mixed(b, a).reverse(),
        }
    }
}

#[inline]
fn compare_mixed(integer: i128, float: f64) -> Ordering {
    // Converting an i128 is a library call, and nearly every integer fits a float exactly.
    if integer.unsigned_abs() <= 1 << 53 {
        return (integer as i64 as f64).partial_cmp(&float).unwrap_or(Ordering::Less);
    }
    match (integer as f64).partial_cmp(&float) {
        Some(Ordering::Equal) => integer.cmp(&(float as i128)),
        Some(order) => order,
        None => Ordering::Less,
    }
}

/// Writes an integer in decimal.
pub fn write_json_integer(out: &mut Vec<u8>, integer: i64) {
    out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
}

/// Writes a finite float as JSON: its shortest digits, and no `.0` on a whole number.
pub fn write_json_float(out: &mut Vec<u8>, float: f64) {
    let size = float.abs();
    if size < 1e15 && (float as i64) as f64 == float {
        write_json_integer(out, float as i64);
    } else if let Some(thousandths) = exact_thousandths(size) {
        if float < 0.0 {
            out.push(b'-');
        }
        write_json_integer(out, (thousandths / 1000).into());
        let [tenth, hundredth, thousandth] = [100, 10, 1].map(|unit| b'0' + (thousandths / unit % 10) as u8);
        out.extend_from_slice(&[b'.', tenth, hundredth, thousandth]);
        let zeros = usize::from(thousandths % 10 == 0) + usize::from(thousandths % 100 == 0);
        out.truncate(out.len() - zeros);
    } else if (1e-5..1e15).contains(&size) {
        out.extend_from_slice(ryu::Buffer::new().format_finite(float).as_bytes());
    } else if (1e-6..1e21).contains(&size) {
        let _ = write!(out, "{float}");
    } else if size < 1.0 {
        let _ = write!(out, "{float:e}");
    } else {
        out.extend_from_slice(format!("{float:e}").replace('e', "e+").as_bytes());
    }
}

/// Most readings have three decimals at most. No two decimals of up to 15 digits share a float, so
/// one that reads back as `size` is its shortest form.
#[inline]
fn exact_thousandths(size: f64) -> Option<u32> {
    let thousandths = (size * 1000.0 + 0.5) as u32;
    (f64::from(thousandths) / 1000.0 == size).then_some(thousandths)
}

/// Writes a float as text, with an exponent only where it is tiny or huge.
pub(super) fn display_float(f: &mut fmt::Formatter<'_>, float: f64) -> fmt::Result {
    if float.is_infinite() {
        return f.write_str(if float > 0.0 { "+Inf" } else { "-Inf" });
    }
    if float == 0.0 || float.is_nan() || (1e-4..1e21).contains(&float.abs()) {
        return write!(f, "{float}");
    }
    let text = format!("{float:e}");
    let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    write!(f, "{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_integers_are_not_rounded_to_compare() {
        let float = Number::Float(9_007_199_254_740_992.0);
        assert_eq!(Number::Integer(9_007_199_254_740_992).compare(float), Ordering::Equal);
        assert_eq!(Number::Integer(9_007_199_254_740_993).compare(float), Ordering::Greater);
        assert_eq!(Number::Integer(u64::MAX.into()).compare(Number::Float(2f64.powi(64))), Ordering::Less);
    }

    #[test]
    fn integers_print_all_their_digits() {
        let around_powers = (0..19).flat_map(|exponent| [-1, 0, 1].map(|step| 10i64.pow(exponent) + step));
        let every_group = (0..10_000).map(|group| group * 10_001);
        for integer in around_powers.chain(every_group).flat_map(|size| [size, -size]).chain([i64::MIN, i64::MAX]) {
            let mut out = Vec::new();
            write_json_integer(&mut out, integer);
            assert_eq!(String::from_utf8(out).unwrap(), integer.to_string());
        }
    }

    #[test]
    fn short_decimals_print_their_shortest_digits() {
        let mut chance = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let float = ((chance.i64(..) >> chance.u32(28..60)) | 1) as f64 / 10f64.powi(chance.i32(1..5));
            let mut out = Vec::new();
            write_json_float(&mut out, float);
            assert_eq!(String::from_utf8(out).unwrap(), float.to_string());
        }
    }

    #[test]
    fn floats_print_as_json() {
        for (float, text) in [
            (20.0, "20"),
            (-21.5, "-21.5"),
            (0.000002, "0.000002"),
            (2.5e-7, "2.5e-7"),
            (1e18, "1000000000000000000"),
            (1.5e22, "1.5e+22"),
        ] {
            let mut out = Vec::new();
            write_json_float(&mut out, float);
            assert_eq!(String::from_utf8(out).unwrap(), text);
        }
    }
}

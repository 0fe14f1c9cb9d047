//! Reads JSON numbers. Invariant: every float is the one nearest to its text.

use super::problem::{Cause, Problem, expected};

/// So many digits always fit a `u64`.
const SAFE_DIGITS: usize = 19;

const POWERS_OF_TEN: [u64; SAFE_DIGITS + 1] = {
    let mut powers = [1; SAFE_DIGITS + 1];
    let mut exponent = 1;
    while exponent <= SAFE_DIGITS {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

pub enum Scanned {
    Whole(i64),
    Big(u64),
    Float(f64),
}

/// Reads the number that starts at `start`, and says where it ends.
#[inline(always)]
pub fn scan(text: &str, start: usize) -> Result<(Scanned, usize), Box<Problem>> {
    let bytes = text.as_bytes();
    let negative = bytes.get(start) == Some(&b'-');
    let first = start + usize::from(negative);
    let (whole, point) = match eight_digits(bytes, first) {
        Some(leading) => digits(bytes, first + 8, leading),
        None => digits(bytes, first, 0),
    };
    let count = point - first;
    if count == 0 {
        return Err(expected("a digit", first));
    }
    if count > 1 && bytes[first] == b'0' {
        return Err(expected("a number with no leading zero", first));
    }
    match bytes.get(point) {
        Some(b'.') => {
            let (mantissa, end) = digits(bytes, point + 1, whole);
            let decimals = end - point - 1;
            if decimals == 0 {
                return Err(expected("a digit", end));
            }
            if count + decimals > SAFE_DIGITS || mantissa > 1 << 53 || matches!(bytes.get(end), Some(b'e' | b'E')) {
                return scan_rare(text, start, end);
            }
            // Both operands are exact as floats, so the division rounds once, and correctly.
            let size = mantissa as i64 as f64 / POWERS_OF_TEN[decimals] as i64 as f64;
            Ok((Scanned::Float(if negative { -size } else { size }), end))
        }
        Some(b'e' | b'E') => scan_rare(text, start, point),
        _ if count >= SAFE_DIGITS => scan_rare(text, start, point),
        _ => Ok((Scanned::Whole(if negative { -(whole as i64) } else { whole as i64 }), point)),
    }
}

/// A number with many digits, which end at `end`, or with an exponent, which starts there.
#[inline(never)]
fn scan_rare(text: &str, start: usize, mut end: usize) -> Result<(Scanned, usize), Box<Problem>> {
    let bytes = text.as_bytes();
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        let first = end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-')));
        (_, end) = digits(bytes, first, 0);
        if end == first {
            return Err(expected("a digit", end));
        }
    }
    let number = &text[start..end];
    let float = || number.parse().ok().filter(|float: &f64| float.is_finite()).map(Scanned::Float);
    let scanned = number.parse().map(Scanned::Whole).or_else(|_| number.parse().map(Scanned::Big)).ok().or_else(float);
    Ok((scanned.ok_or_else(|| Cause::NumberOutOfRange.at(start))?, end))
}

/// The number that the eight bytes from `at` on spell, if they are all digits, as those of a timestamp are.
#[inline]
fn eight_digits(bytes: &[u8], at: usize) -> Option<u64> {
    const EACH: u64 = u64::MAX / 255;
    let digits = u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?) ^ (EACH * u64::from(b'0'));
    // Adding 6 carries into the high half of any byte above 9.
    if (digits | digits.wrapping_add(EACH * 6)) & (EACH * 0xf0) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours & 0xffff) * 10_000 + (fours >> 32))
}

/// Appends the digits from `at` on to `value`, which wraps, and says where they end.
#[inline(always)]
fn digits(bytes: &[u8], mut at: usize, mut value: u64) -> (u64, usize) {
    while let Some(digit @ 0..=9) = bytes.get(at).map(|byte| byte.wrapping_sub(b'0')) {
        value = value.wrapping_mul(10).wrapping_add(digit.into());
        at += 1;
    }
    (value, at)
}

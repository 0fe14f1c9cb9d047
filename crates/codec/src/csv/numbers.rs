//! Numbers as spreadsheets show them in different countries.

use brooklet_core::data::Text;

/// What stands between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
}

/// The number in plain digits, if `text` is one where `decimal` is the custom.
pub fn plain(text: &str, decimal: Decimal) -> Option<Text> {
    // East Asian keyboards type these wide forms of ASCII.
    let is_wide = |character: char| ('\u{ff01}'..='\u{ff5e}').contains(&character);
    if !text.is_ascii() && text.contains(is_wide) {
        let narrow =
            |it: char| char::from_u32(u32::from(it).wrapping_sub(0xfee0)).filter(|_| is_wide(it)).unwrap_or(it);
        return plain(&text.chars().map(narrow).collect::<Text>(), decimal);
    }
    let (mark, other) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
    let text = text.trim();
    let in_brackets = || text.strip_prefix('(')?.strip_suffix(')');
    let negated = text.strip_prefix(['-', '\u{2212}']).or_else(|| text.strip_suffix('-')).or_else(in_brackets);
    let unsigned = negated.or_else(|| text.strip_prefix('+')).unwrap_or(text);
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, ""));

    let are_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let groups = whole.split([other, ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}']);
    let mut later = groups.clone();
    let first = later.next().filter(|first| are_digits(first))?;
    let may_have_groups = (1..=3).contains(&first.len()) && !first.starts_with('0') && exponent.is_empty();
    let is_sound = later.all(|group| may_have_groups && group.len() == 3 && are_digits(group))
        && are_digits(fraction)
        && !(whole.is_empty() && fraction.is_empty())
        && (exponent.is_empty() || exponent[1..].parse::<i16>().is_ok());
    let sign = if negated.is_some() { "-" } else { "" };
    let point = if fraction.is_empty() { "" } else { "." };
    is_sound.then(|| [sign].into_iter().chain(groups).chain([point, fraction, exponent]).collect())
}

/// Whether text that reads as a number is more likely an id, a code, a telephone number or an address.
pub fn looks_like_id(text: &str) -> bool {
    let unsigned = text.trim_start_matches(['-', '\u{2212}']);
    let is_whole = unsigned.bytes().all(|byte| byte.is_ascii_digit());
    matches!(unsigned.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+' | b'(', ..] | [.., b'-' | b'.'])
        || (is_whole && text.parse::<i64>().is_err() && text.parse::<u64>().is_err() && unsigned.len() > 18)
        || (unsigned.contains(['e', 'E']) && !unsigned.contains(['.', ',', '+', '-']))
        || unsigned.contains(' ')
        || unsigned.matches('.').count() > 2
}

/// Whether text is a negative number as ledgers write it: `(18.5)` or `18.5-`.
pub fn is_accounting_negative(text: &str) -> bool {
    let size = text.strip_suffix('-').or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    size.is_some_and(|size| {
        !looks_like_id(size) && plain(text, Decimal::Point).or_else(|| plain(text, Decimal::Comma)).is_some()
    })
}

/// Whether text has the form in which a spreadsheet shows a number of twelve digits or more, as `8.9445E+19`.
#[inline]
pub fn is_shortened(text: &str) -> bool {
    let [b'1'..=b'9', fraction @ .., b'E', b'+', tens @ b'1'..=b'3', units @ b'0'..=b'9'] = text.as_bytes() else {
        return false;
    };
    let exponent = usize::from((tens - b'0') * 10 + (units - b'0'));
    let digits = fraction.strip_prefix(b".").or(fraction.strip_prefix(b",")).unwrap_or_default();
    exponent >= 11 && (1..exponent).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit)
}

//! Durations as Go writes them: `300ms`, `-1.5h`, `2h45m`.

use jiff::SignedDuration;

/// Also takes `d` for days. `None` where the text is not a duration or passes 292 years.
pub fn parse_duration(text: &str) -> Option<SignedDuration> {
    let text = text.trim();
    let negative = text.starts_with('-');
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(SignedDuration::ZERO);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos: i64 = 0;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        nanos = nanos.checked_add(scaled(number, unit_nanos(unit)?)?)?;
        rest = after;
        if rest.is_empty() {
            return Some(SignedDuration::from_nanos(if negative { -nanos } else { nanos }));
        }
    }
}

fn unit_nanos(unit: &str) -> Option<i64> {
    const SECOND: i64 = 1_000_000_000;
    Some(match unit {
        "ns" => 1,
        "us" | "µs" | "μs" => 1_000,
        "ms" => 1_000_000,
        "s" => SECOND,
        "m" => 60 * SECOND,
        "h" => 3_600 * SECOND,
        "d" => 86_400 * SECOND,
        _ => return None,
    })
}

/// The whole part is kept apart from the fraction, which alone goes through a float.
fn scaled(number: &str, unit: i64) -> Option<i64> {
    number.parse::<f64>().ok()?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let whole: i64 = format!("0{whole}").parse().ok()?;
    let fraction: f64 = format!("0.{fraction}0").parse().ok()?;
    whole.checked_mul(unit)?.checked_add((fraction * unit as f64).round() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_durations_parse() {
        let millis = |text| parse_duration(text).map(|duration| duration.as_millis());
        assert_eq!(millis("300ms"), Some(300));
        assert_eq!(millis("-1.5h"), Some(-5_400_000));
        assert_eq!(millis("1m.5s"), Some(60_500));
        assert_eq!(millis("0"), Some(0));
        for bad in ["", "5", "s", "1x", "1h5", "1..5s", "9999999999999h"] {
            assert_eq!(millis(bad), None, "{bad}");
        }
    }
}

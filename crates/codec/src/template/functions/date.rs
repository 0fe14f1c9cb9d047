//! Times, written with Go's layouts such as `2006-01-02 15:04:05`. A number is seconds since the epoch.

use std::fmt::Write as _;

use brooklet_core::data::{DateTime, RowError, Value};
use brooklet_core::settings::parse_duration;
use jiff::fmt::strtime;
use jiff::tz::{Offset, TimeZone};

use super::{Answer, Call, Function, pure};

pub const ALL: &[Function] = &[
    pure("now", 0..=0, |call| Ok(DateTime::from_millis(call.now, call.zone).into())),
    pure("date", 2..=2, |call| format(&call.text(0)?, time(call, 1)?, call.zone.clone())),
    pure("dateInZone", 3..=3, date_in_zone),
    pure("date_in_zone", 3..=3, date_in_zone),
    pure("htmlDate", 1..=1, |call| format("2006-01-02", time(call, 0)?, call.zone.clone())),
    pure("htmlDateInZone", 2..=2, |call| format("2006-01-02", time(call, 0)?, zone(call, 1)?)),
    pure("duration", 1..=1, |call| {
        let seconds = call.args[0].as_str().and_then(|text| text.parse().ok());
        Ok(duration(seconds.map_or_else(|| call.integer(0), Ok)?))
    }),
    pure("ago", 1..=1, |call| {
        Ok(duration((call.now.saturating_sub(time(call, 0)?.millis()) as f64 / 1e3).round() as i64))
    }),
    pure("dateModify", 2..=2, date_modify),
    pure("date_modify", 2..=2, date_modify),
    pure("unixEpoch", 1..=1, |call| Ok(time(call, 0)?.millis().div_euclid(1000).to_string().into())),
    pure("toDate", 2..=2, to_date),
];

/// The method in `{{now.Format "15:04"}}`.
pub static FORMAT: Function = pure("Format", 2..=2, |call| {
    let time = time(call, 0)?;
    format(&call.text(1)?, time, TimeZone::fixed(time.offset()))
});

/// The parts of a layout and their `strftime` forms. One that starts another comes after it.
#[rustfmt::skip]
const PARTS: [(&str, &str); 28] = [
    ("January", "%B"), ("Jan", "%b"), ("Monday", "%A"), ("Mon", "%a"), ("MST", "%Z"), ("2006", "%Y"), ("_2006", "_%Y"),
    ("002", "%j"), ("01", "%m"), ("02", "%d"), ("03", "%I"), ("04", "%M"), ("05", "%S"), ("06", "%y"), ("15", "%H"),
    ("1", "%-m"), ("2", "%-d"), ("_2", "%e"), ("3", "%-I"), ("4", "%-M"), ("5", "%-S"), ("PM", "%p"), ("pm", "%P"),
    ("-07:00", "%:z"), ("-0700", "%z"), ("Z07:00", "%:z"), ("Z0700", "%z"), ("%", "%%"),
];

/// Go's methods of a time that take no argument.
pub fn time_member(time: DateTime, name: &str, zone: &TimeZone) -> Option<Value> {
    let instant = time.instant();
    let civil = time.offset().to_datetime(time.instant());
    Some(Value::Int(match name {
        "UTC" => return Some(DateTime::new(instant, Offset::UTC).into()),
        "Local" => return Some(DateTime::in_zone(instant, zone).into()),
        "Month" => return Some(civil.strftime("%B").to_string().into()),
        "Weekday" => return Some(civil.strftime("%A").to_string().into()),
        "Unix" => time.millis().div_euclid(1000),
        "UnixMilli" => time.millis(),
        "UnixMicro" => instant.as_microsecond(),
        "UnixNano" => instant.as_nanosecond().try_into().ok()?,
        "Year" => civil.year().into(),
        "Day" => civil.day().into(),
        "Hour" => civil.hour().into(),
        "Minute" => civil.minute().into(),
        "Second" => civil.second().into(),
        _ => return None,
    }))
}

/// As Go prints so many seconds: `1h0m5s`.
fn duration(seconds: i64) -> Value {
    let sign = if seconds < 0 { "-" } else { "" };
    let size = seconds.unsigned_abs();
    match (size / 3600, size / 60 % 60, size % 60) {
        (0, 0, seconds) => format!("{sign}{seconds}s"),
        (0, minutes, seconds) => format!("{sign}{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{sign}{hours}h{minutes}m{seconds}s"),
    }
    .into()
}

fn time(call: &Call<'_>, position: usize) -> Result<DateTime, RowError> {
    match &call.args[position] {
        Value::Time(time) => Some(*time),
        Value::Str(text) => text.parse().ok().map(|instant| DateTime::new(instant, Offset::UTC)),
        other => {
            other.as_f64().and_then(|seconds| DateTime::from_millis((seconds * 1e3).round() as i64, &TimeZone::UTC))
        }
    }
    .ok_or_else(|| call.mismatch(position, "a time, RFC 3339 text, or seconds (not milliseconds) since the epoch"))
}

/// The layout for `strftime`. With `nanosecond`, fractions are written out; without, they are to be read.
fn translate(mut layout: &str, is_utc: bool, nanosecond: Option<i32>) -> String {
    let mut out = String::new();
    while let Some(first) = layout.chars().next() {
        let length = if let Some(fraction) = fraction_at(layout) {
            match nanosecond.map(|nanosecond| format!("{first}{nanosecond:09}")) {
                Some(digits) if fraction.ends_with('0') => out.push_str(&digits[..fraction.len()]),
                Some(digits) => out.push_str(digits[..fraction.len()].trim_end_matches('0').trim_end_matches(first)),
                None if first == '.' => out.push_str("%.f"),
                None => _ = write!(out, "{first}%f"),
            }
            fraction.len()
        } else if let Some((part, form)) = PARTS.iter().find(|(part, _)| layout.starts_with(part)) {
            out.push_str(if is_utc && first == 'Z' { "Z" } else { form });
            part.len()
        } else {
            out.push(first);
            first.len_utf8()
        };
        layout = &layout[length..];
    }
    out
}

/// A leading `.000` or `.999`, of up to nine digits.
fn fraction_at(layout: &str) -> Option<&str> {
    let digits = layout.strip_prefix(['.', ','])?;
    let digits = &digits.as_bytes()[..digits.bytes().take(10).take_while(u8::is_ascii_digit).count()];
    let is_fraction = matches!(digits.len(), 1..=9) && b"09".iter().any(|same| digits.iter().all(|it| it == same));
    is_fraction.then(|| &layout[..=digits.len()])
}

fn format(layout: &str, time: DateTime, zone: TimeZone) -> Answer {
    let zoned = time.instant().to_zoned_datetime(zone);
    let form = translate(layout, zoned.offset() == Offset::UTC, Some(zoned.subsec_nanosecond()));
    strtime::format(form, &zoned).map(Value::from).map_err(RowError::new)
}

fn zone(call: &Call<'_>, position: usize) -> Result<TimeZone, RowError> {
    match call.text(position)?.as_ref() {
        "Local" => Ok(call.zone.clone()),
        "" => Ok(TimeZone::UTC),
        name => TimeZone::get(name).map_err(|_| call.mismatch(position, "a time zone such as Europe/Berlin")),
    }
}

fn date_in_zone(call: &Call<'_>) -> Answer {
    format(&call.text(0)?, time(call, 1)?, zone(call, 2)?)
}

fn date_modify(call: &Call<'_>) -> Answer {
    let shift = parse_duration(&call.text(0)?).ok_or_else(|| call.mismatch(0, "a duration such as -1.5h"))?;
    let time = time(call, 1)?;
    Ok(DateTime::new(time.instant().checked_add(shift).map_err(RowError::new)?, time.offset()).into())
}

fn to_date(call: &Call<'_>) -> Answer {
    let layout = call.text(0)?;
    let text = call.text(1)?;
    let is_utc = text.ends_with('Z');
    let read = || -> Result<DateTime, jiff::Error> {
        let parts = strtime::parse(translate(&layout, is_utc, None), text.as_ref())?;
        let offset = parts.offset().or(is_utc.then_some(Offset::UTC));
        let zoned =
            parts.to_datetime()?.to_zoned_datetime(offset.map_or_else(|| call.zone.clone(), TimeZone::fixed))?;
        Ok(DateTime::new(zoned.timestamp(), zoned.offset()))
    };
    read().map(Value::from).map_err(|_| call.mismatch(1, &format!("a time in the layout {layout:?}")))
}

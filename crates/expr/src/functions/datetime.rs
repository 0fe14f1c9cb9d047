//! Dates and times. A time argument is a datetime, epoch milliseconds or text, and is read on the
//! clock of its own offset if it has one, and else of the engine's zone. `Z` is no offset.

use brooklet_core::data::{DateTime, MONTHS, RowError, Text, Value};
use brooklet_core::settings::{Limits, parse_duration};
use compact_str::format_compact;
use jiff::civil::{Date, DateTime as Clock};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::call::{Call, Outcome};
use super::declare::Compile;
use super::{Depends, Function, Param};
use crate::ExprError;
use crate::convert::{TimePattern, WEEKDAYS, civil};

const T: Param = Param::time("t");
const DIGITS: &[Param] = &[Param::integer("digits").optional()];
const LEAP_DAY: &str = r#"{"ts":1709210096789}"#;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::scalar("now", DIGITS, |call| Ok((date_and_time(today(call)?) + &fraction(call)?).into()))
        .aliases(&["current_timestamp", "local_time", "local_timestamp"])
        .depends_on(Depends::Moment)
        .doc("The date and time as text, with up to 6 `digits` of a second.")
        .example("now()", r#""2024-02-29 12:34:56""#),
    Function::scalar("cur_time", DIGITS, |call| Ok((time_of_day(today(call)?) + &fraction(call)?).into()))
        .aliases(&["current_time"])
        .depends_on(Depends::Moment)
        .doc("The time of day as text, with up to 6 `digits` of a second.")
        .example("cur_time(2)", r#""12:34:56.78""#),
    Function::scalar("cur_date", &[], |call| Ok(date(today(call)?.date())))
        .aliases(&["current_date"])
        .depends_on(Depends::Moment)
        .doc("The date as text.")
        .example("cur_date()", r#""2024-02-29""#),
    Function::scalar("format_time", &[T, Param::compiled::<TimePattern>("pattern")], |call| {
        Ok(call.compiled::<TimePattern>().format(call.time(0)?, &call.cx.env.zone).into())
    })
    .doc("As text, by a [pattern](#time-patterns).")
    .given(LEAP_DAY)
    .example(r#"format_time(ts, "EEE d MMM, HH:mm:ss.SSS")"#, r#""Thu 29 Feb, 12:34:56.789""#),
    Function::scalar("convert_tz", &[T, Param::compiled::<NamedZone>("zone")], |call| {
        let zone = call.compiled::<NamedZone>().0.as_ref().unwrap_or(&call.cx.env.zone);
        Ok(DateTime::in_zone(call.time(0)?.instant(), zone).into())
    })
    .doc("The same instant in an IANA time zone. `Local` is the engine's.")
    .given(LEAP_DAY)
    .example(r#"convert_tz(ts, "Asia/Tokyo")"#, r#""2024-02-29T21:34:56.789+09:00""#),
    Function::scalar("date_calc", &[T, Param::compiled::<SignedDuration>("duration")], date_calc)
        .doc("Adds a duration such as `1h30m` or `-500ms`, and gives text in whole seconds.")
        .given(LEAP_DAY)
        .example(r#"date_calc(ts, "12h")"#, r#""2024-03-01 00:34:56""#),
    Function::scalar("date_diff", &[Param::time("from"), Param::time("to")], |call| {
        let nanos = call.time(1)?.instant().duration_since(call.time(0)?.instant()).as_nanos();
        Ok(i64::try_from(nanos).map_or(Value::Float(nanos as f64), Value::Int))
    })
    .doc("The nanoseconds from one time to the other.")
    .given(LEAP_DAY)
    .example("date_diff(ts, ts + 5)", "5000000"),
    Function::scalar("to_seconds", &[T], |call| Ok(call.time(0)?.millis().div_euclid(1000).into()))
        .doc("As epoch seconds.")
        .given(LEAP_DAY)
        .example("to_seconds(ts)", "1709210096"),
    Function::scalar("from_unix_time", &[Param::number("seconds")], |call| {
        let instant = Timestamp::from_second(call.number(0)?.floor() as i64).map_err(|_| out_of_range(call))?;
        Ok(date_and_time(call.cx.env.zone.to_datetime(instant)).into())
    })
    .doc("Epoch seconds as text, without their fraction.")
    .example("from_unix_time(60)", r#""1970-01-01 00:01:00""#),
    Function::scalar("from_days", &[Param::integer("n")], from_days)
        .doc("The date of day `n` as text, where day 1 is 1970-01-01. Zero gives null.")
        .example("from_days(60)", r#""1970-03-01""#),
    Function::scalar("last_day", &[T], |call| Ok(date(clock(call)?.date().last_of_month())))
        .doc("The last date of the month, as text.")
        .example(r#"last_day("2023-02-10")"#, r#""2023-02-28""#),
    Function::scalar("date_trunc", &[Param::compiled::<CalendarUnit>("unit"), T], date_trunc)
        .doc(
            "The datetime at which its `second`, `minute`, `hour`, `day`, `week`, `month`, `quarter` or `year` \
             began. A week begins on Monday.",
        )
        .given(LEAP_DAY)
        .example(r#"date_trunc("week", ts)"#, r#""2024-02-26T00:00:00Z""#),
    Function::scalar("year", &[T], |call| part(call, Clock::year))
        .doc("The year.")
        .given(LEAP_DAY)
        .example("year(ts)", "2024"),
    Function::scalar("month", &[T], |call| part(call, Clock::month))
        .doc("The month, from 1.")
        .given(LEAP_DAY)
        .example("month(ts)", "2"),
    Function::scalar("month_name", &[T], |call| Ok(MONTHS[clock(call)?.month() as usize - 1].into()))
        .doc("The month in English.")
        .given(LEAP_DAY)
        .example("month_name(ts)", r#""February""#),
    Function::scalar("day_of_month", &[T], |call| part(call, Clock::day))
        .aliases(&["day"])
        .doc("The day of the month, from 1.")
        .given(LEAP_DAY)
        .example("day_of_month(ts)", "29"),
    Function::scalar("day_of_year", &[T], |call| part(call, Clock::day_of_year))
        .doc("The day of the year, from 1.")
        .given(LEAP_DAY)
        .example("day_of_year(ts)", "60"),
    Function::scalar("day_of_week", &[T], |call| part(call, weekday))
        .doc("The day of the week, where Sunday is 0.")
        .given(LEAP_DAY)
        .example("day_of_week(ts)", "4"),
    Function::scalar("day_name", &[T], |call| Ok(WEEKDAYS[weekday(clock(call)?) as usize].into()))
        .doc("The day of the week in English.")
        .given(LEAP_DAY)
        .example("day_name(ts)", r#""Thursday""#),
    Function::scalar("hour", &[T], |call| part(call, Clock::hour))
        .doc("The hour, from 0 to 23.")
        .given(LEAP_DAY)
        .example("hour(ts)", "12"),
    Function::scalar("minute", &[T], |call| part(call, Clock::minute))
        .doc("The minute of the hour.")
        .given(LEAP_DAY)
        .example("minute(ts)", "34"),
    Function::scalar("second", &[T], |call| part(call, Clock::second))
        .doc("The second of the minute.")
        .given(LEAP_DAY)
        .example("second(ts)", "56"),
    Function::scalar("microsecond", &[T], |call| part(call, |clock| clock.subsec_nanosecond() / 1000))
        .doc("The microsecond of the second.")
        .given(LEAP_DAY)
        .example("microsecond(ts)", "789000"),
];

impl Compile for TimePattern {
    fn compile(source: &str, _: &Limits) -> Result<Self, ExprError> {
        Self::new(source)
    }
}

/// `None` for the engine's zone.
struct NamedZone(Option<TimeZone>);

impl Compile for NamedZone {
    fn compile(source: &str, _: &Limits) -> Result<Self, ExprError> {
        match source {
            "" => Ok(Self(Some(TimeZone::UTC))),
            "Local" => Ok(Self(None)),
            _ => TimeZone::get(source).map(|zone| Self(Some(zone))).map_err(|_| {
                ExprError(format!("{} is not a time zone, such as Europe/Berlin", Value::from(source).describe()))
            }),
        }
    }
}

impl Compile for SignedDuration {
    fn compile(source: &str, _: &Limits) -> Result<Self, ExprError> {
        parse_duration(source).ok_or_else(|| {
            ExprError(format!("{} is not a duration, such as 1h30m or -500ms", Value::from(source).describe()))
        })
    }
}

/// What `date_trunc` finds the start of.
#[derive(Clone, Copy)]
enum CalendarUnit {
    /// A part of a day, by its length in seconds.
    Seconds(i64),
    Day,
    Week,
    /// A part of a year, by its length in months.
    Months(i8),
}

impl Compile for CalendarUnit {
    fn compile(source: &str, _: &Limits) -> Result<Self, ExprError> {
        Ok(match source.to_ascii_lowercase().as_str() {
            "second" => Self::Seconds(1),
            "minute" => Self::Seconds(60),
            "hour" => Self::Seconds(3600),
            "day" => Self::Day,
            "week" => Self::Week,
            "month" => Self::Months(1),
            "quarter" => Self::Months(3),
            "year" => Self::Months(12),
            _ => {
                let units = "second, minute, hour, day, week, month, quarter, year";
                return Err(ExprError(format!("{} is not one of {units}", Value::from(source).describe())));
            }
        })
    }
}

fn date_trunc(call: &mut Call<'_>) -> Outcome {
    let time = call.time(1)?;
    let engine_zone = &call.cx.env.zone;
    let is_local = engine_zone.to_offset(time.instant()) == time.offset();
    let zone = if is_local { engine_zone.clone() } else { time.offset().to_time_zone() };
    let start = start_of(*call.compiled(), time, &zone).map_err(|_| out_of_range(call))?;
    Ok(DateTime::in_zone(start, &zone).into())
}

fn start_of(unit: CalendarUnit, time: DateTime, zone: &TimeZone) -> Result<Timestamp, jiff::Error> {
    let clock = civil(time);
    let date = clock.date();
    let first_day = match unit {
        // Going back from the instant keeps apart the two hours that the end of summer time names alike.
        CalendarUnit::Seconds(length) => {
            let since_midnight = clock.time().duration_since(jiff::civil::Time::midnight());
            let elapsed = SignedDuration::new(since_midnight.as_secs() % length, since_midnight.subsec_nanos());
            return time.instant().checked_sub(elapsed);
        }
        CalendarUnit::Day => date,
        CalendarUnit::Week => date.checked_sub(jiff::Span::new().days(date.weekday().to_monday_zero_offset()))?,
        CalendarUnit::Months(length) => Date::new(date.year(), date.month() - (date.month() - 1) % length, 1)?,
    };
    zone.to_timestamp(first_day.at(0, 0, 0, 0))
}

fn clock(call: &Call<'_>) -> Result<Clock, RowError> {
    call.time(0).map(civil)
}

fn today(call: &Call<'_>) -> Result<Clock, RowError> {
    DateTime::from_millis(call.cx.now, &call.cx.env.zone).map(civil).ok_or_else(|| out_of_range(call))
}

fn part<N: Into<i64>>(call: &Call<'_>, of: impl Fn(Clock) -> N) -> Outcome {
    Ok(Value::Int(of(clock(call)?).into()))
}

fn weekday(clock: Clock) -> i8 {
    clock.weekday().to_sunday_zero_offset()
}

fn date(date: Date) -> Value {
    format_compact!("{date}").into()
}

fn time_of_day(clock: Clock) -> Text {
    format_compact!("{:.0}", clock.time())
}

fn date_and_time(clock: Clock) -> Text {
    format_compact!("{} {:.0}", clock.date(), clock.time())
}

/// The dot and the digits of the current second that the first argument asks for.
fn fraction(call: &Call<'_>) -> Result<Text, RowError> {
    match if call.count() > 0 { call.size(0)? } else { 0 } {
        0 => Ok(Text::default()),
        digits @ 1..=6 => Ok(format_compact!(".{:03}000", call.cx.now.rem_euclid(1000))[..=digits].into()),
        digits => Err(call.error(format_args!("`digits` can be at most 6, not {digits}"))),
    }
}

fn out_of_range(call: &Call<'_>) -> RowError {
    call.error("the result is outside the years -9999 to 9999")
}

fn date_calc(call: &mut Call<'_>) -> Outcome {
    let start = call.time(0)?;
    let zone = &call.cx.env.zone;
    let end = start.instant().checked_add(*call.compiled::<SignedDuration>()).map_err(|_| out_of_range(call))?;
    // A time in the engine's zone follows that zone across a change of its offset.
    let offset = if zone.to_offset(start.instant()) == start.offset() { zone.to_offset(end) } else { start.offset() };
    Ok(date_and_time(offset.to_datetime(end)).into())
}

fn from_days(call: &mut Call<'_>) -> Outcome {
    let days = call.integer(0)?;
    if days == 0 {
        return Ok(Value::Null);
    }
    let midnight =
        Timestamp::from_second(days.saturating_sub(1).saturating_mul(86_400)).map_err(|_| out_of_range(call))?;
    Ok(date(TimeZone::UTC.to_datetime(midnight).date()))
}

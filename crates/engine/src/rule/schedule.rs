//! When a triggered rule runs: `cron`, `duration` and `cronDatetimeRange`.

use std::ops::Range;
use std::time::Duration;

use brooklet_core::data::Timestamp;
use brooklet_core::settings::{Props, SettingError};
use croner::Cron;
use jiff::tz::TimeZone;
use serde_json::Value as Json;

#[derive(Debug)]
pub struct Schedule {
    cron: Option<Box<Cron>>,
    duration: Option<Timestamp>,
    /// With none, any time will do.
    ranges: Vec<Range<Timestamp>>,
    zone: TimeZone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Run, and ask again at `until`.
    Run {
        until: Option<Timestamp>,
    },
    Wait {
        until: Timestamp,
    },
    /// The reason, in eKuiper's words.
    Over(&'static str),
}

const SCHEDULE_OVER: Verdict = Verdict::Over("schedule terminated");

impl Schedule {
    pub fn read(props: &mut Props, zone: &TimeZone) -> Result<Self, SettingError> {
        let duration = props.take::<Duration>("duration")?.map(|it| it.as_millis() as Timestamp).filter(|it| *it > 0);
        let mut cron = props.take::<String>("cron")?.map(|text| parse_cron(&text)).transpose()?;
        if duration.is_none() && cron.take().is_some() {
            let message = "`cron` needs `duration`, which says how long each run lasts; set it, as in \"10m\", or \
                           remove `cron` to run all the time";
            props.cannot_honour("cron", message);
        }
        let ranges = match props.take("cronDatetimeRange")? {
            None => Vec::new(),
            Some(Json::Array(ranges)) => {
                ranges.iter().map(|range| read_range(range, zone)).collect::<Result<_, _>>()?
            }
            Some(other) => return Err(misshapen_range(&other)),
        };
        Ok(Self { cron, duration, ranges, zone: zone.clone() })
    }

    /// `since` is when the rule was last told to start, from which a lone `duration` counts.
    pub fn verdict(&self, now: Timestamp, since: Timestamp) -> Verdict {
        let range_end = self.ranges.iter().filter(|range| range.contains(&now)).map(|range| range.end).max();
        if range_end.is_none() && !self.ranges.is_empty() {
            let next = self.ranges.iter().map(|range| range.start).filter(|start| *start > now).min();
            return next.map_or(SCHEDULE_OVER, |until| Verdict::Wait { until });
        }
        let run_until = |end: Timestamp| Verdict::Run { until: Some(range_end.map_or(end, |range| range.min(end))) };
        match (&self.cron, self.duration) {
            (_, None) => Verdict::Run { until: range_end },
            (None, Some(duration)) if now < since + duration => run_until(since + duration),
            (None, Some(_)) => Verdict::Over("duration terminated"),
            (Some(cron), Some(duration)) => match self.first_firing_after(cron, now - duration) {
                Some(firing) if firing <= now => run_until(firing + duration),
                Some(firing) => Verdict::Wait { until: firing },
                None => SCHEDULE_OVER,
            },
        }
    }

    fn first_firing_after(&self, cron: &Cron, time: Timestamp) -> Option<Timestamp> {
        let second = jiff::Timestamp::from_second(time.div_euclid(1000)).ok()?.to_zoned_datetime(self.zone.clone());
        Some(cron.find_next_occurrence(&second, false).ok()?.timestamp().as_millisecond())
    }
}

fn parse_cron(text: &str) -> Result<Box<Cron>, SettingError> {
    let remedy = "write minute, hour, day, month and weekday, such as \"0 6 * * 1-5\"";
    text.parse()
        .map(Box::new)
        .map_err(|error| SettingError::about("cron", format!("`cron` {text:?} is not valid ({error}); {remedy}")))
}

fn read_range(range: &Json, zone: &TimeZone) -> Result<Range<Timestamp>, SettingError> {
    let bound = |text: &str, millis: &str| {
        range[millis].as_i64().filter(|it| *it > 0).or_else(|| {
            let local = jiff::civil::DateTime::strptime("%Y-%m-%d %H:%M:%S", range[text].as_str()?).ok()?;
            Some(zone.to_timestamp(local).ok()?.as_millisecond())
        })
    };
    match (bound("begin", "beginTimestamp"), bound("end", "endTimestamp")) {
        (Some(begin), Some(end)) if begin < end => Ok(begin..end),
        _ => Err(misshapen_range(range)),
    }
}

fn misshapen_range(found: &Json) -> SettingError {
    SettingError::about(
        "cronDatetimeRange",
        format!(
            "`cronDatetimeRange` must list objects with `begin` and a later `end` (\"2030-01-31 08:00:00\"), \
         or `beginTimestamp` and `endTimestamp` in milliseconds, not {found}"
        ),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const MINUTE: Timestamp = 60_000;

    fn verdict(options: &Json, now: Timestamp) -> Verdict {
        let mut props = Props::new(options.as_object().unwrap());
        Schedule::read(&mut props, &TimeZone::UTC).unwrap().verdict(now, 0)
    }

    #[test]
    fn a_cron_rule_runs_for_its_duration_after_each_firing() {
        let options = json!({"cron": "*/10 * * * *", "duration": "2m"});
        assert_eq!(verdict(&options, 10 * MINUTE - 1), Verdict::Wait { until: 10 * MINUTE });
        assert_eq!(verdict(&options, 10 * MINUTE), Verdict::Run { until: Some(12 * MINUTE) });
        assert_eq!(verdict(&options, 12 * MINUTE - 1), Verdict::Run { until: Some(12 * MINUTE) });
        assert_eq!(verdict(&options, 12 * MINUTE), Verdict::Wait { until: 20 * MINUTE });
    }

    #[test]
    fn a_lone_duration_ends_the_rule() {
        let options = json!({"duration": "1m"});
        assert_eq!(verdict(&options, 5), Verdict::Run { until: Some(MINUTE) });
        assert_eq!(verdict(&options, MINUTE), Verdict::Over("duration terminated"));
    }

    #[test]
    fn a_rule_runs_only_inside_its_ranges() {
        let options = json!({"cronDatetimeRange": [
            {"begin": "1970-01-01 00:05:00", "end": "1970-01-01 00:06:00"},
            {"beginTimestamp": MINUTE, "endTimestamp": 2 * MINUTE},
        ]});
        assert_eq!(verdict(&options, 0), Verdict::Wait { until: MINUTE });
        assert_eq!(verdict(&options, MINUTE), Verdict::Run { until: Some(2 * MINUTE) });
        assert_eq!(verdict(&options, 2 * MINUTE), Verdict::Wait { until: 5 * MINUTE });
        assert_eq!(verdict(&options, 6 * MINUTE), SCHEDULE_OVER);
    }
}

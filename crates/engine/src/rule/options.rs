//! A rule's `options`.

use std::time::Duration;

use brooklet_core::backoff::Backoff;
use brooklet_core::diagnostic::Step;
use brooklet_core::settings::{FromProp, Props, SettingError};
use brooklet_plan::PlanOptions;
use brooklet_plan::operator::interval_join::Encoding;
use serde_json::{Map, Value as Json, json};

use super::definition::{Action, read_actions};
use super::schedule::Schedule;
use crate::planner::Planner;

const MAX_QUEUE_LENGTH: usize = 1 << 20;

const ENCODINGS: &[(&str, Encoding)] =
    &[("cpuFriendly", Encoding::CpuFriendly), ("cpu_friendly", Encoding::CpuFriendly), ("compact", Encoding::Compact)];

/// Options that tune eKuiper's own machinery, and why nothing here answers to them.
const WITHOUT_EFFECT: &[(&str, &str)] = &[
    ("concurrency", "a rule is one task, and rules share the cores"),
    ("planOptimizeStrategy", "the planner chooses, and aggregates are incremental wherever they can be"),
    ("logFilename", "every rule writes to the server's log"),
    ("debug", "set the server's `log` to \"debug\", or read the rule's status and errors"),
    ("enableRuleTracer", "there is no tracer"),
    ("forceExitTimeout", "a stop saves whatever cannot drain within two seconds"),
    ("notifySub", "a rule is subscribed by the time that its start is answered"),
    ("experiment", "rows always have a fixed layout"),
    ("runAsync", "a sink never holds its rule up"),
];

pub struct RuleOptions {
    pub plan: PlanOptions,
    pub buffer_length: usize,
    pub send_error: bool,
    pub dead_letter: Option<Action>,
    /// 0 also where the rule has none, since only at 1 and 2 does its input wait for a disk or a link.
    pub qos: u8,
    /// Set where the rule says `"qos": 0`, and so is not durable.
    pub is_opted_out: bool,
    pub checkpoint_interval: Option<Duration>,
    /// How much history fills the state of a new or reset rule.
    pub warm_up: Option<Duration>,
    pub schedule: Schedule,
    pub restart: Option<RestartStrategy>,
}

#[derive(Clone, Copy, Debug)]
pub struct RestartStrategy {
    delay: Duration,
    max_delay: Duration,
    multiplier: f64,
    jitter: f64,
}

impl RuleOptions {
    pub fn read(id: &str, props: &mut Props, planner: &Planner) -> Result<Self, SettingError> {
        let defaults = PlanOptions::default();
        let positive = |duration: Option<Duration>| duration.filter(|it| !it.is_zero());
        let plan = PlanOptions {
            rule_id: id.into(),
            is_event_time: props.take_or("isEventTime", false)?,
            late_tolerance: props.take_or("lateTolerance", defaults.late_tolerance)?,
            idle_timeout: props.take("idleTimeout")?,
            join_encoding: props.take_choice("joinRowEncoding", ENCODINGS)?.unwrap_or_default(),
            state_ttl: positive(props.take("stateTtl")?),
            max_future: props.take_or("maxFuture", defaults.max_future)?,
            max_gap: props.take_or("maxGap", defaults.max_gap)?,
            send_nil_field: props.take_or("sendNilField", false)?,
            send_meta_to_sink: props.take_or("sendMetaToSink", false)?,
            ..planner.plan_options()
        };
        let qos = props.take_choice("qos", &[("0", 0), ("1", 1), ("2", 2)])?;
        let is_opted_out = qos == Some(0);
        if is_opted_out {
            props.disregard("checkpointInterval", "a rule with `qos` 0 asks for no checkpoints");
        }
        let checkpoint_interval = positive(props.take("checkpointInterval")?);
        // Both ask for what always holds: a full queue waits, and a stop saves the state.
        props.take::<bool>("disableBufferFullDiscard")?;
        props.take::<bool>("enableSaveStateBeforeStop")?;
        check_early_windows(props);
        WITHOUT_EFFECT.iter().for_each(|(name, why)| props.disregard(name, why));
        let buffer_length = props.take("bufferLength")?.filter(|rows| *rows > 0).unwrap_or(1024);
        if buffer_length > MAX_QUEUE_LENGTH {
            props.warn_about(
                "bufferLength",
                format!("`bufferLength` is cut to {MAX_QUEUE_LENGTH}: a full queue waits, and drops nothing"),
            );
        }
        Ok(Self {
            plan,
            buffer_length: buffer_length.min(MAX_QUEUE_LENGTH),
            send_error: props.take_or("sendError", false)?,
            dead_letter: props.take("deadLetter")?.map(dead_letter).transpose()?,
            qos: qos.unwrap_or(0),
            is_opted_out,
            checkpoint_interval,
            warm_up: positive(props.take("warmUp")?),
            schedule: Schedule::read(props, &planner.zone())?,
            restart: RestartStrategy::read(props)?,
        })
    }
}

/// Of eKuiper's `planOptimizeStrategy`, only this member changes what a rule sends.
fn check_early_windows(options: &mut Props) {
    const PATH: [&str; 3] = ["planOptimizeStrategy", "windowOption", "enableSendSlidingWindowTwice"];
    let member = |object: Json, name: &&str| Props::new(object.as_object()?).peek(name).cloned();
    let asked = options.peek(PATH[0]).cloned().and_then(|strategy| PATH[1..].iter().try_fold(strategy, member));
    if asked.is_some_and(|asked| bool::from_prop(&asked) == Some(true)) {
        let message = "`enableSendSlidingWindowTwice` cannot be honoured: a delayed sliding window is sent once, \
                       whole; remove it, and send the first part from a rule without the delay";
        options.cannot_honour(&PATH.join("."), message);
    }
}

/// An MQTT topic, or a whole action.
fn dead_letter(written: Json) -> Result<Action, SettingError> {
    let action = if written.is_string() { json!({"mqtt": {"topic": written}}) } else { written };
    let Ok(Ok([(sink_type, mut members)])) = read_actions(Some(json!([action]))).map(<[Action; 1]>::try_from) else {
        let forms = r#"an MQTT topic, or one action such as {"memory": {"topic": "failed"}}"#;
        return Err(SettingError::about("deadLetter", format!("`deadLetter` must be {forms}")));
    };
    if !members.keys().any(|name| name.eq_ignore_ascii_case("sendSingle")) {
        members.insert("sendSingle".to_owned(), true.into());
    }
    Ok((sink_type, members))
}

impl RestartStrategy {
    fn read(options: &mut Props) -> Result<Option<Self>, SettingError> {
        let Some(members) = options.take::<Map<String, Json>>("restartStrategy")? else { return Ok(None) };
        let mut props = Props::new(&members);
        let in_strategy = |error: SettingError| error.under(Step::members("restartStrategy"));
        let attempts: u64 = props.take_or("attempts", 0).map_err(in_strategy)?;
        let mut number = |name, default: f64| match props.take::<Json>(name)? {
            Some(value) => value.as_f64().filter(|it| *it >= 0.0).ok_or_else(|| {
                SettingError::about(
                    &format!("restartStrategy.{name}"),
                    format!("`restartStrategy.{name}` must be a number, 0 or more, not {value}"),
                )
            }),
            None => Ok(default),
        };
        let strategy = Self {
            multiplier: number("multiplier", 2.0)?.max(1.0),
            jitter: number("jitterFactor", 0.1)?.min(1.0),
            delay: props.take_or("delay", Duration::from_secs(1)).map_err(in_strategy)?,
            max_delay: props.take_or("maxDelay", Duration::from_secs(10)).map_err(in_strategy)?,
        };
        options.absorb("restartStrategy", props);
        Ok((attempts > 0).then_some(strategy))
    }

    /// How many milliseconds to wait after the rule has failed `failures` times in a row.
    pub fn pause(self, failures: u32) -> i64 {
        const MIN_PAUSE: Duration = Duration::from_millis(100);
        let backoff = Backoff::new(self.delay, self.max_delay.max(self.delay));
        let pause = backoff.with_multiplier(self.multiplier).with_jitter(self.jitter).pause_after(failures);
        pause.max(MIN_PAUSE).as_millis() as i64
    }
}

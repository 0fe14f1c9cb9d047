//! The properties of an action that say how its messages are delivered.

use std::time::Duration;

use brooklet_codec::TargetKind;
use brooklet_core::settings::{Props, SettingError};
use serde_json::Value as Json;

/// About one a day. Below this, a pause would hardly end.
const MIN_RATE: f64 = 0.00001;
/// A longer `expiry` or `resendInterval` is as good as none, and could overflow a timer.
const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 86_400);

/// How one action's messages are delivered.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeliverySettings {
    /// How long after its input arrived a message may still be sent.
    pub expiry: Option<Duration>,
    /// Messages a second.
    pub max_rate: Option<f64>,
    /// Without one, the pause grows from attempt to attempt.
    pub resend_interval: Option<Duration>,
    pub destinations: Destinations,
}

/// How far the rows choose where a sink's messages go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Destinations {
    #[default]
    One,
    /// A template gives the topic, path or table.
    OnOneServer,
    /// A template gives the server too, so one destination can be unreachable while others are not.
    OnManyServers,
}

impl DeliverySettings {
    pub fn take(props: &mut Props) -> Result<Self, SettingError> {
        let mut duration = |name| {
            let duration = props.take::<Duration>(name)?.filter(|it| !it.is_zero());
            Ok::<_, SettingError>(duration.map(|it| it.clamp(Duration::from_millis(1), MAX_DURATION)))
        };
        Ok(Self {
            expiry: duration("expiry")?,
            resend_interval: duration("resendInterval")?,
            max_rate: props.take::<Json>("maxRate")?.as_ref().map(read_rate).transpose()?.flatten(),
            destinations: Destinations::One,
        })
    }

    /// Whether a message may have to wait, or be dropped, although its receiver is ready for it.
    pub fn is_timed(&self) -> bool {
        self.expiry.is_some() || self.max_rate.is_some()
    }
}

/// `None` for 0, which means no limit.
fn read_rate(written: &Json) -> Result<Option<f64>, SettingError> {
    match written.as_f64().or_else(|| written.as_str()?.trim().parse().ok()) {
        Some(0.0) => Ok(None),
        Some(rate) if rate.is_finite() && rate >= MIN_RATE => Ok(Some(rate)),
        _ => Err(SettingError::about(
            "maxRate",
            format!("`maxRate` must be a number of messages a second, such as 100 or 0.5, not {written}"),
        )),
    }
}

impl Destinations {
    /// `written` is the sink's topic, path or URL.
    pub fn of(written: Option<&str>, kind: TargetKind) -> Self {
        let Some((fixed_start, _)) = written.and_then(|it| it.split_once("{{")) else { return Self::One };
        match fixed_start.split_once("://") {
            Some((_, server)) if !server.contains(['/', '?']) => Self::OnManyServers,
            None if kind == TargetKind::Url && fixed_start.is_empty() => Self::OnManyServers,
            _ => Self::OnOneServer,
        }
    }
}

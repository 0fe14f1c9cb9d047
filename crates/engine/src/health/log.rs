//! Writes each change of a rule's health to the log. Its rounds also note each rule's throughput.

use std::time::Duration;

use brooklet_core::data::Text;
use foldhash::HashMap;
use tokio::time::{Instant, sleep};

use super::{Health, HealthState, TroubleKind};
use crate::handle::Engine;

const MIN_PERIOD: Duration = Duration::from_secs(1);
/// With many rules the rounds come less often, so that an idle gateway stays idle.
const PERIOD_FOR_EACH_RULE: Duration = Duration::from_millis(1);
/// A link that comes and goes must not flood the log. Only a turn for the worse is written sooner.
const LOG_PAUSE: Duration = Duration::from_secs(10);
/// How often losses may cause a write to the disk, for their count to outlast a crash.
const SAVE_PAUSE: Duration = Duration::from_secs(60);

/// What the log last said of a rule.
struct Logged {
    state: HealthState,
    kinds: Vec<TroubleKind>,
    at: Instant,
}

impl Logged {
    fn of(health: &Health) -> Self {
        let kinds = health.troubles.iter().map(|trouble| trouble.kind).collect();
        Self { state: health.state, kinds, at: Instant::now() }
    }

    /// Whether this is to be written after `last`, which is `None` for a rule that has always been well.
    fn is_news(&self, last: Option<&Self>) -> bool {
        let Some(last) = last else { return !self.kinds.is_empty() };
        let differs = self.state != last.state || self.kinds != last.kinds;
        self.state > last.state || (differs && self.at - last.at >= LOG_PAUSE)
    }
}

/// Runs until it is dropped.
pub(crate) async fn keep_logging(engine: Engine) {
    let mut logged = HashMap::<Text, Logged>::default();
    let mut next_save = Instant::now();
    loop {
        let rule_count = engine.catalog().rule_count();
        sleep(MIN_PERIOD.max(PERIOD_FOR_EACH_RULE * rule_count as u32)).await;
        let catalog = engine.catalog();
        logged.retain(|id, _| catalog.find_rule(id).is_some());
        let mut is_any_losing = false;
        for rule in catalog.rules() {
            let id = rule.definition.id.as_str();
            let health = Health::observe(rule, &engine);
            is_any_losing |= health.troubles.iter().any(|trouble| trouble.kind == TroubleKind::Lost);
            let current = Logged::of(&health);
            if current.is_news(logged.get(id)) {
                write(id, &health);
                logged.insert(id.into(), current);
            }
            tokio::task::coop::consume_budget().await;
        }
        if is_any_losing && Instant::now() >= next_save {
            next_save = Instant::now() + SAVE_PAUSE;
            // A disk that fails says so itself.
            _ = engine.in_transaction(|controller| Box::pin(controller.save_counts())).await;
        }
    }
}

fn write(rule: &str, health: &Health) {
    let state = health.state.name();
    let reason = health.reason();
    match health.state {
        HealthState::Well if reason.is_empty() => tracing::info!(%rule, "the rule is {state}"),
        HealthState::Well | HealthState::Waiting => tracing::warn!(%rule, ?reason, "the rule is {state}"),
        HealthState::Failing | HealthState::Losing => tracing::error!(%rule, ?reason, "the rule is {state}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_for_the_worse_is_logged_at_once_and_any_other_change_after_a_pause() {
        let start = Instant::now();
        let logged = |state, kinds: &[TroubleKind], seconds| Logged {
            state,
            kinds: kinds.to_vec(),
            at: start + Duration::from_secs(seconds),
        };
        let waiting = logged(HealthState::Waiting, &[TroubleKind::Sink], 0);
        assert!(!logged(HealthState::Well, &[], 0).is_news(None));
        assert!(logged(HealthState::Well, &[TroubleKind::Degraded], 0).is_news(None));
        assert!(logged(HealthState::Losing, &[TroubleKind::Lost], 1).is_news(Some(&waiting)));
        assert!(!logged(HealthState::Well, &[], 1).is_news(Some(&waiting)));
        assert!(logged(HealthState::Well, &[], 10).is_news(Some(&waiting)));
        assert!(!logged(HealthState::Waiting, &[TroubleKind::Sink], 99).is_news(Some(&waiting)));
    }
}

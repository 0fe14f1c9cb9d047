//! Brings the durable rules to a standstill for the instant of a checkpoint.
//!
//! Invariant: the gate is never shut for long. A rule that is slow to answer is waited for with the gate open, and
//! then stands still while the others are asked again. A rule that has done nothing since the last checkpoint is
//! not asked at all, so a checkpoint costs by the rules that are at work.

use std::sync::Arc;
use std::time::Duration;

use brooklet_core::data::Text;
use tokio::sync::{OwnedRwLockWriteGuard, oneshot};
use tokio::time::{Instant, timeout_at};

use super::Checkpoints;
use crate::run::{Durable, PausedRule};

/// How long the gate stays shut for answers, and how much longer for each rule that is asked.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(10);
const ANSWER_TIMEOUT_PER_RULE: Duration = Duration::from_micros(50);

/// The durable rules while they stand still. The sources go on when the gate is dropped, and each rule when it is.
pub struct PausedRules {
    pub gate: OwnedRwLockWriteGuard<()>,
    pub rules: Vec<PausedRule>,
}

/// The rules whose tasks have ended. What they leave behind must be staged before a checkpoint can be taken.
pub struct EndedRules(pub Vec<Text>);

/// The outcome of asking rules while the gate is shut.
#[derive(Default)]
struct Answers<'a> {
    paused: Vec<(&'a Arc<Durable>, PausedRule)>,
    late: Vec<(&'a Arc<Durable>, oneshot::Receiver<PausedRule>)>,
    ended: Vec<Text>,
}

/// A rule answers at whichever await it is, so one that is stuck on a link holds no checkpoint up.
pub async fn pause(checkpoints: &Checkpoints, mut running: Vec<&Arc<Durable>>) -> Result<PausedRules, EndedRules> {
    let mut standing = Vec::new();
    loop {
        let gate = checkpoints.gate().clone().write_owned().await;
        let Answers { paused, late, mut ended } = ask_active(checkpoints, &mut running).await;
        if late.is_empty() && ended.is_empty() {
            standing.extend(paused.into_iter().map(|(_, paused)| paused));
            return Ok(PausedRules { gate, rules: standing });
        }

        drop(gate);
        for (rule, paused) in paused {
            paused.put_off(&mut checkpoints.pending_writes());
            running.push(rule);
        }
        late.iter().for_each(|(rule, _)| rule.inbox.set_paused(true));
        for (rule, answer) in late {
            match answer.await {
                Ok(paused) => standing.push(paused),
                Err(_) => ended.push(rule.id().clone()),
            }
        }
        if !ended.is_empty() {
            standing.into_iter().for_each(|paused| paused.put_off(&mut checkpoints.pending_writes()));
            return Err(EndedRules(ended));
        }
    }
}

/// Takes out of `running`, and asks, the rules that are at work, and then those that these have woken meanwhile.
async fn ask_active<'a>(checkpoints: &Checkpoints, running: &mut Vec<&'a Arc<Durable>>) -> Answers<'a> {
    let mut answers = Answers::default();
    let mut deadline = Instant::now() + ANSWER_TIMEOUT;
    while answers.late.is_empty() && answers.ended.is_empty() {
        let asked: Vec<_> = {
            // Tables are copied after the gate has opened, so even an idle writer must be held.
            let table_writers = checkpoints.table_writers.lock();
            let active = running.extract_if(.., |rule| !rule.is_idle() || table_writers.contains(rule.id()));
            active.map(|rule| (rule, rule.ask())).collect()
        };
        if asked.is_empty() {
            break;
        }
        deadline += ANSWER_TIMEOUT_PER_RULE * asked.len() as u32;
        for (rule, mut answer) in asked {
            match timeout_at(deadline, &mut answer).await {
                Ok(Ok(paused)) => answers.paused.push((rule, paused)),
                Ok(Err(_)) => answers.ended.push(rule.id().clone()),
                Err(_) => answers.late.push((rule, answer)),
            }
        }
    }
    answers
}

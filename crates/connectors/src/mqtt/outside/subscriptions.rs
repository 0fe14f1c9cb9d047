//! What the broker has been asked for, against what the streams want.
//!
//! Invariant: a subscription is dropped only once those that replace it stand, so a change may
//! repeat a message but never misses one.

use std::collections::{BTreeMap, VecDeque};

use super::error::Reason;
use crate::mqtt::filter::{Cover, Filter, cover};

const MAX_DORMANT: usize = 4_096;
/// AWS IoT hangs up on a SUBSCRIBE with more.
const FILTERS_PER_PACKET: usize = 8;

#[derive(Default)]
pub struct Subscriptions {
    wanted: Cover,
    held: Cover,
    /// What the plan asks for and the broker has yet to answer.
    asked: Vec<(Filter, u8)>,
    refused: BTreeMap<Filter, Reason>,
    /// The QoS that the broker gave each subscription, where that is less than was asked for.
    lowered: BTreeMap<Filter, u8>,
    /// The filters of closed streams, which a persistent session keeps for their return.
    dormant: VecDeque<(Filter, u8)>,
}

impl Subscriptions {
    /// Decides what to ask for so that `wanted` is served. Filters that `again` picks are asked for even if
    /// they stand, which is how a broker is made to send its retained messages.
    pub fn plan<'a>(&'a mut self, wanted: impl Iterator<Item = (&'a Filter, u8)>, again: impl Fn(&Filter) -> bool) {
        self.wanted = cover(wanted.chain(self.dormant.iter().map(|(filter, qos)| (filter, *qos))));
        let is_due = |&(filter, qos): &(&Filter, &u8)| self.held.get(filter) != Some(qos) || again(filter);
        self.asked = self.wanted.iter().filter(is_due).map(|(filter, qos)| (filter.clone(), *qos)).collect();
        self.refused.clear();
    }

    /// The filters for the next SUBSCRIBE. None once the plan has been answered in full.
    pub fn question(&self) -> &[(Filter, u8)] {
        &self.asked[..self.asked.len().min(FILTERS_PER_PACKET)]
    }

    pub fn answered(&mut self, codes: &[u8]) {
        for (index, (filter, qos)) in self.asked.drain(..self.question().len()).enumerate() {
            let answer = codes.get(index).copied().map_or(Reason::UNSPECIFIED, Reason);
            self.lowered.remove(&filter);
            if answer.is_failure() {
                self.refused.insert(filter, answer);
                continue;
            }
            if answer.0 < qos {
                self.lowered.insert(filter.clone(), answer.0);
            }
            self.held.insert(filter, qos);
        }
    }

    /// What can be dropped, now that the plan has been answered.
    pub fn take_surplus(&mut self) -> Vec<Filter> {
        let is_needed =
            |held: &Filter| self.wanted.contains_key(held) || self.refused.keys().any(|refused| refused.serves(held));
        let surplus: Vec<_> = self.held.keys().filter(|held| !is_needed(held)).cloned().collect();
        self.held.retain(|held, _| surplus.binary_search(held).is_err());
        self.lowered.retain(|lowered, _| self.held.contains_key(lowered));
        self.dormant.retain(|(dormant, _)| self.held.keys().any(|held| held.serves(dormant)));
        surplus
    }

    /// Why one of `filters` does not stand.
    pub fn refusal(&self, filters: &[Filter]) -> Option<String> {
        filters.iter().filter(|filter| !self.held.contains_key(filter)).find_map(|filter| {
            let (refused, reason) = self.refused.iter().find(|(refused, _)| refused.serves(filter))?;
            Some(format!("the broker refused the subscription to {:?}: {reason}", refused.full.as_str()))
        })
    }

    /// What to tell a stream that wants `filters` at `qos`, where the broker gives less.
    pub fn downgrade(&self, filters: &[Filter], qos: u8) -> Option<String> {
        let serves_stream = |lowered: &Filter| filters.iter().any(|filter| lowered.serves(filter));
        let (lowered, granted) =
            self.lowered.iter().find(|(lowered, granted)| **granted < qos && serves_stream(lowered))?;
        let risk = if *granted == 0 { "be lost when the link breaks" } else { "repeat" };
        Some(format!(
            "the broker grants only QoS {granted} for {:?}, not {qos}, so messages can {risk}; \
             allow more there, or set the stream's `qos` to {granted}",
            lowered.full.as_str()
        ))
    }

    pub fn has_refusals(&self) -> bool {
        !self.refused.is_empty()
    }

    /// For subscriptions that an earlier connection made in the same session.
    pub fn assume_held(&mut self, filters: Vec<Filter>) {
        filters.into_iter().for_each(|filter| _ = self.held.entry(filter).or_insert(0));
    }

    pub fn keep_dormant(&mut self, filters: Vec<Filter>, qos: u8) {
        self.wake(&filters);
        self.dormant.extend(filters.into_iter().map(|filter| (filter, qos)));
        self.dormant.drain(..self.dormant.len().saturating_sub(MAX_DORMANT));
    }

    pub fn wake(&mut self, filters: &[Filter]) {
        self.dormant.retain(|(dormant, _)| !filters.contains(dormant));
    }

    pub fn drop_dormant(&mut self) {
        self.dormant.clear();
    }

    pub fn reconnected(&mut self, has_session: bool) {
        // The broker may have taken the last SUBSCRIBE, though its answer never came.
        self.held.extend(self.asked.drain(..));
        if !has_session {
            self.held.clear();
        }
    }
}

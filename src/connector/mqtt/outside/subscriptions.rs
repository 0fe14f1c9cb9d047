//! What the broker has been asked for, against what the streams want.
//!
//! Invariant: a subscription is dropped only once those that replace it stand, so a change may
//! repeat a message but never misses one.

use std::collections::{BTreeMap, VecDeque};

use super::super::filter::{Cover, Filter, cover};
use super::wire::{FAILURE, reason};

const MOST_DORMANT: usize = 4_096;

#[derive(Default)]
pub struct Subscriptions {
    wanted: Cover,
    held: Cover,
    /// In the SUBSCRIBE that is not yet answered.
    asked: Vec<(Filter, u8)>,
    refused: BTreeMap<Filter, u8>,
    /// The filters of closed streams, which a persistent session keeps for their return.
    dormant: VecDeque<(Filter, u8)>,
}

impl Subscriptions {
    /// What to ask for so that `wanted` is served. Filters that `again` picks are asked for even if
    /// they stand, which is how a broker is made to send its retained messages.
    pub fn plan<'a>(
        &'a mut self,
        wanted: impl Iterator<Item = (&'a Filter, u8)>,
        again: impl Fn(&Filter) -> bool,
    ) -> &'a [(Filter, u8)] {
        self.wanted = cover(wanted.chain(self.dormant.iter().map(|(filter, qos)| (filter, *qos))));
        let is_due = |&(filter, qos): &(&Filter, &u8)| self.held.get(filter) != Some(qos) || again(filter);
        self.asked = self.wanted.iter().filter(is_due).map(|(filter, qos)| (filter.clone(), *qos)).collect();
        self.refused.clear();
        &self.asked
    }

    /// Takes the broker's answer to the plan, and returns what can now be dropped.
    pub fn answered(&mut self, codes: &[u8]) -> Vec<Filter> {
        for (index, (filter, qos)) in self.asked.drain(..).enumerate() {
            match codes.get(index).copied().unwrap_or(FAILURE) {
                code @ FAILURE.. => self.refused.insert(filter, code),
                _ => self.held.insert(filter, qos),
            };
        }
        let is_needed =
            |held: &Filter| self.wanted.contains_key(held) || self.refused.keys().any(|refused| refused.serves(held));
        let surplus: Vec<_> = self.held.keys().filter(|held| !is_needed(held)).cloned().collect();
        self.held.retain(|held, _| surplus.binary_search(held).is_err());
        self.dormant.retain(|(dormant, _)| self.held.keys().any(|held| held.serves(dormant)));
        surplus
    }

    /// Why one of `filters` does not stand.
    pub fn refusal(&self, filters: &[Filter]) -> Option<String> {
        filters.iter().filter(|filter| !self.held.contains_key(filter)).find_map(|filter| {
            let (refused, code) = self.refused.iter().find(|(refused, _)| refused.serves(filter))?;
            Some(format!("the broker refused the subscription to {:?}: {}", refused.full.as_str(), reason(*code)))
        })
    }

    pub fn has_refusals(&self) -> bool {
        !self.refused.is_empty()
    }

    pub fn keep_dormant(&mut self, filters: Vec<Filter>, qos: u8) {
        self.wake(&filters);
        self.dormant.extend(filters.into_iter().map(|filter| (filter, qos)));
        self.dormant.drain(..self.dormant.len().saturating_sub(MOST_DORMANT));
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

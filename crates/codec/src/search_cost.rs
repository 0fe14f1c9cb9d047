//! Counts the steps of a search before it is made, since a search cannot be interrupted.
//!
//! One search takes up to the text's length times the pattern's size, and a search for every match up to the length
//! times that again. Few come near it, so where that bound is too high the search is rehearsed on an automaton that can
//! be stepped a byte at a time.
//!
//! Invariant: the verdict depends only on the pattern and the text, so a replay refuses the same rows.

use std::sync::OnceLock;

use brooklet_core::settings::Limits;
use regex::Regex;
use regex_automata::Input;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::util::syntax;

/// One call may take this many steps for each byte of the largest payload, which counts as no less than the usual one.
const STEPS_PER_PAYLOAD_BYTE: usize = 16;
const MIN_PAYLOAD_BYTES: usize = 1 << 20;

/// A text this short is cheap with any pattern.
const SHORT_TEXT_BYTES: usize = 256;
/// What the automaton may build before it starts afresh. Building takes about one step for each byte.
const CACHE_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Search {
    First,
    All,
}

/// The automaton of one pattern, which is built for the first long text.
#[derive(Clone, Debug, Default)]
pub struct SearchCost(OnceLock<Option<Box<DFA>>>);

#[derive(Debug, thiserror::Error)]
#[error("searching {bytes} bytes takes more than {steps} steps; simplify the pattern, or raise limits.payload_bytes")]
pub struct SearchTooLong {
    bytes: usize,
    steps: usize,
}

impl SearchCost {
    /// Fails if the search would take more steps than one call may.
    #[inline]
    pub fn check(&self, regex: &Regex, text: &str, search: Search, limits: &Limits) -> Result<(), SearchTooLong> {
        let steps = limits.payload_bytes.max(MIN_PAYLOAD_BYTES).saturating_mul(STEPS_PER_PAYLOAD_BYTE);
        self.fits(regex, text, search, steps).then_some(()).ok_or(SearchTooLong { bytes: text.len(), steps })
    }

    #[inline]
    pub fn fits(&self, regex: &Regex, text: &str, search: Search, max_steps: usize) -> bool {
        if text.len() <= SHORT_TEXT_BYTES {
            return true;
        }
        let Some(automaton) = self.0.get_or_init(|| automaton_of(regex).map(Box::new)) else { return true };
        let searches = if search == Search::All { text.len() } else { 1 };
        let worst = text.len().saturating_mul(automaton.get_nfa().states().len()).saturating_mul(searches);
        let rehearsal = || Rehearsal { automaton, cache: automaton.create_cache(), text, scanned: 0, max_steps };
        worst <= max_steps || rehearsal().run(search).is_ok()
    }
}

/// A regular expression, with the means to foresee what a search costs.
#[derive(Clone, Debug)]
pub struct Pattern {
    regex: Regex,
    cost: SearchCost,
}

impl Pattern {
    pub fn new(regex: Regex) -> Self {
        Self { regex, cost: SearchCost::default() }
    }

    /// The expression, unless searching `text` with it would take more steps than one call may.
    #[inline]
    pub fn affordable(&self, text: &str, search: Search, limits: &Limits) -> Result<&Regex, SearchTooLong> {
        self.cost.check(&self.regex, text, search, limits).map(|()| &self.regex)
    }
}

fn automaton_of(regex: &Regex) -> Option<DFA> {
    let config = DFA::config().cache_capacity(CACHE_BYTES).skip_cache_capacity_check(true);
    DFA::builder().configure(config).syntax(syntax::Config::new().octal(true)).build(regex.as_str()).ok()
}

struct TooCostly;

struct Rehearsal<'a> {
    automaton: &'a DFA,
    cache: Cache,
    text: &'a str,
    scanned: usize,
    max_steps: usize,
}

impl Rehearsal<'_> {
    fn run(&mut self, search: Search) -> Result<(), TooCostly> {
        let mut from = 0;
        while from < self.text.len()
            && let Some(end) = self.end_of_match(from)?
            && search == Search::All
        {
            from = end.max(from + 1);
        }
        Ok(())
    }

    /// Scans as far as a search from `from` must, to know where its match ends.
    fn end_of_match(&mut self, from: usize) -> Result<Option<usize>, TooCostly> {
        let Self { automaton, cache, text, scanned, max_steps } = self;
        let input = Input::new(*text).range(from..);
        let mut state = automaton.start_state_forward(cache, &input).map_err(|_| TooCostly)?;
        let mut end = None;
        let mut position = from;
        while let Some(&byte) = text.as_bytes().get(position) {
            *scanned += 1;
            if *scanned + cache.clear_count() * CACHE_BYTES > *max_steps {
                return Err(TooCostly);
            }
            state = automaton.next_state(cache, state, byte).map_err(|_| TooCostly)?;
            if state.is_dead() {
                return Ok(end);
            }
            // The automaton reports a match one byte after its end.
            if state.is_match() {
                end = Some(position);
            }
            position += 1;
        }
        let last = automaton.next_eoi_state(cache, state).map_err(|_| TooCostly)?;
        Ok(if last.is_match() { Some(position) } else { end })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fits(pattern: &str, text: &str, search: Search) -> bool {
        SearchCost::default().fits(&Regex::new(pattern).unwrap(), text, search, 100_000)
    }

    #[test]
    fn only_a_search_that_keeps_rereading_its_text_is_refused() {
        let capitals = "A".repeat(5000);
        assert!(!fits(".*[^A-Z]|[A-Z]", &capitals, Search::All));
        assert!(fits(".*[^A-Z]|[A-Z]", &capitals, Search::First));
        let words = "é b  ".repeat(1000);
        for pattern in [r" +", "", "b*", "(?s).", "^é", r"(\w+) (\w+)", "x"] {
            assert!(fits(pattern, &words, Search::All), "{pattern}");
        }
    }

    #[test]
    fn a_pattern_that_is_in_a_new_state_at_each_byte_is_refused() {
        let mut rng = fastrand::Rng::with_seed(1);
        let text: String = (0..50_000).map(|_| if rng.bool() { 'a' } else { 'b' }).collect();
        assert!(!fits("a[ab]{200}c", &text, Search::First));
    }
}

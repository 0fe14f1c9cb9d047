//! The layouts that ask the source for keys as they are needed.
//!
//! Invariant: a key is in at most one flight, and whoever wants it meanwhile shares that flight.
//! No task runs a flight: one of its waiters does, and another takes over if that one goes away.

use std::sync::{Arc, Weak};

use brooklet_core::data::{Key, Row, RowError, Text, Timestamp, Value};
use brooklet_core::tasks;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::cache::{ANY_AGE, Answers, Cache, has_null};
use super::source::answer_with;
use super::supply::Supply;
use super::{Finder, Lifetime, OnOutage, Reply};
use crate::{Fetch, Lookup, Matches};

/// One attempt to find some keys.
struct InFlightFetch {
    keys: HashSet<Key>,
    landing: OnceCell<FetchOutcome>,
}

struct FetchOutcome {
    answers: Answers,
    /// Why the other keys have no answer.
    outage: Option<RowError>,
}

pub(super) struct Fetched {
    supply: Arc<Supply>,
    columns: Vec<Text>,
    cache: Option<Arc<dyn Cache>>,
    /// At most a few for each rule that is waiting.
    flights: Mutex<Vec<Weak<InFlightFetch>>>,
}

impl Fetched {
    pub fn new(supply: Arc<Supply>, columns: Vec<Text>, cache: Option<Arc<dyn Cache>>) -> Self {
        Self { supply, columns, cache, flights: Mutex::default() }
    }

    /// Finds an answer to every key, waiting out an outage if the policy says so.
    async fn gather(self: Arc<Self>, counts: HashMap<Key, usize>) -> Pinned {
        let Supply { config, health, .. } = &*self.supply;
        let mut wanted: Vec<Key> = counts.keys().cloned().collect();
        let mut pinned = Pinned { width: self.columns.len(), recalled: Answers::default(), flights: Vec::new() };
        let mut is_first_try = true;
        loop {
            let flights = self.board(&mut wanted, &mut pinned.recalled);
            if std::mem::take(&mut is_first_try) {
                // A flight counts each of its keys once, as a hit on the disk or as a miss.
                let own: usize = flights.iter().filter(|(_, is_own)| *is_own).map(|(it, _)| it.keys.len()).sum();
                health.count(counts.values().sum::<usize>() - own, 0);
            }
            let mut outage = None;
            for (flight, _) in flights {
                let landing = flight.landing.get_or_init(|| self.fly(&flight)).await;
                outage = landing.outage.clone().or(outage);
                if !landing.answers.is_empty() {
                    pinned.flights.push(flight);
                }
            }
            let Some(outage) = outage else { return pinned };
            wanted.retain(|key| pinned.get(key).is_none());
            match (config.policy.on_outage, &self.cache) {
                (OnOutage::Fail, _) => pinned.recalled.extend(wanted.drain(..).map(|key| (key, Err(outage.clone())))),
                (OnOutage::Stale, Some(cache)) => {
                    cache.recall(&mut wanted, ANY_AGE, &mut pinned.recalled);
                    pinned.recalled.extend(self.recall_cold(&mut wanted, ANY_AGE).await);
                }
                _ => {}
            }
            if wanted.is_empty() {
                return pinned;
            }
            health.rest().await;
        }
    }

    /// Takes from `wanted` what memory holds, and returns flights for the rest, each with whether it
    /// is new. Under the lock, a key is either in a flight still or already in the cache.
    fn board(&self, wanted: &mut Vec<Key>, recalled: &mut Answers) -> Vec<(Arc<InFlightFetch>, bool)> {
        let mut flights = self.flights.lock();
        let aloft: Vec<_> = flights.iter().filter_map(Weak::upgrade).filter(|it| !it.landing.initialized()).collect();
        *flights = aloft.iter().map(Arc::downgrade).collect();
        if let Some(cache) = &self.cache {
            cache.recall(wanted, self.supply.steady_clock.now(), recalled);
        }
        let mut left = wanted.clone();
        let mut boarded = Vec::new();
        for flight in aloft {
            let before = left.len();
            left.retain(|key| !flight.keys.contains(key));
            if left.len() < before {
                boarded.push((flight, false));
            }
        }
        for keys in left.chunks(self.supply.config.policy.keys_per_query) {
            let flight = Arc::new(InFlightFetch { keys: keys.iter().cloned().collect(), landing: OnceCell::new() });
            flights.push(Arc::downgrade(&flight));
            // One's own go first, so that they run while the others are awaited.
            boarded.insert(0, (flight, true));
        }
        boarded
    }

    async fn fly(&self, flight: &InFlightFetch) -> FetchOutcome {
        let Supply { config, health, .. } = &*self.supply;
        let (mut keys, now): (Vec<Key>, _) = (flight.keys.iter().cloned().collect(), self.supply.steady_clock.now());
        let cold = self.recall_cold(&mut keys, now).await;
        health.count(cold.len(), 0);
        if keys.is_empty() {
            return FetchOutcome { answers: cold, outage: None };
        }
        let replies = match health.resting() {
            Some(outage) => Err(outage),
            None => self.supply.fetch(&self.columns, &keys).await,
        };
        let fetched: Answers = match replies {
            Ok(replies) => keys.into_iter().zip(replies).collect(),
            Err(outage) => return FetchOutcome { answers: cold, outage: Some(outage) },
        };
        health.count(0, fetched.len());
        let expires = Lifetime::end(config.lifetime, now);
        let mut answers = self.with_cache(fetched, move |cache, fetched| cache.remember(fetched, expires)).await;
        answers.extend(cold);
        FetchOutcome { answers, outage: None }
    }

    async fn recall_cold(&self, wanted: &mut Vec<Key>, now: Timestamp) -> Answers {
        let state = (std::mem::take(wanted), Answers::default());
        let answers;
        (*wanted, answers) =
            self.with_cache(state, move |cache, it| cache.recall_cold(&mut it.0, now, &mut it.1)).await;
        answers
    }

    /// Lets the cache work on `state`, away from the runtime's threads if it has a disk.
    async fn with_cache<T: Send + 'static>(
        &self,
        mut state: T,
        work: impl FnOnce(&dyn Cache, &mut T) + Send + 'static,
    ) -> T {
        let Some(cache) = self.cache.clone() else { return state };
        let has_disk = cache.has_disk();
        let work = move || {
            work(&*cache, &mut state);
            state
        };
        if !has_disk {
            return work();
        }
        match tasks::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
            Ok(state) => state,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and takes this task with it.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

impl Finder for Fetched {
    fn find(self: Arc<Self>, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) -> Option<Fetch> {
        let width = self.columns.len();
        let supply = &self.supply;
        if self.cache.as_ref().is_some_and(|cache| cache.probe_all(keys, width, supply.steady_clock.now(), answer)) {
            supply.health.count(keys.len() / width, 0);
            return None;
        }
        let mut counts = HashMap::with_capacity_and_hasher(keys.len() / width, Default::default());
        for key in keys.chunks_exact(width).filter(|key| !has_null(key)) {
            *counts.entry(Key::from(key)).or_default() += 1;
        }
        if counts.is_empty() {
            keys.chunks_exact(width).for_each(|_| answer(Matches::Absent));
            return None;
        }
        let gathering = self.clone().gather(counts);
        Some(supply.wait_for(async { Some(Box::new(gathering.await) as Box<dyn Lookup>) }))
    }

    fn held(&self) -> usize {
        self.cache.as_ref().map_or(0, |cache| cache.len())
    }
}

/// The answers to one batch, which no eviction can take away.
struct Pinned {
    width: usize,
    recalled: Answers,
    flights: Vec<Arc<InFlightFetch>>,
}

impl Pinned {
    fn get(&self, key: &[Value]) -> Option<&Reply> {
        let landed = || self.flights.iter().find_map(|flight| flight.landing.get()?.answers.get(key));
        self.recalled.get(key).or_else(landed)
    }
}

impl Lookup for Pinned {
    fn probe(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) {
        for key in keys.chunks_exact(self.width) {
            match self.get(key) {
                Some(Ok(rows)) => answer_with(rows.iter().map(Row::view), answer),
                Some(Err(error)) => answer(Matches::Failed(error)),
                None if has_null(key) => answer(Matches::Absent),
                None => answer(Matches::Failed(&RowError::new("the source gave no reply for this key"))),
            }
        }
    }
}

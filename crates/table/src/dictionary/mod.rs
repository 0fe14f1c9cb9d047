//! Dictionaries: rows that live in another system, loaded whole or fetched by key and cached.
//!
//! Invariant: an outage is never taken for a miss. A key is absent only where the source said so.

mod cache;
mod config;
mod disk;
mod fetched;
mod follow;
mod health;
mod keyed;
mod loaded;
mod source;
mod supply;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod typing;

use std::borrow::Cow;
use std::sync::{Arc, Weak};

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Row, RowError, Text, Value, did_you_mean};
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::DropGuard;

use self::cache::{Cache, KeyCache};
pub use self::config::{DictionaryConfig, Layout, Lifetime, OnOutage, Policy};
use self::disk::DiskCache;
use self::fetched::Fetched;
pub use self::health::Report;
use self::keyed::TableCache;
pub use self::keyed::TableSource;
use self::loaded::{Loaded, LoadedFinder};
pub use self::source::{Outage, Reading, RemoteSource, Replies, Reply, Rows, TakeRow};
use self::supply::Supply;
use self::typing::KeyTyping;
use super::{Change, Fetch, Lookup, Matches};

/// A layout, as it serves one set of columns. Keys come converted, with the columns in name order.
trait Finder: Send + Sync {
    /// As [`Lookup::probe_or_fetch`].
    fn find(self: Arc<Self>, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) -> Option<Fetch>;

    /// How many keys are cached.
    fn held(&self) -> usize {
        0
    }
}

/// What all joins on one set of columns share. It outlasts reloads and new definitions.
struct View {
    columns: Vec<Text>,
    current: RwLock<Current>,
}

#[derive(Clone)]
struct Current {
    typing: Arc<KeyTyping>,
    finder: Arc<dyn Finder>,
}

/// One definition of a dictionary.
struct DictionaryVersion {
    supply: Arc<Supply>,
    loaded: Option<Arc<Loaded>>,
}

impl Drop for DictionaryVersion {
    fn drop(&mut self) {
        self.supply.retired.cancel();
    }
}

impl DictionaryVersion {
    fn start(supply: Arc<Supply>) -> Self {
        let loaded = matches!(supply.config.layout, Layout::Loaded).then(|| Loaded::start(supply.clone()));
        Self { supply, loaded }
    }

    fn serve(&self, columns: &[Text]) -> Result<Current, RowError> {
        let supply = &self.supply;
        let config = &self.supply.config;
        let is_unknown = |column: &&Text| !config.schema.is_schemaless() && config.schema.field(column).is_none();
        if let Some(column) = columns.iter().find(is_unknown) {
            let hint = did_you_mean(column, config.schema.names());
            return Err(supply.error(format_args!("it has no column `{column}` to be joined on{hint}")));
        }
        let finder: Arc<dyn Finder> = match &self.loaded {
            Some(loaded) => Arc::new(LoadedFinder { loaded: loaded.clone(), columns: columns.to_vec() }),
            None if columns.is_empty() => {
                return Err(
                    supply.error("it is read by key, so the join's ON needs an equality with one of its columns")
                );
            }
            None => {
                config.source.check_key(columns).map_err(|reason| supply.error(reason))?;
                Arc::new(Fetched::new(supply.clone(), columns.to_vec(), self.cache(columns)?))
            }
        };
        Ok(Current { typing: Arc::new(supply.typing.keys(columns)), finder })
    }

    fn cache(&self, columns: &[Text]) -> Result<Option<Arc<dyn Cache>>, RowError> {
        let supply = &self.supply;
        Ok(Some(match &supply.config.layout {
            Layout::Direct | Layout::Loaded => return Ok(None),
            Layout::Cache { keys, keeps_absent } => Arc::new(KeyCache::new(*keys, &supply.config, *keeps_absent, None)),
            Layout::Hybrid { hot_keys, folder, disk_bytes } => {
                let disk = DiskCache::create(folder, *disk_bytes).map_err(|error| {
                    supply.error(format_args!("cannot keep a cache in {}: {error}", folder.display()))
                })?;
                Arc::new(KeyCache::new(*hot_keys, &supply.config, true, Some(disk)))
            }
            Layout::Table { table, refresh } if columns == table.key() => {
                TableCache::start(supply, table.clone(), *refresh)
            }
            Layout::Table { table, .. } => {
                let key = table.key().join("`, `");
                return Err(supply.error(format_args!("its cache finds rows only by `{key}`; join on that")));
            }
        }))
    }
}

#[derive(Clone)]
pub struct Dictionary {
    state: Arc<Mutex<State>>,
}

struct State {
    edition: DictionaryVersion,
    views: Vec<Weak<View>>,
    /// Keeps the cache of the primary key warm while no rule uses it.
    primary: Option<Arc<View>>,
    /// Dropping it ends the task that watches the source.
    follower: Option<Arc<DropGuard>>,
}

impl State {
    fn view(&mut self, columns: &[Text]) -> Result<Arc<View>, RowError> {
        let mut columns = columns.to_vec();
        columns.compact_sort();
        self.views.retain(|view| view.strong_count() > 0);
        if let Some(view) = self.views.iter().filter_map(Weak::upgrade).find(|view| view.columns == columns) {
            return Ok(view);
        }
        let view = Arc::new(View { current: RwLock::new(self.edition.serve(&columns)?), columns });
        self.views.push(Arc::downgrade(&view));
        Ok(view)
    }

    /// Moves every join over to a new edition, or none of them.
    fn succeed(&self, supply: Arc<Supply>) -> Result<Self, RowError> {
        let edition = DictionaryVersion::start(supply);
        let is_joined = |view: &&Weak<View>| {
            let is_primary = self.primary.as_ref().is_some_and(|primary| view.as_ptr() == Arc::as_ptr(primary));
            view.strong_count() > usize::from(is_primary)
        };
        let views: Vec<_> = self.views.iter().filter(is_joined).filter_map(Weak::upgrade).collect();
        let currents: Vec<_> = views.iter().map(|view| edition.serve(&view.columns)).collect::<Result<_, _>>()?;
        let next = Self::new(edition, views.iter().map(Arc::downgrade).collect())?;
        views.iter().zip(currents).for_each(|(view, current)| *view.current.write() = current);
        Ok(Self { follower: self.follower.clone(), ..next })
    }

    fn new(edition: DictionaryVersion, views: Vec<Weak<View>>) -> Result<Self, RowError> {
        let key = edition.supply.config.primary_key.clone();
        let mut state = Self { edition, views, primary: None, follower: None };
        state.primary = if key.is_empty() { None } else { Some(state.view(&key)?) };
        Ok(state)
    }
}

impl Dictionary {
    /// Returns at once, whether or not the source is up. It needs a runtime, on which loading starts.
    pub fn new(config: DictionaryConfig) -> Result<Self, RowError> {
        let state = State::new(DictionaryVersion::start(Supply::new(config, Arc::default())), Vec::new())?;
        Ok(Self { state: Arc::new(Mutex::new(state)) })
    }

    /// Running joins move over at once, those that are waiting included. No cached row comes along.
    pub fn replace(&self, config: DictionaryConfig) -> Result<(), RowError> {
        let mut state = self.state.lock();
        *state = state.succeed(Supply::new(config, Arc::default()))?;
        Ok(())
    }

    /// `columns` are distinct. With none, a probe is answered once, with every row.
    pub fn lookup(&self, columns: &[Text]) -> Result<Arc<dyn Lookup>, RowError> {
        let view = self.state.lock().view(columns)?;
        let order = view.columns.iter().filter_map(|name| columns.iter().position(|it| it == name)).collect();
        Ok(Arc::new(Join { view, order, _dictionary: self.clone() }))
    }

    /// Reads a loaded dictionary again, and empties a cache.
    pub async fn reload(&self) -> Result<(), RowError> {
        let loaded = self.state.lock().edition.loaded.clone();
        if let Some(loaded) = loaded {
            return loaded.reload().await;
        }
        let mut state = self.state.lock();
        let Supply { config, health, .. } = &*state.edition.supply;
        if let Layout::Table { table, .. } = &config.layout {
            table.modify(&[], |_| Ok(Change::Delete))?;
        }
        health.end_rest();
        *state = state.succeed(Supply::new(config.clone(), health.clone()))?;
        Ok(())
    }

    /// Every row: those that are loaded, or else those of the source. An outage is not waited out.
    pub async fn rows(&self) -> Result<Vec<Row>, RowError> {
        let (supply, loaded) = {
            let edition = &self.state.lock().edition;
            (edition.supply.clone(), edition.loaded.clone())
        };
        let Some(loaded) = loaded else { return supply.load().await };
        if loaded.snapshot().is_none() {
            loaded.load_if_due().await?;
        }
        Ok(loaded.snapshot().map_or_else(Vec::new, |snapshot| snapshot.rows.clone()))
    }

    pub fn report(&self) -> Report {
        let state = self.state.lock();
        let held = match &state.edition.loaded {
            Some(loaded) => loaded.snapshot().map_or(0, |snapshot| snapshot.rows.len()),
            None => state.views.iter().filter_map(Weak::upgrade).map(|view| view.current.read().finder.held()).sum(),
        };
        state.edition.supply.health.report(held)
    }
}

/// A dictionary, as one join reads it.
struct Join {
    view: Arc<View>,
    /// For each of the view's columns, its place in the join's keys.
    order: Arc<[usize]>,
    /// Goes on loading for as long as a rule reads it, even if it has been dropped from the catalog.
    _dictionary: Dictionary,
}

/// Keys as a finder wants them.
#[inline]
fn arrange<'a>(keys: &'a [Value], order: &[usize], typing: &KeyTyping) -> Cow<'a, [Value]> {
    if order.is_sorted() {
        return typing.convert(keys);
    }
    let keys = keys.chunks_exact(order.len());
    let arranged: Vec<Value> = keys.flat_map(|key| order.iter().map(|&place| key[place].clone())).collect();
    Cow::Owned(typing.convert(&arranged).into_owned())
}

impl Lookup for Join {
    fn probe(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) {
        if let Some(fetch) = self.probe_or_fetch(keys, answer) {
            let error = RowError::new(format_args!("`{}` cannot be read here without waiting for it", fetch.source));
            (0..keys.len().checked_div(self.order.len()).unwrap_or(1)).for_each(|_| answer(Matches::Failed(&error)));
        }
    }

    fn probe_or_fetch(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) -> Option<Fetch> {
        let Current { typing, finder } = self.view.current.read().clone();
        let Fetch { answers, source, outage } = finder.find(&arrange(keys, &self.order, &typing), answer)?;
        let order = self.order.clone();
        let answers = async { Some(Box::new(Arranged { answers: answers.await?, order, typing }) as Box<dyn Lookup>) };
        Some(Fetch { answers: Box::pin(answers), source, outage })
    }
}

/// Fetched answers, to be probed with the keys as the join has them.
struct Arranged {
    answers: Box<dyn Lookup>,
    order: Arc<[usize]>,
    typing: Arc<KeyTyping>,
}

impl Lookup for Arranged {
    fn probe(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) {
        self.answers.probe(&arrange(keys, &self.order, &self.typing), answer);
    }
}

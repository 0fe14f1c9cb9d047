//! The right-hand side of every lookup join.

use std::pin::Pin;

use brooklet_core::data::{RowError, RowRef, Text, Value};
use tokio::sync::watch;

pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// What a source has for one key.
#[derive(Clone, Copy, Debug)]
pub enum Matches<'a> {
    /// At least one row.
    Found(&'a [RowRef<'a>]),
    Absent,
    /// Never cached: an outage would look like an unknown device.
    Failed(&'a RowError),
}

/// Finds rows by the values of some columns, which were chosen when the lookup was made.
pub trait Lookup: Send + Sync {
    /// `keys` holds one key after another, a value for each of the lookup's columns. Calls `answer`
    /// once for each key, in order, and against one state of the source. A key that holds a null
    /// is absent.
    fn probe(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>));

    /// Answers as `probe` does, if that needs no waiting. Otherwise it answers nothing and hands
    /// back a fetch. A remote source's `probe` fails the keys that it would have had to fetch.
    fn probe_or_fetch(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) -> Option<Fetch> {
        self.probe(keys, answer);
        None
    }
}

/// The wait for a remote source's answers to one batch of keys. Dropping it loses nothing.
pub struct Fetch {
    /// Gives a lookup that holds the answers to those keys, whatever any cache evicts meanwhile; or
    /// `None`, where the source has been loaded or replaced and is to be asked again.
    pub answers: BoxFuture<'static, Option<Box<dyn Lookup>>>,
    pub source: Text,
    /// Why the source is down, for as long as it is.
    pub outage: watch::Receiver<Option<RowError>>,
}

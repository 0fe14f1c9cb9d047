//! A name for whichever table it points to now.
//!
//! Invariant: a link holds no rows and caches none. Each probe goes whole to one target, so a row
//! sees the old table or the new one.

use std::sync::{Arc, Weak};

use brooklet_core::data::{DataType, Text, Value};
use brooklet_expr::Converter;
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

use super::{Fetch, Lookup, Matches};

/// The joins that go through one link.
#[derive(Default)]
pub struct TableLink(Mutex<Vec<Weak<Join>>>);

struct Join {
    columns: Vec<Text>,
    target: RwLock<Target>,
}

#[derive(Clone)]
struct Target {
    lookup: Arc<dyn Lookup>,
    is_replaced: CancellationToken,
}

impl TableLink {
    /// `lookup` finds the rows of the present target by `columns`.
    pub fn join(&self, columns: &[Text], lookup: Arc<dyn Lookup>) -> Arc<dyn Lookup> {
        let target = RwLock::new(Target { lookup, is_replaced: CancellationToken::new() });
        let join = Arc::new(Join { columns: columns.to_vec(), target });
        let mut joins = self.0.lock();
        joins.retain(|join| join.strong_count() > 0);
        joins.push(Arc::downgrade(&join));
        join
    }

    /// Moves every join to the lookup that `open` makes for its columns, or none of them.
    pub fn switch<E>(&self, mut open: impl FnMut(&[Text]) -> Result<Arc<dyn Lookup>, E>) -> Result<(), E> {
        let joins: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        let lookups: Vec<_> = joins.iter().map(|join| open(&join.columns)).collect::<Result<_, _>>()?;
        for (join, lookup) in joins.iter().zip(lookups) {
            let new = Target { lookup, is_replaced: CancellationToken::new() };
            let old = std::mem::replace(&mut *join.target.write(), new);
            old.is_replaced.cancel();
        }
        Ok(())
    }
}

impl Lookup for Join {
    fn probe(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) {
        let lookup = self.target.read().lookup.clone();
        lookup.probe(keys, answer);
    }

    /// A join that waits for the old target, which may be down for good, asks the new one instead.
    fn probe_or_fetch(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) -> Option<Fetch> {
        let Target { lookup, is_replaced } = self.target.read().clone();
        let Fetch { answers, source, outage } = lookup.probe_or_fetch(keys, answer)?;
        let answers = Box::pin(async move { is_replaced.run_until_cancelled(answers).await.flatten() });
        Some(Fetch { answers, source, outage })
    }
}

/// Converts keys to a local table's types. A join through a link cannot, since they may change.
pub struct Converting {
    pub lookup: Arc<dyn Lookup>,
    /// One for each of the lookup's columns.
    pub types: Vec<Option<DataType>>,
    pub converter: Converter,
    /// Whether rows may disobey the types, so that a key is also sought as it came.
    pub tries_unconverted: bool,
}

impl Lookup for Converting {
    fn probe(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) {
        let mut converter = self.converter.clone();
        let convert = |(value, data_type): (&Value, &Option<DataType>)| match data_type {
            Some(data_type) => converter.probe(value, data_type).unwrap_or_default(),
            None => value.clone(),
        };
        let converted: Vec<_> = keys.iter().zip(self.types.iter().cycle()).map(convert).collect();
        if !self.tries_unconverted || converted == keys {
            return self.lookup.probe(&converted, answer);
        }
        let pairs = converted.chunks(self.types.len()).zip(keys.chunks(self.types.len()));
        let both: Vec<_> = pairs.flat_map(|(converted, original)| converted.iter().chain(original)).cloned().collect();
        let mut is_original = false;
        let mut is_answered = false;
        self.lookup.probe(&both, &mut |matches| {
            let is_due = if is_original { !is_answered } else { !matches!(matches, Matches::Absent) };
            is_original = !is_original;
            is_answered = is_due;
            if is_due {
                answer(matches);
            }
        });
    }
}

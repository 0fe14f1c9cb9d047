//! The recorders that put what a fan-out carries into history.

use std::sync::{Arc, Weak};

use crate::history::{Recorder, Series};

/// One recorder for each stream that the fan-out serves. It lives for as long as any reader holds it.
#[derive(Default)]
pub(super) struct Recorders(Vec<Weak<Recorder>>);

impl Recorders {
    pub fn find(&self, series: &Series) -> Option<Arc<Recorder>> {
        self.iter().find(|recorder| recorder.series() == series)
    }

    pub fn add(&mut self, recorder: &Arc<Recorder>) {
        self.0.retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(recorder));
        self.0.push(Arc::downgrade(recorder));
    }

    pub fn iter(&self) -> impl Iterator<Item = Arc<Recorder>> {
        self.0.iter().filter_map(Weak::upgrade)
    }
}

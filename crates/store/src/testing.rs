//! Stores on a simulated disk, for the tests of every crate.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::{SimulatedDisk, Store};

impl Store {
    pub fn on(disk: &SimulatedDisk) -> Self {
        Self::new(Arc::new(disk.clone()), "/".into(), None)
    }

    /// A store whose disk is full for as long as the flag is set.
    pub fn fillable(folder: &Path) -> (Self, Arc<AtomicBool>) {
        let disk = SimulatedDisk::default();
        (Self::new(Arc::new(disk.clone()), folder.into(), None), disk.is_full)
    }
}

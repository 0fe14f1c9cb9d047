//! What becomes of input that a log cannot keep.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Log;

/// Says whether the input of one source waits for a disk that fails, or goes on from memory. Its clones follow it.
#[derive(Clone, Debug)]
pub struct Strictness {
    is_strict: Arc<AtomicBool>,
    /// Set while no checkpoint commits, so that nothing frees a log.
    checkpoints_fail: Arc<AtomicBool>,
}

impl Strictness {
    pub fn new(is_strict: bool, checkpoints_fail: Arc<AtomicBool>) -> Self {
        Self { is_strict: Arc::new(is_strict.into()), checkpoints_fail }
    }

    pub fn strict() -> Self {
        Self::new(true, Arc::default())
    }

    pub fn set_strict(&self, is_strict: bool) {
        self.is_strict.store(is_strict, Ordering::Relaxed);
    }

    /// True where nothing may be acknowledged that is not on disk.
    pub fn is_strict(&self) -> bool {
        self.is_strict.load(Ordering::Relaxed)
    }

    pub fn do_checkpoints_fail(&self) -> bool {
        self.checkpoints_fail.load(Ordering::Relaxed)
    }

    /// Whether input is to pass `log` by, because it has no room and none is coming.
    pub fn skips(&self, log: &Log) -> bool {
        !self.is_strict() && !log.has_room() && (self.do_checkpoints_fail() || log.is_out_of_order())
    }
}

//! Keeps reading the past from taking the cores that live rules need.

use std::num::NonZeroUsize;
use std::sync::LazyLock;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;

/// One for each core but the last. It is fair, so a short query is not kept behind a long one.
static CORES: LazyLock<Semaphore> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    Semaphore::new((cores - 1).max(1))
});

/// Blocking. Does a short piece of `work` once a core is free for it.
pub fn on_a_spare_core<T>(work: impl FnOnce() -> T) -> T {
    let _core = CORES.try_acquire().or_else(|_| Handle::current().block_on(CORES.acquire()));
    work()
}

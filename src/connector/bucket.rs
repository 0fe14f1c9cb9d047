//! What the engine asks of the home of a table that several nodes share.

use std::sync::Arc;

use brooklet_core::data::{Row, RowKind};
use brooklet_table::KeyedTable;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{BoxFuture, Connectivity};

pub trait Bucket: Send + Sync {
    /// Keeps `copy` up to date, through any outage, until it is dropped.
    fn follow(&self, copy: Arc<LocalCopy>) -> BoxFuture<'static, ()>;

    /// Checks all the rows, and then writes them. Returns the revision at which a copy has them.
    fn write(&self, rows: Vec<(Row, RowKind)>) -> BoxFuture<'_, Result<u64, String>>;
}

pub struct LocalCopy {
    pub table: Arc<KeyedTable>,
    pub connectivity: Connectivity,
    /// Cancelled once it has had all that the bucket held.
    pub caught_up: CancellationToken,
    /// The revision of its latest change.
    pub reached: watch::Sender<u64>,
    /// Sends its changes to the rules that read them.
    #[cfg_attr(not(feature = "nats"), expect(dead_code))]
    pub announce: Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>,
}

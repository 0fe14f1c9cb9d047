//! What the engine asks of the home of a table that several nodes share.

use std::error::Error;
use std::sync::Arc;

use brooklet_core::data::{Row, RowKind};
use brooklet_core::settings::Props;
use brooklet_table::{KeyedTable, TableForm};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{BoxFuture, Connectivity};

/// The checked home of a shared table.
pub trait Bucket: Send + Sync {
    /// Keeps `copy` up to date, through any outage, until it is dropped.
    fn follow(&self, copy: Arc<LocalCopy>) -> BoxFuture<'static, ()>;

    /// Checks all the rows, and then writes them. Returns the revision at which a copy has them.
    fn write(&self, rows: Vec<(Row, RowKind)>) -> BoxFuture<'_, Result<u64, BucketError>>;
}

/// Why a write to a shared table failed, by how far it had got.
#[derive(Debug, thiserror::Error)]
pub enum BucketError {
    #[error("nothing was written: {0}")]
    NothingWritten(Box<dyn Error + Send + Sync>),
    #[error("some rows may have been written, and others not: {0}")]
    PartlyWritten(Box<dyn Error + Send + Sync>),
}

/// What the `CREATE` statement of a shared table says.
pub struct BucketDefinition {
    pub name: String,
    pub form: TableForm,
    /// Those of the server that keeps it.
    pub props: Props,
}

/// This node's copy of a shared table.
pub struct LocalCopy {
    pub table: Arc<KeyedTable>,
    pub connectivity: Connectivity,
    /// Cancelled once it has had all that the bucket held.
    pub caught_up: CancellationToken,
    /// The revision of its latest change.
    pub reached: watch::Sender<u64>,
    /// Sends its changes to the rules that read them.
    pub announce: Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>,
}

//! Keyed tables and dictionaries, and the one way in which a join reads them.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

pub mod dictionary;
mod form;
mod index;
mod journal;
mod keyed;
mod link;
mod lookup;
mod memory;
mod merge;
mod mutable;
mod registry;
mod rows;
mod slab;
#[cfg(test)]
mod tests;

pub use form::TableForm;
pub use form::{RowNormalizer, Settled};
pub use keyed::{Change, KeyedTable};
pub use link::{Converting, TableLink};
pub use lookup::{BoxFuture, Fetch, Lookup, Matches};
pub use mutable::{ColumnEdit, DELTA, JoinError, MutableStream, StreamLayout};
pub use registry::Tables;

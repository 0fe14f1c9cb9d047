//! The library's public interface.
//!
//! Invariant: no type of an earlier layer appears in a public signature, so the engine can change
//! without breaking a program that embeds it.

mod compile;
mod engine;
mod error;
pub mod interval_join;
mod process;
mod query;
mod rows;
mod subscription;
mod table;
mod tuning;

pub use engine::{Engine, EngineBuilder};
pub use error::{BoxError, Error};
pub use process::{Message, Output};
pub use query::{Query, QueryBuilder};
pub use rows::Row;
pub use subscription::Subscription;
pub use table::{Lookup, Table};

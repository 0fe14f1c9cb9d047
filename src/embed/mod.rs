//! The library's public interface.
//!
//! Invariant: no type of an earlier layer appears in a public signature, so the engine can change
//! without breaking a program that embeds it.

mod error;
pub mod interval_join;

pub use error::Error;

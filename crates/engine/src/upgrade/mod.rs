//! Upgrades a data folder of format 1 when the engine opens it.
//!
//! These are the rewrites. The controller stores them when it loads the catalog.

mod definitions;
mod state;

pub use self::definitions::rewrite as rewrite_definitions;
pub use self::state::{follow_rewritten_graphs, rule_state};

/// The setting that the upgrade's transaction stores, since the file with the format version is no part of it.
pub const UPGRADED: &str = "upgraded/2";

//! eKuiper's documents and replies, made from and read into the engine's own types.

pub mod bundle;
pub mod connections;
pub mod ruleset;
pub mod schemas;
pub mod scripts;
pub mod status;
pub mod yaml;

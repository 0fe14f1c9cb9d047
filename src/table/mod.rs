//! Keyed tables, and the one way in which a join reads them.

mod lookup;

pub use lookup::{Lookup, Matches};

//! Memory topics.

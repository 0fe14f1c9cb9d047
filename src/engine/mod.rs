//! The catalog and the running rules.

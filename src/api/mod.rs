//! The REST routes.

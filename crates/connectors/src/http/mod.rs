//! Brooklet as an HTTP client: the rest sink, the httppull source and lookup, and dictionaries.
//!
//! Invariant: no message from here quotes a URL or a header, which may hold a secret.

mod body;
mod caller;
mod client;
mod connector;
#[cfg(test)]
pub(crate) mod contract;
mod credentials;
pub(crate) mod descriptor;
mod dictionary;
mod download;
mod encoding;
mod error;
mod oauth;
mod pull;
mod query;
mod sink;
mod target;
mod template;

// For the other connectors that speak HTTP, which a build may lack.
#[allow(unused_imports)]
pub(crate) use self::{
    client::{Client, Redirects, Request},
    error::HttpError,
};

pub(crate) use self::connector::register;

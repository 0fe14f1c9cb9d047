//! What the sources of dictionaries and lookup tables share. Nothing here connects, but for [`probe`].

use std::sync::Arc;
use std::time::Duration;

use brooklet_core::data::{Schema, Text, Value};
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_table::dictionary::{Policy, RemoteSource};
use jiff::tz::TimeZone;

use crate::file::FileRoots;

/// What the rows are wanted as.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// That of the dictionary or table.
    pub name: &'a str,
    pub schema: &'a Schema,
    pub primary_key: &'a [Text],
    pub roots: &'a FileRoots,
    pub limits: &'a Limits,
    pub zone: &'a TimeZone,
}

/// The checked source of a dictionary, or why there can be none.
pub type Built = Result<Arc<dyn RemoteSource>, SettingError>;

/// The checked source of a lookup table, and how it is to be asked.
pub struct LookupSource {
    pub source: Arc<dyn RemoteSource>,
    /// Set where the connector's own properties say how long a query may take.
    pub query_timeout: Option<Duration>,
    /// Whether all its rows are loaded at once, and none is fetched by its key.
    pub is_loaded: bool,
}

impl LookupSource {
    /// One that is asked for each key.
    pub fn fetching(source: Arc<dyn RemoteSource>) -> Self {
        Self { source, query_timeout: None, is_loaded: false }
    }
}

/// Asks for a key, to see whether the system answers.
pub async fn probe(source: Arc<dyn RemoteSource>) -> Result<(), SettingError> {
    let columns = ["key".into()];
    let keys = [[Value::Int(0)].into()];
    let Some(query) = source.fetch(&columns, &keys) else { return Ok(()) };
    match tokio::time::timeout(Policy::default().query_timeout, query).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(outage)) => Err(SettingError::new(outage)),
        Err(elapsed) => Err(SettingError::new(elapsed)),
    }
}

/// `HOST` and `PORT`, as they stand in a URL.
pub fn take_address(props: &mut Props, usual_port: u16) -> Result<(String, u16), SettingError> {
    let (host, port): (String, u64) = (props.require("HOST")?, props.take_or("PORT", usual_port.into())?);
    let port = u16::try_from(port)
        .map_err(|_| SettingError::about("PORT", format!("`PORT` must be at most 65535, not {port}")))?;
    match host.trim_matches(['[', ']']).parse::<std::net::Ipv6Addr>() {
        Ok(address) => Ok((format!("[{address}]"), port)),
        Err(_) if host.chars().all(|c| c.is_alphanumeric() || ".-_".contains(c)) => Ok((host, port)),
        Err(_) => Err(SettingError::about("HOST", "`HOST` must be only a name or an address; the port goes in `PORT`")),
    }
}

/// `TABLE` (or what else `name` is) or `QUERY`.
pub enum Selection {
    Named(String),
    Query(String),
}

impl Selection {
    pub fn take(props: &mut Props, name: &'static str) -> Result<Self, SettingError> {
        match (props.take(name)?, props.take::<String>("QUERY")?) {
            (Some(table), None) => Ok(Self::Named(table)),
            (None, Some(query)) => Ok(Self::Query(without_semicolon(&query).to_owned())),
            _ => Err(SettingError::new(format!("the source needs either `{name}` or `QUERY`"))),
        }
    }
}

pub fn without_semicolon(sql: &str) -> &str {
    sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace())
}

//! Which outside system a dictionary, lookup table, stream or sink names. Nothing here connects to it.

#![cfg_attr(not(all(feature = "databases", feature = "redis")), allow(unused))]

#[cfg(all(test, feature = "databases", feature = "redis", feature = "http", feature = "server"))]
mod tests;

use std::sync::Arc;

use brooklet_codec::Decoding;
use brooklet_core::clock::Clock;
use brooklet_core::data::{Schema, Text, did_you_mean};
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_table::dictionary::RemoteSource;
use jiff::tz::TimeZone;

use super::file::FileRoots;
use super::{Sink, Source, document, with_feature};

/// What the rows are wanted as.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub schema: &'a Schema,
    pub primary_key: &'a [Text],
    pub roots: &'a FileRoots,
    pub limits: &'a Limits,
    pub zone: &'a TimeZone,
}

pub type Built = Result<Arc<dyn RemoteSource>, SettingError>;

/// The `SOURCE(kind(…))` of a dictionary. A local `TIMEPLUS` is the engine's to resolve.
pub fn dictionary_source(kind: &str, props: &mut Props, wanted: Wanted<'_>) -> Built {
    const KINDS: [&str; 7] = ["MYSQL", "POSTGRESQL", "SQLITE", "REDIS", "FILE", "HTTP", "TIMEPLUS"];
    match kind.to_uppercase().as_str() {
        "MYSQL" | "MARIADB" => with_feature!("databases", kind, super::database::server("mysql", props, wanted)),
        "POSTGRESQL" | "POSTGRES" => with_feature!("databases", kind, super::database::server("pg", props, wanted)),
        "SQLITE" => with_feature!("databases", kind, super::database::file(props, wanted)),
        "REDIS" => with_feature!("redis", kind, super::redis::dictionary(props, wanted)),
        "HTTP" => with_feature!("http", kind, super::http::dictionary(props, wanted)),
        "TIMEPLUS" | "BROOKLET" => with_feature!("http", kind, super::http::peer(props, wanted)),
        "FILE" => document::file(props, wanted),
        _ => {
            let (kinds, hint) = (KINDS.join(", "), did_you_mean(kind, KINDS));
            Err(SettingError::about("SOURCE", format!("there is no source `{kind}`: the sources are {kinds}{hint}")))
        }
    }
}

/// The source of one of eKuiper's lookup tables, by its `TYPE`.
pub fn table_source(kind: &str, datasource: &str, props: &mut Props, wanted: Wanted<'_>) -> Built {
    match kind.to_lowercase().as_str() {
        "sql" => with_feature!("databases", kind, super::database::table(datasource, props, wanted)),
        "redis" => with_feature!("redis", kind, super::redis::table(datasource, props, wanted)),
        "httppull" => with_feature!("http", kind, super::http::table(datasource, props, wanted)),
        "simulator" => document::listed(props),
        _ => Err(SettingError::about(
            "TYPE",
            format!("a lookup table's TYPE must be memory, sql, redis, httppull or simulator, not `{kind}`"),
        )),
    }
}

/// A stream of the `TYPE` sql.
pub fn sql_source(
    datasource: &str,
    props: &mut Props,
    wanted: Wanted<'_>,
    clock: Clock,
) -> Result<Box<dyn Source>, SettingError> {
    with_feature!("databases", "sql", super::database::source(datasource, props, wanted, clock))
}

/// A stream of the `TYPE` redisSub.
pub fn redis_source(
    datasource: &str,
    decoding: Decoding,
    props: &mut Props,
    clock: Clock,
    limits: &Limits,
) -> Result<Box<dyn Source>, SettingError> {
    with_feature!("redis", "redisSub", super::redis::subscriber(datasource, decoding, props, clock, limits))
}

/// An action of the type sql, redis or redisPub.
pub fn store_sink(kind: &str, props: &mut Props, roots: &FileRoots) -> Result<Box<dyn Sink>, SettingError> {
    match kind {
        "sql" => with_feature!("databases", kind, super::database::sink(props, roots)),
        "redis" => with_feature!("redis", kind, super::redis::sink(props)),
        _ => with_feature!("redis", kind, super::redis::publisher(props)),
    }
}

/// `HOST` and `PORT`, as they stand in a URL.
#[cfg(any(feature = "databases", feature = "redis", feature = "http"))]
pub(super) fn take_address(props: &mut Props, usual_port: u16) -> Result<(String, u16), SettingError> {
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
#[cfg(any(feature = "databases", feature = "http"))]
pub(super) enum Selection {
    Named(String),
    Query(String),
}

#[cfg(any(feature = "databases", feature = "http"))]
impl Selection {
    pub fn take(props: &mut Props, name: &'static str) -> Result<Self, SettingError> {
        match (props.take(name)?, props.take::<String>("QUERY")?) {
            (Some(table), None) => Ok(Self::Named(table)),
            (None, Some(query)) => Ok(Self::Query(without_semicolon(&query).to_owned())),
            _ => Err(SettingError::new(format!("the source needs either `{name}` or `QUERY`"))),
        }
    }
}

#[cfg(any(feature = "databases", feature = "http"))]
pub(super) fn without_semicolon(sql: &str) -> &str {
    sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace())
}

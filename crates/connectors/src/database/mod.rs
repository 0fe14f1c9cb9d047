//! MySQL, MariaDB, PostgreSQL and SQLite, behind dictionaries, lookup tables, streams and sinks.
//!
//! Invariant: no message from here quotes a URL, which may hold a password.

mod connector;
#[cfg(test)]
pub(crate) mod contract;
pub(crate) mod descriptor;
mod driver;
mod failure;
mod kind;
mod lookup;
mod mysql;
mod name;
mod postgres;
mod projection;
mod sink;
mod sqlite;
mod stream;
mod template;
mod time;
mod tls;
mod url_options;

use std::path::Path;
use std::sync::Arc;

use brooklet_core::settings::{Props, SettingError};
use jiff::tz::TimeZone;
use serde_json::{Map, Value as Json};

pub(crate) use self::connector::register;
use self::driver::{Driver, joined};
use self::lookup::{DatabaseSource, Pool, Relation};
use self::name::TableName;
use self::template::Template;
use self::url_options::UrlOptions;
use brooklet_connector::file::FileRoots;
use brooklet_connector::lookup::{Built, Selection, Wanted, take_address, without_semicolon};

const CONNECTIONS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Product {
    MySql,
    Postgres,
    Sqlite,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Read,
    Write,
}

struct Database {
    product: Product,
    driver: Box<dyn Driver>,
}

impl Database {
    /// By eKuiper's `dburl`, or its older `url`.
    fn take(props: &mut Props, roots: &FileRoots, zone: &TimeZone, mode: Mode) -> Result<Self, SettingError> {
        let (url, other_name) = (props.take::<String>("dburl")?, props.take::<String>("url")?);
        let missing = || {
            SettingError::about("dburl", "`dburl` is missing; set it to the database's URL, in CONF_KEY for a source")
        };
        database_at(&url.or(other_name).ok_or_else(missing)?, props, roots, zone, mode)
    }
}

fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// Takes the schemes that eKuiper takes.
fn database_at(
    url: &str,
    props: &mut Props,
    roots: &FileRoots,
    zone: &TimeZone,
    mode: Mode,
) -> Result<Database, SettingError> {
    let (scheme, rest) = url.split_once(':').unwrap_or_default();
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let options = UrlOptions::parse(query);
    let (product, driver) = match scheme.to_lowercase().as_str() {
        "mysql" | "my" | "mariadb" | "maria" => (Product::MySql, mysql::driver(place, options, props, zone)?),
        "postgres" | "postgresql" | "pg" | "pgsql" => {
            (Product::Postgres, postgres::driver(place, options, props, zone)?)
        }
        "sqlite" | "sqlite3" | "sq" | "file" => {
            let path = Path::new(place.strip_prefix("//").unwrap_or(place));
            let path = if mode == Mode::Write { roots.resolve_for_writing(path) } else { roots.resolve(path) };
            (Product::Sqlite, sqlite::driver(&path.map_err(SettingError::new)?, mode, options, props, zone)?)
        }
        _ => {
            return Err(SettingError::about(
                "dburl",
                "the database's URL must start with mysql://, postgres:// or sqlite://",
            ));
        }
    };
    Ok(Database { product, driver })
}

fn build(driver: Box<dyn Driver>, relation: Relation, connections: usize, wanted: Wanted<'_>) -> Built {
    Ok(Arc::new(DatabaseSource {
        driver,
        relation,
        schema: wanted.schema.clone(),
        needs_all_columns: !wanted.primary_key.is_empty(),
        limits: *wanted.limits,
        pool: Pool::new(connections),
    }))
}

fn dictionary(driver: Box<dyn Driver>, props: &mut Props, wanted: Wanted<'_>) -> Built {
    let mut from = match Selection::take(props, "TABLE")? {
        Selection::Named(table) => {
            let schema = props.take::<String>("SCHEMA")?;
            joined(schema.as_deref().into_iter().chain(table.split('.')).map(|name| driver.quote(name)), ".")
        }
        // On a line of its own, the parenthesis is safe from a comment at the query's end.
        Selection::Query(query) => format!("({query}\n)"),
    };
    if let Some(condition) = props.take::<String>("WHERE")? {
        from = format!("(SELECT * FROM {from} w WHERE {condition}\n)");
    }
    build(driver, Relation::Fixed(from), props.take_or("CONNECTIONS", CONNECTIONS)?, wanted)
}

/// A dictionary's `MYSQL(…)` or `POSTGRESQL(…)`.
fn server(scheme: &str, props: &mut Props, wanted: Wanted<'_>) -> Built {
    if props.take("BG_RECONNECT")? == Some(Json::Bool(false)) {
        props.warn_about("BG_RECONNECT", "`BG_RECONNECT false` has no effect: a lost connection is always made again");
    }
    let url = match props.take::<String>("URL")? {
        Some(url) => url,
        None => {
            let (host, port) = take_address(props, if scheme == "mysql" { 3306 } else { 5432 })?;
            let user = escape(&props.require::<String>("USER")?);
            let mut part = |name, prefix: &str| -> Result<String, SettingError> {
                Ok(props.take::<String>(name)?.map_or_else(String::new, |text| format!("{prefix}{}", escape(&text))))
            };
            let password = part("PASSWORD", ":")?;
            let database = part("DB", "/")?;
            let options = part("SSL_MODE", "ssl-mode=")? + &part("SSL_CA", "&ssl-ca=")?;
            format!("{scheme}://{user}{password}@{host}:{port}{database}?{options}")
        }
    };
    dictionary(database_at(&url, props, wanted.roots, wanted.zone, Mode::Read)?.driver, props, wanted)
}

/// A dictionary's `SQLITE(…)`.
fn file(props: &mut Props, wanted: Wanted<'_>) -> Built {
    let path: String = props.take("DB")?.map_or_else(|| props.require("PATH"), Ok)?;
    let path = wanted.roots.resolve(Path::new(&path)).map_err(SettingError::new)?;
    let driver = sqlite::driver(&path, Mode::Read, UrlOptions::parse(""), props, wanted.zone)?;
    dictionary(driver, props, wanted)
}

/// eKuiper's `TYPE="sql"`.
fn table(datasource: &str, props: &mut Props, wanted: Wanted<'_>) -> Built {
    let database = Database::take(props, wanted.roots, wanted.zone, Mode::Read)?;
    for name in ["interval", "internalSqlQueryCfg"] {
        props.disregard(name, "a lookup table is read by key, and not polled");
    }
    let template = props.take::<Map<String, Json>>("templateSqlQueryCfg")?.map(|members| Props::new(&members));
    let relation = match template.map(|mut it| it.take::<String>("templateSql")).transpose()?.flatten() {
        Some(sql) => Relation::Template(Template::parse(without_semicolon(&sql))?),
        None if datasource.is_empty() => {
            return Err(SettingError::about("DATASOURCE", "DATASOURCE must name the database's table"));
        }
        None => Relation::Fixed(TableName::parse(datasource, &database).sql),
    };
    let connections = props.take("maxConnections")?.filter(|&count| count > 0).unwrap_or(CONNECTIONS);
    build(database.driver, relation, connections, wanted)
}

//! What is known of the sql type in any build.

use brooklet_connector::PropertyType::{Duration, Object, Text};
use brooklet_connector::{Descriptor, Medium, Property, PropertyGroup, Role};

pub const ALL: &[&Descriptor] = &[&SQL];

pub const SQL: Descriptor = Descriptor {
    property_groups: &[
        PropertyGroup { roles: &[Role::Source, Role::Sink, Role::Connection], properties: OF_CONNECTION },
        PropertyGroup { roles: &[Role::Source], properties: OF_SOURCE },
        PropertyGroup { roles: &[Role::Sink], properties: OF_SINK },
    ],
    dictionary_kinds: &[&["MYSQL", "MARIADB"], &["POSTGRESQL", "POSTGRES"], &["SQLITE"]],
    has_positions: true,
    depends_on_zone: true,
    server_properties: &["url", "dburl"],
    target_properties: &["table"],
    main_properties: &["dburl", "table"],
    ..Descriptor::new("sql", &[Role::Source, Role::Sink, Role::Lookup, Role::Connection], Medium::Database)
};

const OF_CONNECTION: &[Property] = &[
    Property::new("dburl", Text, "The database's URL, with its login"),
    Property::new("url", Text, "Another name for `dburl`"),
];

const OF_SOURCE: &[Property] = &[
    Property::new("interval", Duration, "How often to poll"),
    Property::new("lookback", Duration, "How long to watch for rows that commit late").with_default("10m"),
    Property::new("internalSqlQueryCfg", Object, "The table to read, and its index columns"),
    Property::new("templateSqlQueryCfg", Object, "A query to run in place of a table"),
];

const OF_SINK: &[Property] = &[
    Property::new("table", Text, "The table, which may be a template"),
    Property::new("rowkindField", Text, "The column that says what to do with a row"),
    Property::new("rowkind", Text, "The kind of a row that names none").with_default("insert"),
    Property::new("keyField", Text, "The columns that name a row"),
];

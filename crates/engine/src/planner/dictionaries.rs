//! From the definition of a dictionary, or of one of eKuiper's lookup tables, to its parts.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use brooklet_connector::lookup::LookupSource;
use brooklet_connector::{Medium, Role};
use brooklet_core::compact::CompactSort;
use brooklet_core::data::{RowError, Schema, Text};
use brooklet_core::settings::{Props, Review, SettingError};
use brooklet_plan::{self as plan, Catalog, DictionarySpec, LayoutSpec, Relation, RelationKind};
use brooklet_sql::{self as sql, Parsed, Select, Statement};
use brooklet_table::dictionary::{
    DictionaryConfig, Layout, Lifetime, Outage, Policy, Reading, RemoteSource, TableSource, TakeRow,
};
use serde_json::{Map, Value as Json};

use super::Planner;
use super::redacted::Redacted;
use crate::blocking;

/// eKuiper's cache has no bound.
const CACHED_KEYS: usize = 100_000;
/// How long a cache that is a table remembers an absent key, if neither says.
const ABSENT_LIFETIME: Duration = Duration::from_secs(60);

/// A definition that has been checked. Its local tables are named, since they may not be open yet.
pub struct Checked {
    source: Origin,
    layout: Stored,
    lifetime: Option<Lifetime>,
    policy: Policy,
    schema: Schema,
    pub review: Review,
}

enum Origin {
    Outside(Arc<dyn RemoteSource>),
    Table(Text),
    Query(Box<Select>, Arc<str>),
}

enum Stored {
    Ready(Layout),
    InTable { name: Text, refresh: Option<Duration> },
}

fn is_local(spec: &DictionarySpec) -> bool {
    matches!(spec.source_kind.as_str(), "TIMEPLUS" | "BROOKLET")
        && !spec.source.keys().any(|name| name.eq_ignore_ascii_case("HOST"))
}

/// The keyed tables that a dictionary holds on to.
pub fn tables_of(relation: &Relation) -> Vec<Text> {
    let Some(spec) = &relation.dictionary else { return Vec::new() };
    let source = is_local(spec).then(|| Props::new(&spec.source).take::<String>("STREAM").ok().flatten()).flatten();
    let cache = if let LayoutSpec::Mutable { stream, .. } = &spec.layout { Some(stream.clone()) } else { None };
    source.map(Text::from).into_iter().chain(cache).collect()
}

fn keyed(name: &str, catalog: &dyn Catalog) -> Result<Arc<Relation>, SettingError> {
    let table = catalog
        .relation(name)
        .filter(|it| it.kind == RelationKind::LookupTable && !it.is_remote() && it.link.is_none());
    table.ok_or_else(|| {
        SettingError::new(format!("there is no mutable stream or keyed table `{name}`; create it first"))
    })
}

fn sorted<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut names: Vec<_> = names.collect();
    names.compact_sort();
    names
}

impl Planner {
    /// Touches no outside system.
    pub(crate) fn check_remote(&self, relation: &Relation, catalog: &dyn Catalog) -> Result<Checked, SettingError> {
        match &relation.dictionary {
            Some(spec) => self.check_dictionary(relation, spec, catalog),
            None => self.check_table(relation),
        }
    }

    fn check_dictionary(
        &self,
        relation: &Relation,
        spec: &DictionarySpec,
        catalog: &dyn Catalog,
    ) -> Result<Checked, SettingError> {
        let mut props = Props::new(&spec.source);
        let mut lifetime = spec.lifetime;
        let zone = self.zone();
        let wanted = self.connector_context(&zone).wanted(&relation.name, &relation.schema, &relation.options.key);
        let source = match is_local(spec) {
            true => self.local_source(relation, &mut props, catalog)?,
            false => Origin::Outside(self.connectors.dictionary(&spec.source_kind, &mut props, wanted)?),
        };
        let layout = match &spec.layout {
            LayoutSpec::Direct => Stored::Ready(Layout::Direct),
            LayoutSpec::Loaded => Stored::Ready(Layout::Loaded),
            &LayoutSpec::Cache { keys } => Stored::Ready(Layout::Cache { keys, keeps_absent: true }),
            &LayoutSpec::Hybrid { hot_keys, ref path, disk_bytes } => {
                let folder = self
                    .file_roots
                    .resolve_for_writing(&Path::new("dictionaries").join(path))
                    .map_err(SettingError::new)?;
                Stored::Ready(Layout::Hybrid { hot_keys, folder, disk_bytes })
            }
            LayoutSpec::Mutable { stream, refreshes } => {
                let cache = keyed(stream, catalog)?;
                let [own_key, its_key] = [relation, &cache].map(|it| sorted(it.options.key.iter().map(Text::as_str)));
                let has_columns =
                    |it: &Schema| it.is_schemaless() || sorted(it.names()) == sorted(relation.schema.names());
                if own_key != its_key || !has_columns(&cache.schema) {
                    return Err(SettingError::about(
                        "STREAM",
                        format!("`{stream}` must have the dictionary's columns and key, to be its cache"),
                    ));
                }
                let ttl =
                    cache.mutable.as_ref().and_then(|it| it.ttl).map(|it| Duration::from_millis(it.unsigned_abs()));
                if ttl.is_none() {
                    props.warn_about(
                        "STREAM",
                        format!("`{stream}` has no ttl_seconds, so the rows that are cached in it never expire"),
                    );
                }
                let absent_lifetime = lifetime.get_or_insert(Lifetime::exactly(ttl.unwrap_or(ABSENT_LIFETIME))).longest;
                // At half their life, rows in steady use never expire.
                Stored::InTable { name: stream.clone(), refresh: refreshes.then(|| ttl.unwrap_or(absent_lifetime) / 2) }
            }
        };
        let mut review = spec.review.clone();
        review.extend(props.review());
        Ok(Checked { source, layout, lifetime, policy: spec.policy, schema: relation.schema.clone(), review })
    }

    fn local_source(
        &self,
        relation: &Relation,
        props: &mut Props,
        catalog: &dyn Catalog,
    ) -> Result<Origin, SettingError> {
        props.take_choice("DB", &[("default", ())])?;
        for name in ["USER", "PASSWORD"] {
            props.disregard(name, "without `HOST` the stream is a local one");
        }
        match (props.take::<String>("STREAM")?, props.take::<String>("QUERY")?) {
            (Some(name), None) => {
                let table = keyed(&name, catalog)?;
                let is_missing = |column: &&str| !table.schema.is_schemaless() && table.schema.field(column).is_none();
                let needed = relation.schema.fields.iter().filter(|field| field.default.is_none());
                match needed.map(|field| field.name.as_str()).find(is_missing) {
                    Some(column) => Err(SettingError::new(format!("`{name}` has no column `{column}`"))),
                    None => Ok(Origin::Table(name.into())),
                }
            }
            (None, Some(text)) => {
                let in_query = |error: &dyn std::fmt::Display| SettingError::new(error).in_property("QUERY");
                let parsed = sql::parse(&text, &self.settings.limits).map_err(|error| in_query(&error))?;
                let Ok([Parsed { statement: Statement::Select(select), .. }]) = <[_; 1]>::try_from(parsed) else {
                    return Err(in_query(&"there must be one SELECT"));
                };
                let query = plan::plan_query(&select, catalog, &self.plan_options());
                let query = query.map_err(|error| in_query(&error.located(&text)))?;
                // A dictionary that reads dictionaries could come to wait for itself.
                query.lookups.iter().chain(&query.tables).try_for_each(|it| keyed(&it.name, catalog).map(drop))?;
                Ok(Origin::Query(select, text.into()))
            }
            _ => Err(SettingError::new("the source needs either `STREAM` or `QUERY`")),
        }
    }

    fn check_table(&self, relation: &Relation) -> Result<Checked, SettingError> {
        let kind = relation.options.source_type.as_str();
        let mut props = self.source_props(relation)?;
        let mut lookup = Props::new(&props.take::<Map<String, Json>>("lookup")?.unwrap_or_default());
        let mut policy = Policy::take(&mut lookup)?;
        let is_cached = lookup.take_or("cache", false)?;
        let keeps_absent = lookup.take_or("cacheMissingKey", false)?;
        let ttl = lookup.take::<Duration>("cacheTtl")?;
        let keys = lookup.take_or("cacheSize", CACHED_KEYS)?.max(1);
        let zone = self.zone();
        let wanted = self.connector_context(&zone).wanted(&relation.name, &relation.schema, &[]);
        let connector = self.connectors.find(Role::Lookup, kind)?;
        let LookupSource { source, query_timeout, is_loaded } =
            connector.lookup(&relation.options.datasource, &mut props, wanted)?;
        policy.query_timeout = query_timeout.unwrap_or(policy.query_timeout);
        let layout = if is_loaded {
            Layout::Loaded
        } else if is_cached {
            Layout::Cache { keys, keeps_absent }
        } else {
            Layout::Direct
        };
        let is_database = connector.descriptor().medium == Medium::Database;
        props.absorb("lookup", lookup);
        Ok(Checked {
            source: Origin::Outside(source),
            layout: Stored::Ready(layout),
            lifetime: ttl.filter(|ttl| !ttl.is_zero()).map(Lifetime::exactly),
            policy,
            // As in eKuiper, what a database gives keeps its own types, whatever is declared.
            schema: if is_database { Schema::default() } else { relation.schema.clone() },
            review: props.review(),
        })
    }

    pub(crate) fn configure(
        self: &Arc<Self>,
        relation: &Relation,
        checked: Checked,
    ) -> Result<DictionaryConfig, SettingError> {
        let Checked { source, layout, lifetime, policy, schema, .. } = checked;
        let table = |name: &str| self.catalog().keyed_table(name).map_err(SettingError::new);
        Ok(DictionaryConfig {
            name: relation.name.clone(),
            primary_key: relation.dictionary.as_ref().map_or_else(Vec::new, |_| relation.options.key.clone()),
            source: match source {
                Origin::Outside(source) => Arc::new(Redacted { source, secrets: self.secrets().clone() }),
                Origin::Table(name) => Arc::new(TableSource::new(table(&name)?)),
                Origin::Query(select, text) => Arc::new(QuerySource { planner: Arc::downgrade(self), select, text }),
            },
            layout: match layout {
                Stored::Ready(Layout::Hybrid { .. }) if self.is_sandboxed() => Layout::Direct,
                Stored::Ready(layout) => layout,
                Stored::InTable { name, refresh } => Layout::Table { table: table(&name)?, refresh },
            },
            clock: self.settings.clock,
            memory: self.tables.memory().clone(),
            zone: self.zone(),
            limits: self.settings.limits,
            schema,
            lifetime,
            policy,
        })
    }
}

/// A query over local tables.
struct QuerySource {
    planner: Weak<Planner>,
    select: Box<Select>,
    text: Arc<str>,
}

impl RemoteSource for QuerySource {
    fn is_local(&self) -> bool {
        true
    }

    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        Box::pin(async move {
            let planner = self.planner.upgrade().ok_or_else(|| Outage::new("the engine has stopped"))?;
            let select = self.select.clone();
            let text = self.text.clone();
            let refuse = |_| Err(RowError::new("the QUERY of a dictionary cannot read a dictionary"));
            let rows = blocking(move || planner.query_waiting(&select, &text, refuse)).await.map_err(Outage::new)?;
            rows.into_iter().try_for_each(take)
        })
    }
}

//! The sql type, as the engine sees it.

use brooklet_connector::lookup::{self, Built, LookupSource, Wanted};
use brooklet_connector::{
    Connector, ConnectorContext, Descriptor, Probe, Registry, Sink, SinkContext, Source, SourceContext,
};
use brooklet_core::data::Schema;
use brooklet_core::settings::{Props, SettingError};
use brooklet_store::StoreError;
use serde_json::json;

use super::{descriptor, sink, stream};
use crate::Setup;

pub fn register(registry: &mut Registry, _: &Setup) -> Result<(), StoreError> {
    registry.add(Sql);
    Ok(())
}

/// The sql connector.
struct Sql;

impl Connector for Sql {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::SQL
    }

    fn source(&self, context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        let defined = context.stream;
        let wanted = context.engine.wanted(defined.name, defined.schema, &[]);
        let source = stream::source(defined.datasource, props, wanted, context.engine.clock)?;
        if defined.format != "json" {
            props.warn_about("FORMAT", "FORMAT has no effect: a database gives rows, with their types");
        }
        Ok(source)
    }

    fn sink(&self, context: &SinkContext<'_>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        sink::sink(props, context.engine)
    }

    fn lookup(&self, datasource: &str, props: &mut Props, wanted: Wanted<'_>) -> Result<LookupSource, SettingError> {
        super::table(datasource, props, wanted).map(LookupSource::fetching)
    }

    fn dictionary(&self, kind: &str, props: &mut Props, wanted: Wanted<'_>) -> Built {
        match self.descriptor().dictionary_kind(kind) {
            Some("MYSQL") => super::server("mysql", props, wanted),
            Some("POSTGRESQL") => super::server("pg", props, wanted),
            _ => super::file(props, wanted),
        }
    }

    fn probe<'a>(&'a self, context: ConnectorContext<'a>, mut props: Props) -> Probe<'a> {
        Box::pin(async move {
            // A question that any database can answer.
            props.set("templateSqlQueryCfg", json!({"templateSql": "SELECT 1 AS one"}));
            let source = super::table("0", &mut props, context.wanted("", &Schema::default(), &[]))?;
            lookup::probe(source).await
        })
    }
}

//! The httppull and rest types, as the engine sees them.

use std::time::Duration;

use brooklet_connector::lookup::{Built, LookupSource, Wanted};
use brooklet_connector::{
    BoxFuture, Connector, ConnectorContext, Descriptor, Probe, Registry, Sink, SinkContext, Source, SourceContext,
};
use brooklet_core::settings::{Props, SettingError};
use brooklet_store::StoreError;
use brooklet_table::dictionary::Outage;

use super::{caller, descriptor, dictionary, download, pull, sink};
use crate::Setup;

pub fn register(registry: &mut Registry, _: &Setup) -> Result<(), StoreError> {
    registry.add(Pull);
    registry.add(Rest);
    Ok(())
}

/// How long the query of a lookup table may take, unless its `timeout` says.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// The httppull connector.
struct Pull;

impl Connector for Pull {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::PULL
    }

    fn source(&self, context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        pull::source(context, props)
    }

    fn lookup(&self, datasource: &str, props: &mut Props, wanted: Wanted<'_>) -> Result<LookupSource, SettingError> {
        let timeout = props.take::<Duration>("timeout")?.filter(|it| !it.is_zero()).unwrap_or(LOOKUP_TIMEOUT);
        let source = dictionary::table(datasource, props, wanted)?;
        Ok(LookupSource { query_timeout: Some(timeout), ..LookupSource::fetching(source) })
    }

    fn dictionary(&self, kind: &str, props: &mut Props, wanted: Wanted<'_>) -> Built {
        match self.descriptor().dictionary_kind(kind) {
            Some("HTTP") => dictionary::dictionary(props, wanted),
            _ => dictionary::peer(props, wanted),
        }
    }

    fn probe<'a>(&'a self, _: ConnectorContext<'a>, mut props: Props) -> Probe<'a> {
        Box::pin(async move { caller::probe(&mut props).await })
    }

    fn download<'a>(&self, url: &'a str, max_bytes: usize) -> Option<BoxFuture<'a, Result<Vec<u8>, Outage>>> {
        let is_http = url.starts_with("http://") || url.starts_with("https://");
        is_http.then(|| Box::pin(async move { download::download(url, max_bytes).await.map_err(Outage::new) }) as _)
    }
}

/// The rest connector.
struct Rest;

impl Connector for Rest {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::REST
    }

    fn sink(&self, context: &SinkContext<'_>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        sink::sink(context.rule, props, context.engine)
    }

    fn probe<'a>(&'a self, _: ConnectorContext<'a>, mut props: Props) -> Probe<'a> {
        Box::pin(async move { caller::probe(&mut props).await })
    }
}

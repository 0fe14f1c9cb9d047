//! The stream: a host application that turns the messages of edge nodes into rows.

mod births;
mod reader;
mod scope;
mod session;
mod storage;
mod values;

use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::input_log::InputLog;
use brooklet_connector::pushed::OpenPushed;
use brooklet_connector::{Connectivity, ConnectorContext, OpenSource, Outlet, Source, SourceError, SourceOffset};
use brooklet_core::clock::Clock;
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::tasks;
use brooklet_core::topic::TopicFilter;
use tokio_util::sync::CancellationToken;

pub(super) use self::births::Births;
#[cfg(any(test, fuzzing))]
pub(super) use self::reader::Reader;
pub(super) use self::reader::Reading;
pub(super) use self::scope::Scope;
use self::session::{Destination, Host};
pub(super) use self::storage::Storage;
use super::state::HostState;
use super::topic::{filter, take_id};
use crate::mqtt::client::Endpoint;

/// A checked sparkplug stream.
struct HostSource(Arc<Settings>);

struct Settings {
    endpoint: Endpoint,
    storage: Arc<Storage>,
    reading: Reading,
    filters: Vec<TopicFilter>,
    /// Set for a host that announces itself.
    host_id: Option<String>,
    payload_limit: usize,
    clock: Clock,
}

pub fn source(
    endpoint: Endpoint,
    storage: &Arc<Storage>,
    datasource: &str,
    props: &mut Props,
    engine: ConnectorContext<'_>,
) -> Result<Box<dyn Source>, SettingError> {
    let asks_for_rebirth = props.take_or("rebirth", true)?;
    let rebirth_interval = props.take_or("rebirthInterval", Duration::from_secs(5))?;
    if rebirth_interval < Duration::from_millis(100) {
        let message = "`rebirthInterval` must be at least 100 ms; to ask for none, set `rebirth` to false";
        return Err(SettingError::about("rebirthInterval", message));
    }
    let reading = Reading {
        gives_births: props.take_or("births", true)?,
        gives_deaths: props.take_or("deaths", false)?,
        time_column: props.take::<String>("tsFieldName")?.map(Into::into),
        rebirth_interval: asks_for_rebirth.then_some(rebirth_interval),
        scope: Scope::parse(datasource)?,
    };
    let host_id = take_id(props, "hostId")?;
    let mut filters = reading.scope.filters()?;
    if let Some(host_id) = &host_id {
        filters.push(filter(HostState::topic(host_id))?);
    }
    Ok(Box::new(HostSource(Arc::new(Settings {
        endpoint,
        storage: storage.clone(),
        reading,
        filters,
        host_id,
        payload_limit: engine.limits.payload_bytes,
        clock: engine.clock,
    }))))
}

impl Source for HostSource {
    fn is_pushed(&self) -> bool {
        true
    }

    /// The offset holds the births, so that they outlast a clean stop.
    fn open(
        &self,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        let births = Births::from_offset(&offset.unwrap_or_default());
        let host = Host::new(self.0.clone(), births, Destination::Rules(outlet), connectivity);
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let task = tasks::spawn(async move { Some(host.run(&stopped).await.to_offset()) });
        Box::new(OpenPushed::new(stop, task))
    }

    fn open_durable(
        &self,
        name: &str,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        let input = Arc::new(InputLog::new(outlet, connectivity, offset));
        let task = tasks::spawn(read_durably(self.0.clone(), name.into(), input.clone()));
        Box::new(OpenPushed::durable(input, task))
    }
}

async fn read_durably(settings: Arc<Settings>, name: Arc<str>, input: Arc<InputLog>) -> Option<SourceOffset> {
    let storage = settings.storage.clone();
    let stream = name.clone();
    let (staging, births) = input.open(move || storage.open(&stream)).await?;
    match input.replay(&staging.log).await {
        Ok(true) => {
            let destination = Destination::Log { name, input: input.clone(), staging };
            Host::new(settings, births, destination, input.connectivity.clone()).run(&input.closed).await;
        }
        Ok(false) => {}
        Err(error) => input.outlet.end(Err(SourceError::new(error))),
    }
    None
}

//! The stream that polls a unit at each interval.

use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::polling::{self, Ticks};
use brooklet_connector::{
    Capabilities, Connectivity, ConnectorContext, OpenSource, Outlet, Sharing, Source, SourceOffset,
};
use brooklet_core::clock::Clock;
use brooklet_core::data::{Batch, Envelope, FaultCause, Meta, Row, RowError, Value};
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::tasks;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use super::address::Unit;
use super::line::Lines;
use super::map::{FileVersion, MapFile, RegisterMap};
use super::point::Point;
use super::poll::{Polled, Poller};

/// A checked modbus stream.
struct ModbusSource(Arc<Settings>);

struct Settings {
    lines: Arc<Lines>,
    unit: Unit,
    map: RegisterMap,
    interval: Duration,
    clock: Clock,
}

/// Follows the edits of a map's file, since the rules that share a stream's polls never all restart.
struct MapWatch {
    file: MapFile,
    read: Option<FileVersion>,
    /// At the poll before.
    seen: Option<FileVersion>,
    /// Why the file as it is now cannot be used.
    problem: Option<String>,
}

pub fn source(
    lines: &Arc<Lines>,
    datasource: &str,
    props: &mut Props,
    engine: ConnectorContext<'_>,
) -> Result<Box<dyn Source>, SettingError> {
    let unit = Unit::take("DATASOURCE", datasource, props)?;
    let interval = props.take_or("interval", Duration::from_secs(1))?;
    if !(Duration::from_millis(1)..=Duration::from_secs(366 * 86_400)).contains(&interval) {
        return Err(SettingError::about("interval", "`interval` must be from 1 ms to a year"));
    }
    let map = RegisterMap::take(props, engine)?;
    Ok(Box::new(ModbusSource(Arc::new(Settings { lines: lines.clone(), unit, map, interval, clock: engine.clock }))))
}

impl Source for ModbusSource {
    fn is_pushed(&self) -> bool {
        false
    }

    /// A line is too slow for each rule to have polls of its own.
    fn sharing(&self) -> Sharing {
        Sharing::Always
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { is_not_replayable: true, ..Capabilities::default() }
    }

    fn open(
        &self,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        _: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        let settings = self.0.clone();
        outlet.caught_up();
        polling::spawn(|stop| async move {
            settings.run(&*outlet, &connectivity, stop).await;
            None
        })
    }
}

impl Settings {
    async fn run(&self, outlet: &dyn Outlet, connectivity: &Connectivity, stop: CancellationToken) {
        let line = self.lines.join(&self.unit.server);
        let keys = [("server", self.unit.server.to_string().into()), ("unit", Value::Int(self.unit.id.into()))];
        let meta = Arc::new(Meta::Fields(Row::from_pairs(keys)));
        let mut poller = Poller::new(self.map.points.clone());
        let mut watch = self.map.file.clone().map(MapWatch::new);
        let mut reported_refusals = None;
        let mut ticks = Ticks::new(self.interval, MissedTickBehavior::Skip, stop.clone());
        while ticks.wait().await {
            if let Some(watch) = &mut watch
                && let Some(points) = watch.edited_points().await
            {
                poller = Poller::new(points);
            }
            let Some(outcome) = stop.run_until_cancelled(poller.poll(&line, &self.unit)).await else { return };
            let mut batch = Batch::default();
            match outcome {
                Ok(Polled { row, refusals }) => {
                    connectivity.up();
                    batch = Batch::of_rows([&row], Envelope { meta: Some(&meta), ..Envelope::at(self.clock.now()) });
                    if let Some(news) = refusals.as_ref().filter(|_| refusals != reported_refusals) {
                        batch.push_fault(RowError::caused_by(FaultCause::Outage, news));
                    }
                    reported_refusals = refusals;
                }
                Err(error) => {
                    connectivity.down(&error);
                    batch.push_fault(RowError::caused_by(FaultCause::Outage, format!("the poll failed: {error}")));
                    reported_refusals = None;
                }
            }
            let map_problem = watch.as_ref().and_then(|watch| watch.problem.clone());
            connectivity.set_degradation(map_problem.or_else(|| reported_refusals.clone()));
            outlet.send(batch).await;
        }
    }
}

impl MapWatch {
    fn new(file: MapFile) -> Self {
        Self { read: file.first_version, seen: file.first_version, problem: None, file }
    }

    /// The points of a file that has changed, once it has stayed the same for a poll and so is not half written.
    async fn edited_points(&mut self) -> Option<Vec<Point>> {
        let version = self.file.version_now().await;
        let is_settled = std::mem::replace(&mut self.seen, version) == version;
        if version == self.read || !is_settled {
            return None;
        }
        self.read = version;
        let file = self.file.clone();
        match tasks::spawn_blocking(move || file.read()).await.ok()? {
            Ok((points, warnings)) => {
                warnings.iter().for_each(|warning| tracing::warn!("{}", self.file.describe(warning.escape_debug())));
                self.problem = None;
                Some(points)
            }
            Err(error) => {
                self.problem = Some(self.file.describe(format!("{error}; the points from before the edit are read")));
                None
            }
        }
    }
}

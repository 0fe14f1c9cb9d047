//! The sink that writes a row's columns to the points of their names.
//!
//! Invariant: rows are written in their order, and nothing of a row is written unless all its values fit their points.
//! The points are those of the map's file as it is at the time, so none is written at an address that has been corrected.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::rows::with_row;
use brooklet_connector::{
    BoxFuture, Connectivity, ConnectorContext, DeliveryError, DeliveryProgress, Sink, Transport, row_in,
};
use brooklet_core::data::{EncodedMessage, EncodedMessages, Row, RowError};
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::tasks;
use tokio_modbus::{ExceptionCode, Request, Response};

use super::address::Unit;
use super::error::{Refusal, RequestError};
use super::line::{Line, Lines};
use super::map::{FileVersion, MapFile, RegisterMap};
use super::point::{Point, PointType, Table};
use super::poll::{describe, read};

/// The most registers in one request. Coils are held to it too.
const MAX_WRITTEN: usize = 123;
/// An edited map that stays the same for this long is taken not to be half written.
const SETTLING_TIME: Duration = Duration::from_millis(200);

/// A checked modbus action.
struct ModbusSink(Arc<Settings>);

struct Settings {
    lines: Arc<Lines>,
    unit: Unit,
    /// As they were when the action was checked.
    points: Arc<[Point]>,
    file: Option<MapFile>,
}

/// An open sink.
struct Writer {
    settings: Arc<Settings>,
    points: Arc<[Point]>,
    /// Of the file that `points` are from.
    version: Option<FileVersion>,
    line: Arc<Line>,
    connectivity: Arc<Connectivity>,
}

/// The new value of one point.
struct Write<'a> {
    point: &'a Point,
    words: Vec<u16>,
}

pub fn sink(
    lines: &Arc<Lines>,
    props: &mut Props,
    engine: ConnectorContext<'_>,
) -> Result<Box<dyn Sink>, SettingError> {
    let server: String = props.require("server")?;
    let unit = Unit::take("server", &server, props)?;
    let RegisterMap { points, file } = RegisterMap::take(props, engine)?;
    if !points.iter().any(|point| point.is_writable) {
        return Err(SettingError::about(
            "points",
            "`points` has none that can be written: a coil or a holding register that is not marked as read-only",
        ));
    }
    Ok(Box::new(ModbusSink(Arc::new(Settings { lines: lines.clone(), unit, points: points.into(), file }))))
}

impl Sink for ModbusSink {
    fn is_local(&self) -> bool {
        false
    }

    fn stores_rows(&self) -> bool {
        true
    }

    fn check(&self, message: EncodedMessage<'_>) -> Result<(), RowError> {
        writes_of(&row_in(message)?, &self.0.points).map(drop)
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        // There is no connection to make before the first row, and so nothing to be wrong.
        connectivity.up();
        Box::new(Writer {
            settings: self.0.clone(),
            points: self.0.points.clone(),
            version: self.0.file.as_ref().and_then(|file| file.first_version),
            line: self.0.lines.join(&self.0.unit.server),
            connectivity,
        })
    }
}

impl Transport for Writer {
    /// Settles one row, so that the policy judges each by its own expiry.
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            if progress.settled >= messages.len() {
                return Ok(());
            }
            self.follow_map().await?;
            let message = messages.get(progress.settled);
            let rejection = match row_in(message).and_then(|row| writes_of(&row, &self.points)) {
                Err(flaw) => Some(flaw),
                // No failure counts as the row's, since a probe would write a later set point before an earlier one.
                Ok(writes) => self
                    .write_all(&writes)
                    .await
                    .map_err(|error| DeliveryError::unreachable(format!("{} {error}", self.settings.unit)))?,
            };
            progress.settle(rejection.map(|reason| with_row(reason, message)));
            Ok(())
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(std::future::ready(()))
    }
}

/// In the order of the points. A null leaves its point as it is.
fn writes_of<'a>(row: &Row, points: &'a [Point]) -> Result<Vec<Write<'a>>, RowError> {
    check_case(row, points)?;
    let mut given = points.iter().filter_map(|point| Some((point, row.get(&point.name)?))).peekable();
    if given.peek().is_none() {
        let example = points.iter().find(|point| point.is_writable).map_or("", |point| &point.name);
        return Err(RowError::new(format!("no column is named as a point is; select one `AS {example}`, say")));
    }
    let mut writes = Vec::new();
    for (point, value) in given.filter(|(_, value)| !value.is_null()) {
        if !point.is_writable {
            return Err(RowError::new(format!("{point} cannot be written; leave that column out")));
        }
        writes.push(Write { point, words: point.encode(value).map_err(RowError::new)? });
    }
    Ok(writes)
}

/// Refuses a column that would be passed over only for its case, which would leave a set point unwritten in silence.
fn check_case(row: &Row, points: &[Point]) -> Result<(), RowError> {
    for (column, _) in row.view().iter().filter(|(column, _)| !points.iter().any(|point| point.name == *column)) {
        let is_meant = |point: &&Point| point.name.eq_ignore_ascii_case(column) && row.get(&point.name).is_none();
        if let Some(Point { name, .. }) = points.iter().find(is_meant) {
            return Err(RowError::new(format!("no point is named `{column}`; did you mean `{name}`?")));
        }
    }
    Ok(())
}

/// How many of `writes`, from the first on, one request can make.
fn run_length(writes: &[Write<'_>]) -> usize {
    let first = writes[0].point;
    let is_whole = |point: &Point| !matches!(point.point_type, PointType::Bit(_));
    let continues = |pair: &&[Write<'_>]| {
        let next = pair[1].point;
        next.table == first.table
            && is_whole(first)
            && is_whole(next)
            && u32::from(next.address) == pair[0].point.end()
            && next.end() as usize - usize::from(first.address) <= MAX_WRITTEN
    };
    1 + writes.windows(2).take_while(continues).count()
}

impl Writer {
    /// Takes up an edit of the map's file. Rows wait while the file is wrong, since its old points may be too.
    async fn follow_map(&mut self) -> Result<(), DeliveryError> {
        let Some(file) = &self.settings.file else { return Ok(()) };
        let version = file.version_now().await;
        if version == self.version {
            return Ok(());
        }
        let wait = |reason: String| DeliveryError::unreachable(file.describe(reason));
        tokio::time::sleep(SETTLING_TIME).await;
        let edited = file.clone();
        let outcome = tasks::spawn_blocking(move || edited.read()).await.map_err(|error| wait(error.to_string()))?;
        let (points, _) = outcome.map_err(|error| wait(error.to_string()))?;
        if file.version_now().await != version {
            return Err(wait("it is being saved".to_owned()));
        }
        self.points = points.into();
        self.version = version;
        Ok(())
    }

    /// Returns which points the unit refused, if any. The others are written.
    async fn write_all(&self, mut writes: &[Write<'_>]) -> Result<Option<RowError>, RequestError> {
        let mut refused = Vec::new();
        // After a refusal of several points together, so many are written one by one.
        let mut singles: usize = 0;
        while !writes.is_empty() {
            let (run, rest) = writes.split_at(if singles > 0 { 1 } else { run_length(writes) });
            match self.write_run(run).await {
                Ok(()) => {}
                Err(RequestError::Refused(_)) if run.len() > 1 => {
                    singles = run.len();
                    continue;
                }
                Err(RequestError::Refused(refusal)) => refused.push((run[0].point, refusal)),
                Err(error) => return Err(error),
            }
            self.connectivity.up();
            singles = singles.saturating_sub(1);
            writes = rest;
        }
        Ok((!refused.is_empty()).then(|| RowError::new(describe(&self.settings.unit, &refused))))
    }

    async fn write_run(&self, run: &[Write<'_>]) -> Result<(), RequestError> {
        let point = run[0].point;
        let words = Vec::from_iter(run.iter().flat_map(|write| &write.words).copied());
        if !matches!(point.point_type, PointType::Bit(_)) {
            return self.write_words(point.table, point.address, &words).await;
        }
        let others = !point.mask();
        match self.send(Request::MaskWriteRegister(point.address, others, words[0])).await {
            Err(RequestError::Refused(Refusal(ExceptionCode::IllegalFunction))) => {
                let _turn = self.line.lock_for_update().await;
                let before = read(&self.line, &self.settings.unit, point.table, point.address, 1).await?;
                self.write_words(point.table, point.address, &[before[0] & others | words[0]]).await
            }
            outcome => outcome,
        }
    }

    /// Some devices have only the function that writes one address, and some only that for many.
    async fn write_words(&self, table: Table, address: u16, words: &[u16]) -> Result<(), RequestError> {
        if let [word] = *words {
            let single = match table {
                Table::Coil => Request::WriteSingleCoil(address, word != 0),
                _ => Request::WriteSingleRegister(address, word),
            };
            match self.send(single).await {
                Err(RequestError::Refused(Refusal(ExceptionCode::IllegalFunction))) => {}
                outcome => return outcome,
            }
        }
        let multiple = match table {
            Table::Coil => Request::WriteMultipleCoils(address, words.iter().map(|&word| word != 0).collect()),
            _ => Request::WriteMultipleRegisters(address, Cow::Borrowed(words)),
        };
        self.send(multiple).await
    }

    /// A write counts only once the reply names its address.
    async fn send(&self, request: Request<'_>) -> Result<(), RequestError> {
        let reply = self.line.call(&self.settings.unit, request.clone()).await?;
        match (request, reply) {
            (Request::WriteSingleCoil(sent, _), Response::WriteSingleCoil(named, _))
            | (Request::WriteSingleRegister(sent, _), Response::WriteSingleRegister(named, _))
            | (Request::WriteMultipleCoils(sent, _), Response::WriteMultipleCoils(named, _))
            | (Request::WriteMultipleRegisters(sent, _), Response::WriteMultipleRegisters(named, _))
            | (Request::MaskWriteRegister(sent, ..), Response::MaskWriteRegister(named, ..))
                if sent == named =>
            {
                Ok(())
            }
            _ => Err(RequestError::Malformed),
        }
    }
}

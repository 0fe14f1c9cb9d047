//! Requests on a serial line.
//!
//! An RTU reply does not say which request it answers, so a late one would pass for the answer to the next.
//! Invariant: a unit that has left a request unanswered gets no other until it has answered an echo, which it does
//! after any late reply, or until ten timeouts have passed.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use serial2_tokio::{SerialPort, Settings};
use tokio::time::{Instant, timeout};
use tokio_modbus::client::{Client, rtu};
use tokio_modbus::{Request, Response, Slave};

use super::address::{SerialSettings, Unit};
use super::error::RequestError;

/// After so many timeouts a reply is taken never to come. This readmits a unit that ignores the echo.
const LOST_AFTER_TIMEOUTS: u32 = 10;
const MAX_FRAME_BYTES: u32 = 256;
/// Function 8 with sub-function 0, which changes nothing in a device.
const DIAGNOSTICS: u8 = 0x08;
const EXCEPTION_FLAG: u8 = 0x80;
/// The standard's silence between frames is 3.5 characters, and at least this.
const MIN_FRAME_GAP: Duration = Duration::from_millis(2);
/// A USB adapter hands bytes over in bursts, so only a silence of this length ends a stray frame.
const STRAY_FRAME_GAP: Duration = Duration::from_millis(30);

/// Until when each unit of each port may still send a late reply. It outlives the ports, which close with their rules.
#[derive(Default)]
pub struct Unanswered(Mutex<HashMap<(PathBuf, u8), Instant>>);

/// An open serial port.
pub struct Port {
    serial: SerialPort,
    path: PathBuf,
    settings: SerialSettings,
}

impl Port {
    pub fn open(path: &Path, settings: SerialSettings) -> Result<Self, RequestError> {
        let configure = |mut line: Settings| {
            line.set_raw();
            line.set_baud_rate(settings.baud_rate)?;
            line.set_parity(settings.parity);
            line.set_stop_bits(settings.stop_bits);
            io::Result::Ok(line)
        };
        let serial = SerialPort::open(path, configure).map_err(RequestError::Open)?;
        Ok(Self { serial, path: path.to_owned(), settings })
    }

    pub fn settings(&self) -> SerialSettings {
        self.settings
    }

    /// Cancel-safe: the request counts as unanswered from before it is sent.
    pub async fn call(
        &self,
        unit: &Unit,
        request: Request<'_>,
        unanswered: &Unanswered,
    ) -> Result<Response, RequestError> {
        let limit = unit.timeout + self.settings.time_of(bytes_on_line(&request));
        let late = |_| RequestError::Timeout(unit.timeout);
        let key = (self.path.clone(), unit.id);
        let may_reply_late = unanswered.0.lock().get(&key).is_some_and(|&until| Instant::now() < until);
        if may_reply_late {
            timeout(limit, self.echo(unit.id)).await.map_err(late)?.map_err(|_| RequestError::Broken)?;
        }
        let silence = timeout(unit.timeout + self.settings.time_of(MAX_FRAME_BYTES), self.wait_for_silence()).await;
        silence.map_err(|_| RequestError::Malformed)?.map_err(|_| RequestError::Broken)?;

        // A client of its own for each request carries no bytes over from the last.
        let handle = self.serial.try_clone().map_err(RequestError::Open)?;
        let mut client = rtu::attach_slave(handle, Slave(unit.id));
        unanswered.0.lock().insert(key.clone(), Instant::now() + limit * LOST_AFTER_TIMEOUTS);
        let reply = timeout(limit, client.call(request)).await.map_err(late)??;
        unanswered.0.lock().remove(&key);
        Ok(reply?)
    }

    /// Discards what comes, until the line is free for a request.
    async fn wait_for_silence(&self) -> io::Result<()> {
        let mut gap = self.settings.time_of(4).max(MIN_FRAME_GAP);
        let mut discarded = [0; MAX_FRAME_BYTES as usize];
        while let Ok(read) = timeout(gap, self.read(&mut discarded)).await {
            read?;
            gap = gap.max(STRAY_FRAME_GAP);
        }
        self.serial.discard_input_buffer()
    }

    /// Asks the unit to echo a random number, and discards all until it does so or says that it cannot.
    async fn echo(&self, id: u8) -> io::Result<()> {
        self.wait_for_silence().await?;
        let [high, low] = fastrand::u16(..).to_be_bytes();
        let request = with_crc(&[id, DIAGNOSTICS, 0, 0, high, low]);
        self.serial.write_all(&request).await?;
        let is_refusal = |frame: &[u8]| frame == with_crc(&[id, DIAGNOSTICS | EXCEPTION_FLAG, frame[2]]);
        let mut heard: Vec<u8> = Vec::new();
        let mut buffer = [0; MAX_FRAME_BYTES as usize];
        while !heard.windows(request.len()).any(|frame| frame == request) && !heard.windows(5).any(is_refusal) {
            heard.drain(..heard.len().saturating_sub(request.len()));
            let length = self.read(&mut buffer).await?;
            heard.extend_from_slice(&buffer[..length]);
        }
        Ok(())
    }

    async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.serial.read(buffer).await? {
            0 => Err(io::ErrorKind::BrokenPipe.into()),
            length => Ok(length),
        }
    }
}

/// About how many bytes a request and its reply have together.
fn bytes_on_line(request: &Request<'_>) -> u32 {
    const FRAMING_BYTES: u32 = 20;
    let data_bytes = match request {
        Request::ReadCoils(_, count) | Request::ReadDiscreteInputs(_, count) => u32::from(*count) / 8,
        Request::ReadHoldingRegisters(_, count) | Request::ReadInputRegisters(_, count) => u32::from(*count) * 2,
        Request::WriteMultipleRegisters(_, words) => words.len() as u32 * 2,
        Request::WriteMultipleCoils(_, coils) => coils.len() as u32 / 8,
        _ => 0,
    };
    FRAMING_BYTES + data_bytes
}

/// The frame with its CRC-16 at the end.
pub(super) fn with_crc(frame: &[u8]) -> Vec<u8> {
    let mut crc = u16::MAX;
    for &byte in frame {
        crc ^= u16::from(byte);
        for _ in 0..8 {
            crc = if crc & 1 == 1 { (crc >> 1) ^ 0xA001 } else { crc >> 1 };
        }
    }
    [frame, &crc.to_le_bytes()].concat()
}

//! Units that a test can have refuse, delay or garble their replies, over TCP and on a pseudo-terminal.

use std::collections::{BTreeMap, VecDeque};
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::UnboundedSender;

use crate::modbus::rtu::with_crc;

/// All its units have the same registers, each of which holds its own address until it is written.
#[derive(Clone, Default)]
pub struct Device(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub registers: BTreeMap<u16, u16>,
    pub refused_addresses: Vec<u16>,
    pub refused_functions: Vec<u8>,
    pub dead_units: Vec<u8>,
    /// What happens to the next replies.
    pub mishaps: VecDeque<Mishap>,
    /// Each as `unit function address count`.
    pub requests: Vec<String>,
    /// Gets the bytes of each write of several registers.
    pub written: Option<UnboundedSender<Vec<u8>>>,
}

pub enum Mishap {
    Late(Duration),
    /// The reply has this in place of its function and data.
    Replaced(Vec<u8>),
}

/// A pseudo-terminal that leads to a device, until it is dropped.
pub struct SerialLine {
    pub url: String,
    socat: Child,
    _folder: tempfile::TempDir,
}

impl Drop for SerialLine {
    fn drop(&mut self) {
        _ = self.socat.kill();
        _ = self.socat.wait();
    }
}

impl Device {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// Returns the port.
    pub async fn listen(&self) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let device = self.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(device.clone().serve(stream));
            }
        });
        port
    }

    async fn serve(self, mut stream: TcpStream) -> std::io::Result<()> {
        stream.set_nodelay(true)?;
        loop {
            let mut header = [0u8; 7];
            stream.read_exact(&mut header).await?;
            let mut request = vec![0; usize::from(header[5]) - 1];
            stream.read_exact(&mut request).await?;
            if let Some(reply) = self.reply(header[6], &request).await {
                header[5] = reply.len() as u8 + 1;
                stream.write_all(&[&header[..], &reply[..]].concat()).await?;
            }
        }
    }

    /// Answers requests of eight bytes, as reads and echoes are, one after another.
    pub async fn on_serial_line(&self) -> SerialLine {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tty");
        let ends = [format!("pty,rawer,link={}", path.display()), format!("tcp:{}", listener.local_addr().unwrap())];
        let socat = Command::new("socat").args(ends).spawn().expect("socat is installed");
        let line = SerialLine { url: format!("rtu://{}", path.display()), socat, _folder: folder };
        let (mut stream, _) = listener.accept().await.unwrap();
        let device = self.clone();
        tokio::spawn(async move {
            let mut frame = [0u8; 8];
            while stream.read_exact(&mut frame).await.is_ok() {
                assert_eq!(frame.to_vec(), with_crc(&frame[..6]));
                if let Some(reply) = device.reply(frame[0], &frame[1..6]).await {
                    stream.write_all(&with_crc(&[&frame[..1], &reply[..]].concat())).await.ok();
                }
            }
        });
        line
    }

    async fn reply(&self, unit: u8, request: &[u8]) -> Option<Vec<u8>> {
        let reply = self.state().reply(unit, request)?;
        let mishap = self.state().mishaps.pop_front();
        match mishap {
            Some(Mishap::Replaced(other)) => return Some(other),
            Some(Mishap::Late(delay)) => tokio::time::sleep(delay).await,
            None => {}
        }
        Some(reply)
    }
}

impl State {
    fn reply(&mut self, unit: u8, request: &[u8]) -> Option<Vec<u8>> {
        let word = |at: usize| u16::from_be_bytes([request[at], request[at + 1]]);
        let function = request[0];
        let first = word(1);
        let count = if matches!(function, 5 | 6 | 8 | 22) { 1 } else { word(3) };
        self.requests.push(format!("{unit} {function} {first} {count}"));
        let addresses = first..=first + (count - 1);
        if self.dead_units.contains(&unit) {
            return None;
        }
        if self.refused_functions.contains(&function) {
            return Some(vec![function | 0x80, 1]);
        }
        if self.refused_addresses.iter().any(|address| addresses.contains(address)) {
            return Some(vec![function | 0x80, 2]);
        }
        let values = Vec::from_iter(addresses.clone().map(|at| self.registers.get(&at).copied().unwrap_or(at)));
        let data: Vec<u8> = match function {
            1 | 2 => values
                .chunks(8)
                .map(|bits| bits.iter().rfold(0u8, |byte, bit| (byte << 1) | (*bit as u8 & 1)))
                .collect(),
            3 | 4 => values.into_iter().flat_map(u16::to_be_bytes).collect(),
            5 | 6 => {
                self.registers.insert(first, word(3));
                return Some(request.to_vec());
            }
            16 => {
                self.registers.extend(addresses.zip((6..request.len()).step_by(2).map(word)));
                self.written.iter().for_each(|written| _ = written.send(request[6..].to_vec()));
                return Some(request[..5].to_vec());
            }
            22 => {
                self.registers.insert(first, values[0] & word(3) | word(5) & !word(3));
                return Some(request.to_vec());
            }
            _ => return Some(request.to_vec()),
        };
        Some([&[function, data.len() as u8][..], &data[..]].concat())
    }
}

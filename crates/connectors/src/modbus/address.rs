//! Where a unit is: its socket or serial line, and its id there.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use brooklet_core::settings::{Props, SettingError};
use serial2_tokio::{Parity, StopBits};

const USUAL_PORT: u16 = 502;
const MAX_TIMEOUT: Duration = Duration::from_secs(60);
const SERIAL_PROPERTIES: [&str; 3] = ["baudRate", "parity", "stopBits"];
/// What other programs call a property, with its name here. Passing one over would read or write the wrong thing.
const FOREIGN_PROPERTIES: [(&str, &str); 9] = [
    ("slave", "unit"),
    ("slaveId", "unit"),
    ("slave_id", "unit"),
    ("unitId", "unit"),
    ("unit_id", "unit"),
    ("deviceId", "unit"),
    ("byteOrder", "order"),
    ("wordOrder", "order"),
    ("baud", "baudRate"),
];

/// One device that answers requests.
#[derive(Clone, Debug)]
pub struct Unit {
    pub server: Server,
    pub id: u8,
    pub timeout: Duration,
}

/// The socket or serial line on which units are reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Server {
    Tcp { host: String, port: u16 },
    Serial { path: PathBuf, settings: SerialSettings },
}

/// How the characters of a serial line are sent. RTU always has 8 data bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SerialSettings {
    pub baud_rate: u32,
    pub parity: Parity,
    pub stop_bits: StopBits,
}

impl Unit {
    /// `url` is the value of `setting`.
    pub fn take(setting: &str, url: &str, props: &mut Props) -> Result<Self, SettingError> {
        if let Some((foreign, ours)) = FOREIGN_PROPERTIES.into_iter().find(|(name, _)| props.peek(name).is_some()) {
            return Err(SettingError::about(foreign, format!("`{foreign}` is unknown; call it `{ours}`")));
        }
        let server = Server::take(setting, url.trim(), props)?;
        let id = props.take_or::<u64>("unit", 1)?;
        let id = u8::try_from(id)
            .map_err(|_| SettingError::about("unit", format!("`unit` must be from 0 to 255, not {id}")))?;
        if id == 0 && matches!(server, Server::Serial { .. }) {
            let message = "`unit` 0 is a serial line's broadcast, which no device answers; give the device's own id";
            return Err(SettingError::about("unit", message));
        }
        let timeout = props.take_or("timeout", Duration::from_secs(1))?;
        if timeout.is_zero() || timeout > MAX_TIMEOUT {
            return Err(SettingError::about("timeout", "`timeout` must be from 1 ms to 60 s"));
        }
        Ok(Self { server, id, timeout })
    }
}

impl Server {
    fn take(setting: &str, url: &str, props: &mut Props) -> Result<Self, SettingError> {
        let malformed = || {
            let message = format!("`{setting}` must be like tcp://meter:502 or rtu:///dev/ttyUSB0");
            SettingError::about(setting, message)
        };
        let (scheme, rest) = url.split_once("://").ok_or_else(malformed)?;
        match scheme.to_ascii_lowercase().as_str() {
            "tcp" => {
                let (host, port) = split_address(rest.trim_end_matches('/')).ok_or_else(malformed)?;
                SERIAL_PROPERTIES.into_iter().for_each(|name| props.disregard(name, "it is for a serial line"));
                Ok(Self::Tcp { host: host.to_ascii_lowercase(), port })
            }
            "rtu" => {
                let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
                if !path.starts_with('/') {
                    return Err(malformed());
                }
                for (name, value) in form_urlencoded::parse(query.as_bytes()) {
                    if !SERIAL_PROPERTIES.iter().any(|known| known.eq_ignore_ascii_case(&name)) {
                        let known = SERIAL_PROPERTIES.join(", ");
                        let message = format!("`{setting}` has the unknown setting `{name}`; the settings are {known}");
                        return Err(SettingError::about(setting, message));
                    }
                    props.set(&name, value.into_owned().into());
                }
                Ok(Self::Serial { path: path.into(), settings: SerialSettings::take(props)? })
            }
            _ => Err(malformed()),
        }
    }

    /// The same text for every name of one line, such as a link in /dev/serial and the device that it points to.
    /// It changes as an adapter is plugged in and out.
    pub fn identity(&self) -> String {
        match self {
            Self::Serial { path, .. } if let Ok(device) = path.canonicalize() => format!("rtu://{}", device.display()),
            _ => self.to_string(),
        }
    }
}

fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, rest) = match address.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => address.split_at(address.find(':').unwrap_or(address.len())),
    };
    let port = if rest.is_empty() { USUAL_PORT } else { rest.strip_prefix(':')?.parse().ok()? };
    let is_name = !host.is_empty() && host.chars().all(|it| it.is_ascii_alphanumeric() || "-._:".contains(it));
    (is_name && port != 0).then_some((host, port))
}

impl SerialSettings {
    fn take(props: &mut Props) -> Result<Self, SettingError> {
        let baud_rate = props.take_or::<u64>("baudRate", 9600)?;
        if !(50..=4_000_000).contains(&baud_rate) {
            let message = format!("`baudRate` must be a line's speed, such as 9600 or 19200, not {baud_rate}");
            return Err(SettingError::about("baudRate", message));
        }
        let parities = [
            ("none", Parity::None),
            ("even", Parity::Even),
            ("odd", Parity::Odd),
            ("N", Parity::None),
            ("E", Parity::Even),
            ("O", Parity::Odd),
        ];
        let stop_bits = [("1", StopBits::One), ("2", StopBits::Two)];
        Ok(Self {
            baud_rate: baud_rate as u32,
            parity: props.take_choice("parity", &parities)?.unwrap_or(Parity::None),
            stop_bits: props.take_choice("stopBits", &stop_bits)?.unwrap_or(StopBits::One),
        })
    }

    /// How long `bytes` take on the line, at 11 bits each.
    pub fn time_of(self, bytes: u32) -> Duration {
        Duration::from_secs(11) * bytes / self.baud_rate
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "tcp://[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "tcp://{host}:{port}"),
            Self::Serial { path, .. } => write!(f, "rtu://{}", path.display()),
        }
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unit {} at {}", self.id, self.server)
    }
}

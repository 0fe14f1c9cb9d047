//! Which broker a stream or sink with no server uses: the built-in one, or an outside one.
//!
//! With nothing configured, the first start decides by whether the usual port is free, and the data
//! folder remembers. Otherwise a boot in which the other broker came second would take its port.

use std::io::ErrorKind;
use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpSocket};

use super::Failure;
use super::config::{Config, socket_address};
use crate::store::{Section, Store};

pub const USUAL_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1883);
const CHOICE: &str = "default_broker";
const BUILT_IN: &[u8] = b"built-in";
const OUTSIDE: &[u8] = b"outside";

pub enum Choice {
    BuiltIn(TcpListener),
    Outside(String),
}

pub fn choose(config: &Config, store: &Store, usual: SocketAddr) -> Result<Choice, Failure> {
    if let Some(url) = &config.broker {
        return Ok(Choice::Outside(url.clone()));
    }
    let asked = config.mqtt_listen.as_deref().map(|text| socket_address(text, "mqtt_listen")).transpose()?;
    let (address, remembered) = (asked.unwrap_or(usual), store.get(Section::Settings, CHOICE)?);
    let is_open_question = asked.is_none() && remembered.is_none();
    let outside = |why: &str| {
        tracing::warn!("using the MQTT broker at {usual}, {why}; `--mqtt-listen ADDR` starts the built-in one instead");
        Choice::Outside(format!("tcp://{usual}"))
    };
    let (choice, name) = if asked.is_none() && remembered.as_deref() == Some(OUTSIDE) {
        (outside("as at the first start with this data folder"), OUTSIDE)
    } else {
        match bind(address).and_then(listen) {
            Ok(listener) => (Choice::BuiltIn(listener), BUILT_IN),
            Err(error) if error.kind() == ErrorKind::AddrInUse && is_open_question => {
                (outside("since that port is taken"), OUTSIDE)
            }
            Err(error) => {
                let remedy = format!(
                    "free the port, give `--mqtt-listen` another, or use the broker there with `--broker tcp://{address}`"
                );
                return Err(format!("the built-in MQTT broker cannot listen on {address}: {error}; {remedy}").into());
            }
        }
    };
    if address == usual && remembered.as_deref() != Some(name) {
        store.write([(Section::Settings, CHOICE.to_owned(), Some(name.to_vec()))])?;
    }
    Ok(choice)
}

/// Finds out whether the address can be had, without yet letting anyone connect.
pub fn bind(address: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Windows takes this option as leave to share a port that is in use.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address).map(|()| socket)
}

pub fn listen(socket: TcpSocket) -> std::io::Result<TcpListener> {
    socket.listen(4096)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decide(config: &Config, store: &Store, usual: SocketAddr) -> String {
        match choose(config, store, usual) {
            Ok(Choice::BuiltIn(_)) => "built-in".to_owned(),
            Ok(Choice::Outside(url)) => url,
            Err(failure) => failure.to_string(),
        }
    }

    #[tokio::test]
    async fn boot_order_cannot_change_the_first_choice() {
        let other_broker = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let (usual, mut config) = (other_broker.local_addr().unwrap(), Config::default());
        let (came_second, came_first) = (Store::in_memory(), Store::in_memory());
        assert_eq!(decide(&config, &came_second, usual), format!("tcp://{usual}"));
        drop(other_broker);
        assert_eq!(decide(&config, &came_second, usual), format!("tcp://{usual}"));
        assert_eq!(decide(&config, &came_first, usual), "built-in");

        let other_broker = std::net::TcpListener::bind(usual).unwrap();
        assert!(decide(&config, &came_first, usual).contains("free the port"));
        drop(other_broker);
        config.mqtt_listen = Some(usual.to_string());
        assert_eq!(decide(&config, &came_second, usual), "built-in");
        assert_eq!(decide(&Config::default(), &came_second, usual), "built-in");
    }
}

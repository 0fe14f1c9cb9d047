//! Which broker a stream or sink with no server uses: the built-in one, or an outside one.
//!
//! Invariant: an outside broker is used only if the configuration names it, or the data folder has
//! chosen it before. Whatever happens to hold the usual port is not handed the plant's messages.

use std::net::SocketAddr;

use brooklet_store::{Section, Store};
use tokio::net::{TcpListener, TcpSocket};

use super::Failure;
use super::config::{Config, socket_address};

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
    let address = asked.unwrap_or(usual);
    let remembered = store.get(Section::Settings, CHOICE)?;
    let outside_because = match remembered.as_deref() {
        _ if asked.is_some() => None,
        Some(OUTSIDE) => Some("as at the first start with this data folder"),
        None if config.ekuiper_config.names_usual_broker => Some("which eKuiper's mqtt_source.yaml names"),
        _ => None,
    };
    if let Some(why) = outside_because {
        tracing::info!("using the MQTT broker at {usual}, {why}; `--mqtt-listen ADDR` starts the built-in one instead");
        return Ok(Choice::Outside(format!("tcp://{usual}")));
    }
    let listener = bind(address).and_then(listen).map_err(|error| {
        let remedy = format!(
            "free the port, give `--mqtt-listen` another, or use the broker there with `--broker tcp://{address}`"
        );
        format!("the built-in MQTT broker cannot listen on {address}: {error}; {remedy}")
    })?;
    if address == usual && remembered.as_deref() != Some(BUILT_IN) {
        store.write([(Section::Settings, CHOICE.to_owned(), Some(BUILT_IN.to_vec()))])?;
    }
    Ok(Choice::BuiltIn(listener))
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

    fn other_broker() -> (std::net::TcpListener, SocketAddr) {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        (listener, address)
    }

    #[tokio::test]
    async fn a_taken_port_is_refused_and_decides_nothing() {
        let (other, usual) = other_broker();
        let store = Store::in_memory();
        let refusal = decide(&Config::default(), &store, usual);
        assert!(refusal.contains("`--mqtt-listen`") && refusal.contains("`--broker tcp://"), "{refusal}");
        drop(other);
        assert_eq!(decide(&Config::default(), &store, usual), "built-in");
    }

    #[tokio::test]
    async fn a_data_folder_keeps_its_choice_until_a_setting_overrides_it() {
        let (_, usual) = other_broker();
        let store = Store::in_memory();
        store.write([(Section::Settings, CHOICE.to_owned(), Some(OUTSIDE.to_vec()))]).unwrap();
        assert_eq!(decide(&Config::default(), &store, usual), format!("tcp://{usual}"));
        let mut config = Config::default();
        config.mqtt_listen = Some(usual.to_string());
        assert_eq!(decide(&config, &store, usual), "built-in");
        assert_eq!(decide(&Config::default(), &store, usual), "built-in");
    }

    #[tokio::test]
    async fn ekuiper_s_own_configuration_names_the_broker_of_a_folder_that_has_not_chosen() {
        let (other, usual) = other_broker();
        let mut config = Config::default();
        config.ekuiper_config.names_usual_broker = true;
        let store = Store::in_memory();
        assert_eq!(decide(&config, &store, usual), format!("tcp://{usual}"));
        drop(other);
        assert_eq!(decide(&config, &store, usual), format!("tcp://{usual}"));
        assert_eq!(decide(&Config::default(), &store, usual), "built-in");
        assert_eq!(decide(&config, &store, usual), "built-in");
    }
}

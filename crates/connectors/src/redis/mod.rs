//! Redis: lookups, the sink that sets keys, and publishing and subscribing.

mod connector;
#[cfg(test)]
pub(crate) mod contract;
pub(crate) mod descriptor;
mod lookup;
mod publish;
mod sink;
mod subscribe;
mod writer;

use std::time::Duration;

use brooklet_connector::Tls;
use brooklet_connector::dial::{self, DialError};
use brooklet_core::settings::{Props, SettingError};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, RedisError};

pub(crate) use self::connector::register;

/// A network that has gone silent gives no error of its own.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

fn login(user: Option<String>, password: Option<String>, database: u64) -> RedisConnectionInfo {
    let login = RedisConnectionInfo::default().set_db(database.try_into().unwrap_or(i64::MAX));
    let login = user.into_iter().fold(login, RedisConnectionInfo::set_username);
    password.into_iter().fold(login, RedisConnectionInfo::set_password)
}

fn client(address: &str, login: RedisConnectionInfo) -> Result<Client, SettingError> {
    let info = format!("redis://{}", address.trim_start_matches("redis://")).into_connection_info();
    let client = info.and_then(|info| Client::open(info.set_redis_settings(login.set_skip_set_lib_name())));
    let client = client.ok().filter(|_| !address.contains('@'));
    client.ok_or_else(|| SettingError::about("addr", "Redis's address must be a host and a port"))
}

/// Without this the password would go out in the clear, to a server that nobody has checked.
fn refuse_tls(props: &mut Props) -> Result<(), SettingError> {
    if Tls::take(props)?.is_required() {
        let remedy = "remove the TLS properties, and reach a server that needs TLS through a tunnel such as stunnel";
        return Err(SettingError::new(format!("Redis is reached without TLS; {remedy}")));
    }
    Ok(())
}

/// eKuiper calls the address `addr` in some connectors and `address` in others.
fn take_client(props: &mut Props, database: u64) -> Result<Client, SettingError> {
    refuse_tls(props)?;
    let short = props.take::<String>("addr")?;
    let long = props.take::<String>("address")?;
    let login = login(props.take("username")?, props.take("password")?, database);
    client(short.or(long).as_deref().unwrap_or("127.0.0.1:6379"), login)
}

/// Why there is no connection.
#[derive(Debug, thiserror::Error)]
enum ConnectError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error(transparent)]
    Redis(#[from] RedisError),
}

/// Whoever waits for a reply has a time limit of their own.
async fn connect(client: &Client) -> Result<MultiplexedConnection, ConnectError> {
    let mut info = client.get_connection_info().clone();
    if let ConnectionAddr::Tcp(host, port) = info.addr() {
        let address = dial::live_address(host, *port).await?;
        info = info.set_addr(ConnectionAddr::Tcp(address.ip().to_string(), address.port()));
    }
    let config = AsyncConnectionConfig::new().set_connection_timeout(Some(dial::STEP_TIMEOUT));
    Ok(Client::open(info)?.get_multiplexed_async_connection_with_config(&config.set_response_timeout(None)).await?)
}

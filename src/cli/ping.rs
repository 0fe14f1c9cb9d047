//! `brooklet ping`: a health check that needs no other program in the image.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

use super::Failure;
use super::config::{Config, Flags, socket_address};

const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_STATUS_LINE: u64 = 1024;

pub fn run(flags: &Flags) -> Result<(), Failure> {
    let address = local_address(&Config::load(flags)?)?;
    match request(address, "GET /ping", "", PATIENCE) {
        Ok((line, _)) if line.split(' ').nth(1) == Some("200") => Ok(()),
        Ok((line, _)) => Err(format!("the server at {address} answers {:?}", line.trim()).into()),
        Err(error) => Err(format!("no server answers at {address}: {error}").into()),
    }
}

/// Where this machine reaches the REST interface.
pub fn local_address(config: &Config) -> Result<SocketAddr, Failure> {
    let mut address = socket_address(&config.http, "http")?;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    Ok(address)
}

/// Returns the status line, and the rest of the answer. In HTTP 1.0 that ends with the connection.
pub fn request(
    address: SocketAddr,
    call: &str,
    headers: &str,
    patience: Duration,
) -> std::io::Result<(String, BufReader<TcpStream>)> {
    let mut stream = TcpStream::connect_timeout(&address, PATIENCE)?;
    stream.set_read_timeout(Some(patience))?;
    stream.write_all(format!("{call} HTTP/1.0\r\nHost: {address}\r\n{headers}\r\n").as_bytes())?;
    let (mut line, mut answer) = (String::new(), BufReader::new(stream));
    answer.by_ref().take(LONGEST_STATUS_LINE).read_line(&mut line)?;
    Ok((line, answer))
}

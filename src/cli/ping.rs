//! `brooklet ping`: a health check that needs no other program in the image.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

use super::Failure;
use super::config::{Config, Flags, socket_address};

const PATIENCE: Duration = Duration::from_secs(3);

pub fn run(flags: &Flags) -> Result<(), Failure> {
    let mut address = socket_address(&Config::load(flags)?.http, "http")?;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    match status_line(address) {
        Ok(line) if line.split(' ').nth(1) == Some("200") => Ok(()),
        Ok(line) => Err(format!("the server at {address} answers {:?}", line.trim()).into()),
        Err(error) => Err(format!("no server answers at {address}: {error}").into()),
    }
}

fn status_line(address: SocketAddr) -> std::io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&address, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("GET /ping HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line).map(|_| line)
}

//! The REST client of every command that talks to a server.
//!
//! Invariant: a reply that stops short is an error, never a shorter reply, and no error quotes the token.

use std::error::Error;
use std::io::{self, Read};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes};
use axum::http::header::{AUTHORIZATION, LOCATION};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Uri};
use brooklet_broker::net::Pem;
use brooklet_core::tasks;
use futures_util::StreamExt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::ClientConfig;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::transport::{self, Unreachable};
use crate::cli::config::{Config, Flags, socket_address};
use crate::cli::{Failure, output};
use crate::rule_files::SiteVariables;
use brooklet_connector::Tls;
use brooklet_connector::tls::causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For the start of a reply, and then for each piece of it. An event stream is never silent this long.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_ERROR_BYTES: u64 = 64 << 10;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// The options of a command that talks to a server.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Server")]
pub struct Remote {
    /// The server [default: BROOKLET_URL, or the `http` of the configuration here, or 127.0.0.1:9081]
    #[arg(long, global = true, value_name = "URL")]
    pub url: Option<String>,
    /// An API token or a JWT [default: BROOKLET_TOKEN]
    #[arg(long, global = true, value_name = "TOKEN")]
    token: Option<String>,
    /// Trust these certificates for https, in place of the system's [default: BROOKLET_CA_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// The client certificate for https [default: BROOKLET_CERT_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    cert_file: Option<PathBuf>,
    /// The key of the client certificate [default: BROOKLET_KEY_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
    #[arg(skip)]
    variables: SiteVariables,
}

impl Remote {
    /// Has a site's variables name its server and the token for it, as they would in the environment.
    pub fn with_variables(&self, variables: SiteVariables) -> Self {
        Self { variables, ..self.clone() }
    }

    fn or_variable<T: Clone + From<String>>(&self, flag: &Option<T>, variable: &str) -> Option<T> {
        flag.clone().or_else(|| self.variables.get(variable).filter(|it| !it.is_empty()).map(T::from))
    }

    pub fn client(&self) -> Result<Client, Failure> {
        match self.or_variable(&self.url, "BROOKLET_URL") {
            Some(url) => self.client_of(&url),
            None => self.local_client(
                &Config::load_with(&Flags::default(), self.variables.clone())
                    .map_err(|it| format!("{it}; or name the server with `--url`"))?,
            ),
        }
    }

    /// For the server on this machine that `config` describes.
    pub fn local_client(&self, config: &Config) -> Result<Client, Failure> {
        let mut address = socket_address(&config.http, "http")?;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        let Some(certificate) = config.http_tls.certificate()? else { return self.client_of(&address.to_string()) };
        // Its certificate names it as other machines know it, so it is recognised by the file instead.
        Ok(Client { tls: self.tls(Some(certificate))?, ..self.client_of(&format!("https://{address}"))? })
    }

    /// For the server at `url`, whatever `--url` says. A bare host and port stand for http.
    pub fn client_of(&self, url: &str) -> Result<Client, Failure> {
        if url.contains('@') {
            return Err("the server's URL cannot hold a user or password; give `--token` instead".into());
        }
        let whole = if url.contains("://") { url.trim().to_owned() } else { format!("http://{}", url.trim()) };
        let has_sound_port = |it: &Authority| it.port_u16().is_some() || it.as_str() == it.host();
        let uri = whole.parse::<Uri>().ok().filter(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri.query().is_none()
                && uri.authority().is_some_and(|it| !it.host().is_empty() && has_sound_port(it))
        });
        let Some((authority, uri)) = uri.and_then(|uri| Some((uri.authority()?.clone(), uri))) else {
            return Err(format!("{url:?} is not a server's URL; write one such as http://127.0.0.1:9081").into());
        };
        let mut headers = HeaderMap::new();
        if let Some(token) = self.or_variable(&self.token, "BROOKLET_TOKEN") {
            let value = HeaderValue::try_from(format!("Bearer {}", token.trim()));
            headers.insert(AUTHORIZATION, value.map_err(|_| "the token has a character that HTTP does not allow")?);
        }
        let is_secure = uri.scheme_str() == Some("https");
        if !is_secure && (self.ca_file.is_some() || self.cert_file.is_some() || self.key_file.is_some()) {
            return Err(format!("certificates are for https, and the server is {whole}; give `--url https://…`").into());
        }
        Ok(Client {
            runtime: Arc::new(tokio::runtime::Builder::new_current_thread().enable_all().build()?),
            tls: if is_secure { self.tls(None)? } else { Tls::default().unused_config()? },
            is_secure,
            url: whole.trim_end_matches('/').to_owned(),
            request_timeout: DEFAULT_TIMEOUT,
            interrupts: Arc::default(),
            authority,
            headers,
        })
    }

    fn tls(&self, pinned: Option<Pem>) -> Result<ClientConfig, Failure> {
        let file = |flag: &'static str, path: &Option<PathBuf>, variable: &str| {
            let path = self.or_variable(path, variable)?.to_string_lossy().into_owned();
            Some(Pem::File { property: flag.into(), path })
        };
        let roots = file("--ca-file", &self.ca_file, "BROOKLET_CA_FILE");
        let certificate = file("--cert-file", &self.cert_file, "BROOKLET_CERT_FILE");
        let key = file("--key-file", &self.key_file, "BROOKLET_KEY_FILE");
        if certificate.is_some() != key.is_some() {
            return Err(
                "a client certificate and its key go together; set both `--cert-file` and `--key-file`, or neither"
                    .into(),
            );
        }
        let tls = Tls::of_files(roots, certificate.zip(key));
        let pinned = pinned.filter(|_| self.ca_file.is_none());
        Ok(pinned.into_iter().fold(tls, Tls::pinned_to).client_config()?)
    }

    /// eKuiper takes its JWT bare, and must never be sent the token of a Brooklet.
    pub fn ekuiper_client(&self, url: &str) -> Result<Client, Failure> {
        let mut client = self.client_of(url)?;
        client.headers.remove(AUTHORIZATION);
        self.token.iter().try_fold(client, |client, token| client.with_header("authorization", token.trim()))
    }
}

/// A call is named by its method and path, as in `GET /rules`. Each has a connection of its own.
#[derive(Clone)]
pub struct Client {
    runtime: Arc<Runtime>,
    /// With the path under which a proxy has the server, if any.
    url: String,
    authority: Authority,
    headers: HeaderMap,
    is_secure: bool,
    tls: ClientConfig,
    request_timeout: Duration,
    interrupts: Arc<Notify>,
}

/// Ctrl-C ended a call of an interruptible client.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

impl Interrupted {
    pub fn caused(failure: &Failure) -> bool {
        failure.downcast_ref::<io::Error>().and_then(io::Error::get_ref).is_some_and(|cause| cause.is::<Self>())
    }
}

/// The server's answer to a request that it turned down.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    pub status: StatusCode,
    pub message: String,
}

/// Makes a name fit to be one part of a path or query.
pub fn escaped(name: &str) -> String {
    utf8_percent_encode(name, RESERVED).to_string()
}

impl Client {
    pub fn with_timeout(self, request_timeout: Duration) -> Self {
        Self { request_timeout, ..self }
    }

    /// From its first call on, Ctrl-C ends the call in progress and not the program.
    pub fn interruptible(self) -> Self {
        let interrupts = self.interrupts.clone();
        self.runtime.spawn(tasks::boxed(async move {
            while tokio::signal::ctrl_c().await.is_ok() {
                interrupts.notify_one();
            }
        }));
        self
    }

    fn wait<T>(&self, work: impl Future<Output = T>) -> io::Result<T> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = self.interrupts.notified() => Err(io::Error::other(Interrupted)),
                outcome = work => Ok(outcome),
            }
        })
    }

    /// The host and port.
    pub fn address(&self) -> &str {
        self.authority.as_str()
    }

    pub fn with_header(mut self, name: &'static str, value: &str) -> Result<Self, Failure> {
        self.headers.insert(name, value.try_into()?);
        Ok(self)
    }

    pub fn get(&self, path: &str) -> Result<Reply, Failure> {
        self.call(&format!("GET {path}"), ())
    }

    /// Fails with [`Refused`] unless the status says success. The server's warnings go to standard error.
    pub fn call(&self, name: &str, body: impl Into<Body>) -> Result<Reply, Failure> {
        let (method, path) = name.split_once(' ').unwrap_or(("GET", name));
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url)).body(body.into())?;
        *request.headers_mut() = self.headers.clone();
        let (head, body) = self.wait(self.send(request))??.into_parts();
        let headers = head.headers.clone();
        let reply = Reply { client: self.clone(), headers, pieces: body.into_data_stream(), piece: Bytes::new() };
        if !head.status.is_success() {
            return Err(self.refusal(head.status, &head.headers, reply).into());
        }
        for warning in head.headers.get_all("brooklet-warning") {
            output::note(format!("warning: {}", String::from_utf8_lossy(warning.as_bytes())));
        }
        Ok(reply)
    }

    async fn send(&self, request: Request<Body>) -> Result<Response<Body>, String> {
        let url = &self.url;
        let sending = transport::send(request, self.tls.clone(), CONNECT_TIMEOUT.min(self.request_timeout / 2));
        let silent = |_| format!("the server at {url} has not answered in {} s", self.request_timeout.as_secs());
        timeout(self.request_timeout, sending).await.map_err(silent)?.map_err(|error| {
            let cause = innermost(&error);
            if error.source().is_some_and(|source| source.is::<Unreachable>()) {
                return format!(
                    "no server answers at {url}: {cause}; start one with `brooklet serve`, or check the address"
                );
            }
            format!("the call to {url} failed: {cause}{}", self.remedy(&error))
        })
    }

    fn remedy(&self, error: &(dyn Error + 'static)) -> &'static str {
        use rustls::CertificateError::{NotValidForName, NotValidForNameContext};
        use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
        let is_not_http =
            || causes(error).filter_map(|it| it.downcast_ref::<hyper::Error>()).any(hyper::Error::is_parse);
        match causes(error).find_map(|cause| cause.downcast_ref::<rustls::Error>()) {
            Some(InvalidMessage(_)) => "; if the server has no TLS, start the URL with http://",
            Some(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
                "; use a name that its certificate lists"
            }
            Some(InvalidCertificate(_)) => "; give `--ca-file` the certificate of its issuer",
            Some(AlertReceived(_)) => "; give `--cert-file` and `--key-file` a certificate it trusts",
            None if !self.is_secure && is_not_http() => "; if the server uses TLS, start the URL with https://",
            _ => "",
        }
    }

    fn refusal(&self, status: StatusCode, headers: &HeaderMap, reply: Reply) -> Refused {
        let mut bytes = Vec::new();
        _ = reply.take(MAX_ERROR_BYTES).read_to_end(&mut bytes);
        let text = String::from_utf8_lossy(&bytes);
        let worded = serde_json::from_str::<Json>(&text).ok().and_then(|it| Some(it["message"].as_str()?.to_owned()));
        let plain = Some(text.trim()).filter(|it| matches!(status.as_u16(), 400 | 401 | 422) && !it.is_empty());
        let mut message = worded.or(plain.map(str::to_owned)).unwrap_or_else(|| match headers.get(LOCATION) {
            Some(place) => format!("the server at {} has moved to {place:?}; give `--url` that", self.url),
            None => format!("the server at {} answers {status}", self.url),
        });
        if status == StatusCode::UNAUTHORIZED {
            message += match self.headers.contains_key(AUTHORIZATION) {
                true => " (check `--token` or BROOKLET_TOKEN)",
                false => " (give `--token`, or set BROOKLET_TOKEN)",
            };
        }
        Refused { status, message }
    }
}

fn innermost(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

/// The body of a successful reply, read as it arrives.
pub struct Reply {
    client: Client,
    headers: HeaderMap,
    pieces: BodyDataStream,
    piece: Bytes,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(mut self) -> Result<String, Failure> {
        let mut text = String::new();
        self.read_to_string(&mut text)?;
        Ok(text)
    }

    pub fn json<T: DeserializeOwned>(self) -> Result<T, Failure> {
        let url = self.client.url.clone();
        serde_json::from_str(&self.text()?).map_err(|error| {
            format!("the reply of {url} is not the JSON that was expected ({error}); check the address").into()
        })
    }

    /// `None` at the end.
    fn next_piece(&mut self) -> io::Result<Option<Bytes>> {
        let broken = |cause| io::Error::other(format!("the reply of {} broke off: {cause}", self.client.url));
        let request_timeout = self.client.request_timeout;
        let next = self.pieces.next();
        match self.client.wait(async { timeout(request_timeout, next).await })? {
            Ok(piece) => piece.transpose().map_err(|error| broken(innermost(&error))),
            Err(_) => Err(broken(format!("nothing came for {} s", self.client.request_timeout.as_secs()))),
        }
    }
}

impl Read for Reply {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() {
            let Some(piece) = self.next_piece()? else { return Ok(0) };
            self.piece = piece;
        }
        let count = into.len().min(self.piece.len());
        into[..count].copy_from_slice(&self.piece.split_to(count));
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_people_type_them() {
        let read = |url| Remote::default().client_of(url).map(|it| it.url).map_err(|it| it.to_string());
        assert_eq!(read("gateway:9081").unwrap(), "http://gateway:9081");
        assert_eq!(read("http://[::1]:80/edge/").unwrap(), "http://[::1]:80/edge");
        for wrong in ["", "tcp://gateway:1883", "http://gateway:99999", "http://gateway/?a=1", "a b"] {
            assert!(read(wrong).unwrap_err().contains("is not a server's URL"), "{wrong}");
        }
        assert!(!read("http://admin:hunter2@gateway").unwrap_err().contains("hunter2"));
    }

    #[test]
    fn a_plain_server_is_told_from_one_with_tls() {
        use std::io::Write;
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            _ = stream.read(&mut [0; 4096]);
            // A TLS alert, which is how such a server answers plain HTTP.
            stream.write_all(&[21, 3, 3, 0, 2, 2, 10]).unwrap();
            _ = stream.read_to_end(&mut Vec::new());
        });
        let client = Remote::default().client_of(&address.to_string()).unwrap();
        let failure = client.call("GET /", "").err().unwrap().to_string();
        assert!(failure.ends_with("start the URL with https://"), "{failure}");

        let wrapped = io::Error::other(io::Error::other(rustls::Error::from(rustls::CertificateError::UnknownIssuer)));
        assert!(client.remedy(&wrapped).contains("`--ca-file`"));
        drop(client);
        server.join().unwrap();
    }
}

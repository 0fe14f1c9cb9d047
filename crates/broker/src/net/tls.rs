//! The server's side of TLS.
//!
//! Invariant: renewed files take effect with the next connection, and only if they can all be used.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use brooklet_core::settings::SettingError;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::certificates::{identity, is_version_1};
use super::{Pem, provider};

/// The first byte that every TLS client sends.
const HANDSHAKE: u8 = 0x16;

/// With the authorities that may have issued them.
pub enum ClientCertificates {
    NotAsked,
    /// One that is shown must be valid.
    Optional(Pem),
    Required(Pem),
}

/// A listener's certificate, and the authorities of its clients. Its clones share them.
#[derive(Clone)]
pub struct ServerTls(Arc<Mutex<Loaded>>);

#[derive(Clone)]
struct Loaded {
    files: Arc<Files>,
    versions: Versions,
    config: Arc<ServerConfig>,
}

struct Files {
    certificate: Pem,
    key: Pem,
    clients: ClientCertificates,
}

type Versions = [Option<(SystemTime, u64)>; 3];

impl ServerTls {
    /// Reads the files, so it blocks.
    pub fn new(certificate: Pem, key: Pem, clients: ClientCertificates) -> Result<Self, SettingError> {
        let files = Arc::new(Files { certificate, key, clients });
        let loaded = Loaded { versions: files.versions(), config: files.load()?, files };
        Ok(Self(Arc::new(Mutex::new(loaded))))
    }

    /// Uses the files of `other` from the next connection on.
    pub fn replace(&self, other: &Self) {
        let loaded = other.0.lock().clone();
        *self.0.lock() = loaded;
    }

    pub fn asks_for_certificates(&self) -> bool {
        self.0.lock().files.authorities().is_some()
    }

    /// The inner error gives back a stream whose peer does not speak TLS, so that it can be told.
    /// The caller bounds the time.
    pub async fn accept(&self, stream: TcpStream) -> io::Result<Result<Box<TlsStream<TcpStream>>, TcpStream>> {
        let mut first = [0];
        if stream.peek(&mut first).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if first != [HANDSHAKE] {
            return Ok(Err(stream));
        }
        // Boxed, so that the tasks of plain connections do not carry room for it.
        let handshake = Box::pin(TlsAcceptor::from(self.current()).accept(stream));
        Ok(Ok(Box::new(handshake.await.map_err(explain)?)))
    }

    fn current(&self) -> Arc<ServerConfig> {
        let mut loaded = self.0.lock();
        let versions = loaded.files.versions();
        if versions != loaded.versions {
            loaded.versions = versions;
            match loaded.files.load() {
                Ok(config) => loaded.config = config,
                Err(error) => tracing::warn!("the TLS files have changed, but the earlier ones stay in use: {error}"),
            }
        }
        loaded.config.clone()
    }
}

impl Files {
    fn authorities(&self) -> Option<&Pem> {
        match &self.clients {
            ClientCertificates::NotAsked => None,
            ClientCertificates::Optional(pem) | ClientCertificates::Required(pem) => Some(pem),
        }
    }

    fn versions(&self) -> Versions {
        [Some(&self.certificate), Some(&self.key), self.authorities()].map(|pem| pem?.version())
    }

    fn load(&self) -> Result<Arc<ServerConfig>, SettingError> {
        let verifier = match self.authorities() {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(pem) => {
                let builder = WebPkiClientVerifier::builder_with_provider(pem.roots()?.into(), provider());
                let is_optional = matches!(self.clients, ClientCertificates::Optional(_));
                let builder = if is_optional { builder.allow_unauthenticated() } else { builder };
                builder.build().map_err(|error| pem.error(format!("cannot be used: {error}")))?
            }
        };
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| SettingError::new(format!("TLS cannot be set up: {error}")))?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(identity(&self.certificate, &self.key)?));
        Ok(Arc::new(config))
    }
}

/// Adds the remedy to a failed handshake whose cause would mean nothing to a user.
fn explain(error: io::Error) -> io::Error {
    if !error.get_ref().and_then(|cause| cause.downcast_ref()).is_some_and(is_version_1) {
        return error;
    }
    let explanation = "the client's certificate is of X.509 version 1, which cannot be verified; issue it again, adding \
                       `-extfile <(echo extendedKeyUsage=clientAuth)` to `openssl x509 -req`";
    io::Error::new(error.kind(), explanation)
}

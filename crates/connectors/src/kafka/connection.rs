//! The connection to one broker, which carries one request at a time.
//!
//! Invariant: a connection whose request failed or was dropped half-way is never used again, so an answer cannot be
//! taken for that of a later request.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::dial;
use brooklet_core::tasks;
use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiVersionsRequest, RequestHeader, ResponseHeader, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use super::brokers::{Address, Brokers};
use super::calls::Call;
use super::error::{BrokerError, KafkaError};
use super::sasl::{Login, Mechanism, Scram};

/// How long a link may make no progress.
const TIMEOUT: Duration = Duration::from_secs(15);
/// The slowest link, in bytes a second, over which a large request is still waited for.
const SLOWEST_LINK: usize = 4 << 10;
/// Brokers close a connection after ten idle minutes, and some hosted ones after four.
const MAX_IDLE: Duration = Duration::from_secs(180);
const READ_BYTES: usize = 64 << 10;

trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

/// One broker, which is connected to when it is needed. Its calls are cancel-safe.
pub struct Broker {
    pub address: Address,
    brokers: Arc<Brokers>,
    connection: Option<Connection>,
}

impl Broker {
    pub fn new(brokers: Arc<Brokers>, address: Address) -> Self {
        Self { address, brokers, connection: None }
    }

    pub async fn call<R: Call>(&mut self, request: &R) -> Result<R::Answer, KafkaError> {
        let mut connection = self.take_connection().await?;
        let answer = connection.call(request).await.map_err(|cause| self.unanswered(cause))?;
        self.connection = Some(connection);
        Ok(answer)
    }

    /// For a request that has no answer.
    pub async fn send<R: Call>(&mut self, request: &R) -> Result<(), KafkaError> {
        let mut connection = self.take_connection().await?;
        connection.send(request).await.map_err(|cause| self.unanswered(cause))?;
        self.connection = Some(connection);
        Ok(())
    }

    pub fn unanswered(&self, cause: BrokerError) -> KafkaError {
        KafkaError::Unanswered { address: self.address.clone(), cause: cause.into() }
    }

    async fn take_connection(&mut self) -> Result<Connection, KafkaError> {
        if let Some(connection) = self.connection.take().filter(Connection::is_fresh) {
            return Ok(connection);
        }
        Connection::open(&self.brokers, &self.address).await.map_err(|cause| KafkaError::Unreachable {
            address: self.address.clone(),
            is_advertised: !self.brokers.seeds.contains(&self.address),
            cause: cause.into(),
        })
    }
}

/// A socket on which the login is done.
struct Connection {
    socket: Box<dyn Socket>,
    versions: Vec<ApiVersion>,
    correlation_id: i32,
    last_use: Instant,
    /// Shortly before the broker would end the login's session.
    renewal: Option<Instant>,
}

/// A request that has been written.
struct Sent {
    version: i16,
    bytes: usize,
}

impl Connection {
    async fn open(brokers: &Brokers, address: &Address) -> Result<Self, BrokerError> {
        let stream = dial::connect(&address.host, address.port).await?;
        let socket: Box<dyn Socket> = match &brokers.tls {
            Some(tls) => Box::new(dial::secure(stream, &address.host, tls).await?),
            None => Box::new(stream),
        };
        let versions = vec![ApiVersion::default().with_api_key(ApiVersionsRequest::KEY as i16)];
        let mut connection = Self { socket, versions, correlation_id: 0, last_use: Instant::now(), renewal: None };
        connection.versions = connection.call(&ApiVersionsRequest::default()).await?.api_keys;
        if let Some(login) = &brokers.login {
            connection.log_in(login).await?;
        }
        Ok(connection)
    }

    fn is_fresh(&self) -> bool {
        self.last_use.elapsed() < MAX_IDLE && self.renewal.is_none_or(|renewal| Instant::now() < renewal)
    }

    async fn log_in(&mut self, login: &Login) -> Result<(), BrokerError> {
        let wanted = login.mechanism.name();
        let offer = self.call(&SaslHandshakeRequest::default().with_mechanism(wanted.into())).await?;
        if offer.error_code != 0 {
            let offered = Vec::from_iter(offer.mechanisms.iter().take(16).map(StrBytes::as_str)).join(", ");
            return Err(BrokerError::Mechanism { wanted, offered });
        }
        if login.mechanism == Mechanism::Plain {
            return self.authenticate(login.plain()).await.map(drop);
        }
        let scram = Scram::new(login.clone(), uuid::Uuid::new_v4().simple().to_string());
        let challenge = self.authenticate(scram.first_message()).await?;
        let proof = tasks::spawn_blocking(move || scram.prove(&challenge)).await.map_err(io::Error::from)??;
        let answer = self.authenticate(proof.message).await?;
        match answer.split(|&byte| byte == b',').next() == Some(proof.expected_answer.as_bytes()) {
            true => Ok(()),
            false => Err(BrokerError::Scram),
        }
    }

    async fn authenticate(&mut self, message: String) -> Result<Bytes, BrokerError> {
        let answer = self.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into())).await?;
        if answer.error_code != 0 {
            return Err(BrokerError::LoginRefused);
        }
        if let Ok(lifetime @ 1..) = u64::try_from(answer.session_lifetime_ms) {
            self.renewal = Instant::now().checked_add(Duration::from_millis(lifetime / 10 * 8));
        }
        Ok(answer.auth_bytes)
    }

    async fn call<R: Call>(&mut self, request: &R) -> Result<R::Answer, BrokerError> {
        let sent = self.send(request).await?;
        let first_byte_timeout = TIMEOUT + request.wait() + time_to_send(sent.bytes);
        let mut frame = self.receive(first_byte_timeout, request.max_answer_bytes()).await?;
        let header_version = R::KEY.response_header_version(sent.version);
        let header = ResponseHeader::decode(&mut frame, header_version).map_err(BrokerError::malformed)?;
        if header.correlation_id != self.correlation_id {
            return Err(BrokerError::malformed("it belongs to another request"));
        }
        R::read(frame, sent.version)
    }

    async fn send<R: Call>(&mut self, request: &R) -> Result<Sent, BrokerError> {
        let version = self.version_of::<R>().ok_or(BrokerError::Unsupported(R::NAME))?;
        self.correlation_id = self.correlation_id.wrapping_add(1);
        self.last_use = Instant::now();
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY as i16)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some("brooklet".into()));
        let mut frame = vec![0u8; size_of::<u32>()];
        let header_version = R::KEY.request_header_version(version);
        let written = header.encode(&mut frame, header_version).and_then(|()| request.encode(&mut frame, version));
        written.map_err(|error| BrokerError::Unwritable(error.to_string()))?;
        let length = (frame.len() - size_of::<u32>()) as u32;
        frame[..size_of::<u32>()].copy_from_slice(&length.to_be_bytes());

        let limit = TIMEOUT + time_to_send(frame.len());
        within(limit, self.socket.write_all(&frame)).await?;
        within(limit, self.socket.flush()).await?;
        Ok(Sent { version, bytes: frame.len() })
    }

    /// The newest that both sides have.
    fn version_of<R: Call>(&self) -> Option<i16> {
        let theirs = self.versions.iter().find(|api| api.api_key == R::KEY as i16)?;
        let version = theirs.max_version.min(*R::VERSIONS.end());
        (version >= theirs.min_version && R::VERSIONS.contains(&version)).then_some(version)
    }

    /// Memory is taken as the bytes come, and not as the length promises.
    async fn receive(&mut self, first_byte_timeout: Duration, limit: usize) -> Result<Bytes, BrokerError> {
        let length = within(first_byte_timeout, self.socket.read_u32()).await?;
        if length as usize > limit {
            return Err(BrokerError::Oversize { length, limit });
        }
        let mut frame = Vec::<u8>::new();
        let mut rest = (&mut self.socket).take(length.into());
        while frame.len() < length as usize {
            frame.reserve(READ_BYTES.min(length as usize - frame.len()));
            if within(TIMEOUT, rest.read_buf(&mut frame)).await? == 0 {
                return Err(BrokerError::HungUp);
            }
        }
        Ok(frame.into())
    }
}

fn time_to_send(bytes: usize) -> Duration {
    Duration::from_secs((bytes / SLOWEST_LINK) as u64)
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> Result<T, BrokerError> {
    match timeout(limit, work).await.map_err(|_| BrokerError::Silent)? {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(BrokerError::HungUp),
        outcome => Ok(outcome?),
    }
}

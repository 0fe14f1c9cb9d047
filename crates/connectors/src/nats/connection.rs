//! One connection to a server or cluster.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_nats::{Client, ConnectOptions, Event, ServerAddr, Subscriber, jetstream};
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::tasks;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::admin::Admin;
use super::error::NatsError;
use super::take_name;
use brooklet_connector::Tls;

pub const TIMEOUT: Duration = Duration::from_secs(4);
/// How many messages may wait in one subscription.
pub const WAITING_MESSAGES: usize = 16_384;
/// The slowest link, in bytes a second, over which a large message is still waited for.
const SLOWEST_LINK: usize = 4 << 10;
const MAX_COMPLAINTS: usize = 1024;
const PING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Server {
    addresses: Vec<ServerAddr>,
    login: Login,
    tls: Option<Tls>,
    domain: Option<String>,
}

#[derive(Clone)]
enum Login {
    Nobody,
    User(String, String),
    Token(String),
    Credentials(PathBuf),
}

impl Server {
    pub fn take(props: &mut Props) -> Result<Self, SettingError> {
        let list = props.take_or("server", "nats://127.0.0.1:4222".to_owned())?;
        let address = |text: &str| {
            let address: ServerAddr = text.trim().parse().ok()?;
            (matches!(address.scheme(), "nats" | "tls") && !text.contains('@')).then_some(address)
        };
        let addresses: Vec<_> = list.split(',').map(address).collect::<Option<_>>().ok_or_else(|| {
            let remedy = "list addresses such as nats://host:4222 or tls://host:4222, with commas between";
            SettingError::about(
                "server",
                format!("`server` cannot be read; {remedy}, and give a login its own properties"),
            )
        })?;
        let user = props.take("username")?;
        let password = props.take("password")?;
        let login = match (user, password, props.take("token")?, props.take::<String>("credentialsPath")?) {
            (None, None, None, None) => Login::Nobody,
            (Some(user), password, None, None) => Login::User(user, password.unwrap_or_default()),
            (None, None, Some(token), None) => Login::Token(token),
            (None, None, None, Some(path)) => Login::Credentials(path.into()),
            _ => {
                return Err(SettingError::about(
                    "username",
                    "log in by one of `username`, `token` and `credentialsPath`",
                ));
            }
        };
        let tls = Some(Tls::take(props)?).filter(|tls| tls.is_set() || addresses.iter().any(ServerAddr::tls_required));
        Ok(Self { addresses, login, tls, domain: take_name(props, "domain")? })
    }

    /// Tries each address once.
    pub async fn connect(&self) -> Result<Connection, NatsError> {
        let options = match self.login.clone() {
            Login::Nobody => ConnectOptions::new(),
            Login::User(user, password) => ConnectOptions::with_user_and_password(user, password),
            Login::Token(token) => ConnectOptions::with_token(token),
            Login::Credentials(path) => {
                ConnectOptions::with_credentials_file(path).await.map_err(NatsError::Credentials)?
            }
        };
        let options = match self.tls.clone() {
            None => options,
            Some(tls) => {
                let config = tasks::spawn_blocking(move || tls.client_config()).await;
                options.tls_client_config(config.map_err(SettingError::new)??).require_tls(true)
            }
        };
        let news = Arc::new(News::default());
        let listener = news.clone();
        let options = options
            .name("brooklet")
            .ignore_discovered_servers()
            .max_reconnects(self.addresses.len())
            .connection_timeout(TIMEOUT)
            .request_timeout(None)
            .ping_interval(PING_INTERVAL)
            .subscription_capacity(WAITING_MESSAGES)
            .event_callback(move |event| {
                listener.hear(event);
                async {}
            });
        let connected = options.connect(&self.addresses[..]).await;
        let client = connected.map_err(NatsError::Connect)?;
        let api = self.domain.as_ref().map_or_else(|| "$JS.API".to_owned(), |domain| format!("$JS.{domain}.API"));
        let jetstream = jetstream::with_prefix(client.clone(), &api);
        Ok(Connection { client, jetstream, api, has_domain: self.domain.is_some(), news })
    }
}

#[derive(Default)]
struct News {
    lost: CancellationToken,
    /// The server's latest complaint, which is mostly of a permission.
    complaint: watch::Sender<Option<String>>,
    /// Those that nobody has taken yet.
    complaints: Mutex<Vec<String>>,
    overflows: AtomicUsize,
}

impl News {
    fn hear(&self, event: Event) {
        match event {
            Event::Disconnected | Event::Closed => self.lost.cancel(),
            Event::SlowConsumer(_) => _ = self.overflows.fetch_add(1, Ordering::Relaxed),
            Event::ServerError(error) => {
                let mut complaints = self.complaints.lock();
                if complaints.len() < MAX_COMPLAINTS && complaints.last() != Some(&error.to_string()) {
                    complaints.push(error.to_string());
                }
                self.complaint.send_replace(Some(error.to_string()));
            }
            _ => {}
        }
    }
}

#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    pub jetstream: jetstream::Context,
    /// What the subjects of JetStream's interface start with.
    pub api: String,
    pub has_domain: bool,
    news: Arc<News>,
}

impl Connection {
    /// Fails once the connection is lost.
    pub async fn while_up<T>(&self, work: impl Future<Output = T>) -> Result<T, NatsError> {
        let outcome = self.news.lost.run_until_cancelled(work).await;
        // The client connects again by itself, and may have an answer before it reports the loss.
        let is_first_connection = self.client.statistics().connects.load(Ordering::Relaxed) <= 1;
        outcome.filter(|_| is_first_connection).ok_or_else(|| self.lost())
    }

    /// Also fails after [`TIMEOUT`].
    pub async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, NatsError> {
        self.after_sending(0, work).await
    }

    /// As [`Connection::in_time`], for an answer that can come only once so many `bytes` have reached the server.
    pub async fn after_sending<T>(&self, bytes: usize, work: impl Future<Output = T>) -> Result<T, NatsError> {
        let limit = TIMEOUT + Duration::from_secs((bytes / SLOWEST_LINK) as u64);
        let outcome = self.while_up(tokio::time::timeout(limit, work)).await?;
        outcome.map_err(|_| NatsError::Unanswered { limit, complaint: self.news.complaint.borrow().clone() })
    }

    pub fn lost(&self) -> NatsError {
        NatsError::Lost { complaint: self.news.complaint.borrow().clone() }
    }

    pub async fn complaint(&self) -> String {
        let mut heard = self.news.complaint.subscribe();
        heard.wait_for(Option::is_some).await.ok().and_then(|it| it.clone()).unwrap_or_default()
    }

    /// The complaints that have been heard since the last call.
    pub fn take_complaints(&self) -> Vec<String> {
        std::mem::take(&mut self.news.complaints.lock())
    }

    /// At least how many messages have found their subscription full since the last call.
    pub fn take_overflows(&self) -> usize {
        self.news.overflows.swap(0, Ordering::Relaxed)
    }

    /// Returns once the server has read the `bytes` sent before. The client has no call for a ping, so
    /// this is a message to itself. A request to nobody would go unanswered while anyone listens to `>`.
    pub async fn round_trip(&self, replies: &mut Subscriber, inbox: &str, bytes: usize) -> Result<(), NatsError> {
        let echo = async {
            self.client.publish(format!("{inbox}.echo"), Default::default()).await.ok()?;
            replies.next().await
        };
        self.after_sending(bytes, echo).await?.map(drop).ok_or_else(|| self.lost())
    }

    /// A subscription to `inbox.N` for every N, and that inbox.
    pub async fn replies(&self) -> Result<(Subscriber, String), NatsError> {
        let inbox = self.client.new_inbox();
        let subscribed = self.in_time(self.client.subscribe(format!("{inbox}.*"))).await?;
        Ok((subscribed?, inbox))
    }

    pub fn admin(&self) -> Admin<'_> {
        Admin(self)
    }
}

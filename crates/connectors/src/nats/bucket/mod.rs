//! A key-value bucket as the home of a table that several nodes share.
//!
//! Invariant: every write goes to the bucket, and a node's copy changes only as the bucket does. So all
//! copies pass through the same states, and the last write to a key wins everywhere.

mod entry;
mod follow;
mod sink;

use std::sync::Arc;

use async_nats::jetstream::stream::{self, DiscardPolicy, Info as StreamInfo, StorageType};
use async_nats::{HeaderMap, HeaderValue};
use brooklet_core::data::{Row, RowKind};
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_table::TableForm;

use self::entry::Entry;
pub use self::sink::table_sink;
use super::check_name;
use super::connection::{Connection, Server};
use super::error::NatsError;
use super::publishing::{Outgoing, Publisher};
use brooklet_connector::{BoxFuture, Bucket, BucketError, DeliveryProgress, LocalCopy};

const OPERATION: &str = "KV-Operation";

#[derive(Clone)]
struct KeyValue {
    server: Server,
    name: String,
    replicas: u64,
    form: TableForm,
    limits: Limits,
}

pub fn bucket(
    name: &str,
    form: TableForm,
    props: &mut Props,
    limits: &Limits,
) -> Result<Arc<dyn Bucket>, SettingError> {
    Ok(Arc::new(KeyValue::take(name, form, props, limits)?))
}

impl KeyValue {
    fn take(name: &str, form: TableForm, props: &mut Props, limits: &Limits) -> Result<Self, SettingError> {
        let name = check_name("a bucket's name", name.to_owned())?;
        let replicas = props.take_or("replicas", 1)?;
        if !(1..=5).contains(&replicas) {
            return Err(SettingError::about("replicas", format!("`replicas` must be from 1 to 5, not {replicas}")));
        }
        Ok(Self { server: Server::take(props)?, name, replicas, form, limits: *limits })
    }

    fn stream(&self) -> String {
        format!("KV_{}", self.name)
    }

    fn prefix(&self) -> String {
        format!("$KV.{}.", self.name)
    }

    /// Makes the bucket if it is not there.
    async fn connect(&self) -> Result<(Connection, StreamInfo), NatsError> {
        let connection = self.server.connect().await?;
        let found = match connection.admin().stream(&self.stream()).await {
            Err(error) if error.is_not_found() => connection.admin().create_stream(self.stream_config()).await,
            found => found,
        };
        let info = found.map_err(|error| error.about(format!("the bucket `{}`", self.name)))?;
        Ok((connection, info))
    }

    /// The stream of a bucket that keeps only each key's latest value.
    fn stream_config(&self) -> stream::Config {
        stream::Config {
            name: self.stream(),
            subjects: vec![self.prefix() + ">"],
            num_replicas: self.replicas as usize,
            storage: StorageType::File,
            max_messages_per_subject: 1,
            discard: DiscardPolicy::New,
            allow_rollup: true,
            deny_delete: true,
            allow_direct: true,
            ..stream::Config::default()
        }
    }

    async fn publisher(&self) -> Result<Publisher, NatsError> {
        Publisher::new(self.connect().await?.0).await
    }

    /// What the subjects of writes start with.
    fn door(&self, connection: &Connection) -> String {
        if connection.has_domain { format!("{}.{}", connection.api, self.prefix()) } else { self.prefix() }
    }
}

fn message(door: &str, Entry { key, value }: Entry) -> Outgoing {
    let mut headers = HeaderMap::new();
    if let (None, Ok(delete)) = (&value, "DEL".parse::<HeaderValue>()) {
        headers.insert(async_nats::HeaderName::from_static(OPERATION), delete);
    }
    Outgoing { subject: format!("{door}{key}"), headers, payload: value.unwrap_or_default().into() }
}

impl Bucket for KeyValue {
    fn follow(&self, copy: Arc<LocalCopy>) -> BoxFuture<'static, ()> {
        Box::pin(follow::follow(self.clone(), copy))
    }

    fn write(&self, rows: Vec<(Row, RowKind)>) -> BoxFuture<'_, Result<u64, BucketError>> {
        Box::pin(async move {
            let mut settler = self.form.settler();
            let entries = rows.iter().map(|(row, kind)| Entry::of(&mut settler, row.view(), *kind));
            let entries: Vec<_> =
                entries.collect::<Result<_, _>>().map_err(|it| BucketError::NothingWritten(it.into()))?;
            let mut publisher = self.publisher().await.map_err(|it| BucketError::NothingWritten(it.into()))?;
            let door = self.door(&publisher.connection);
            let mut progress = DeliveryProgress::default();
            let messages = entries.into_iter().map(|entry| Ok(message(&door, entry)));
            let outcome = publisher.store(&self.stream(), messages, &mut progress).await;
            outcome.map_err(|it| BucketError::PartlyWritten(it.into()))?;
            match progress.rejected.into_iter().next() {
                Some(rejection) => Err(BucketError::PartlyWritten(rejection.into())),
                None => Ok(publisher.sequence),
            }
        })
    }
}

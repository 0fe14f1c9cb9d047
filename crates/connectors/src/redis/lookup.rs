//! Redis, as the source of a dictionary or lookup table. A batch's keys go in one round trip.

use std::sync::Arc;

use brooklet_codec::json::parse_value;
use brooklet_core::data::{Key, Row, RowError, ShapeCache, Text, Value};
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_table::dictionary::{Outage, Reading, RemoteSource, Replies, Reply, Rows, TakeRow};
use parking_lot::Mutex;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Client, Value as Resp};
use tokio::sync::Semaphore;

use super::{client, connect, login, take_client};
use brooklet_connector::lookup::{Built, Wanted, take_address};

const CONNECTIONS: usize = 4;
/// Between the parts of a composite key, as is the custom.
const SEPARATOR: &str = ":";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Storage {
    /// A string that holds a JSON object.
    Json,
    /// A string that is the value of the only column outside the key.
    Simple,
    Hash,
    /// Of JSON objects, each a row.
    List,
}

struct RedisSource {
    client: Client,
    idle: Mutex<Vec<MultiplexedConnection>>,
    permits: Semaphore,
    storage: Storage,
    prefix: String,
    /// The columns that make up the Redis key. A lookup table has none, and takes any one column.
    primary_key: Vec<Text>,
    /// The only column outside the key, if there is just one.
    attribute: Option<Text>,
    limits: Limits,
}

fn build(client: Client, storage: Storage, prefix: String, wanted: Wanted<'_>) -> Built {
    let others: Vec<_> = wanted.schema.names().filter(|name| !wanted.primary_key.iter().any(|it| it == name)).collect();
    let attribute = (others.len() == 1 && !wanted.primary_key.is_empty()).then(|| others[0].into());
    if storage == Storage::Simple && attribute.is_none() {
        return Err(SettingError::about(
            "STORAGE_TYPE",
            "`STORAGE_TYPE 'simple'` needs exactly one column outside the key",
        ));
    }
    let primary_key = wanted.primary_key.to_vec();
    let limits = *wanted.limits;
    let idle = Mutex::default();
    let permits = Semaphore::new(CONNECTIONS);
    Ok(Arc::new(RedisSource { client, idle, permits, storage, prefix, primary_key, attribute, limits }))
}

/// A dictionary's `REDIS(…)`.
pub fn dictionary(props: &mut Props, wanted: Wanted<'_>) -> Built {
    let (host, port) = take_address(props, 6379)?;
    let database = props.take("DB_INDEX")?.or(props.take("DB")?).unwrap_or(0);
    super::refuse_tls(props)?;
    let login = login(props.take("USER")?, props.take("PASSWORD")?, database);
    let choices = [("json", Storage::Json), ("simple", Storage::Simple), ("hash", Storage::Hash)];
    let storage = props.take_choice("STORAGE_TYPE", &choices)?.unwrap_or(Storage::Json);
    build(client(&format!("{host}:{port}"), login)?, storage, props.take("PREFIX")?.unwrap_or_default(), wanted)
}

/// eKuiper's `TYPE="redis"`.
pub fn table(datasource: &str, props: &mut Props, wanted: Wanted<'_>) -> Built {
    let no_number = |_| {
        SettingError::about(
            "DATASOURCE",
            format!("DATASOURCE must be the number of a Redis database, not {datasource:?}"),
        )
    };
    let client = take_client(props, datasource.parse().map_err(no_number)?)?;
    let storage = props.take_choice("dataType", &[("string", Storage::Json), ("list", Storage::List)])?;
    build(client, storage.unwrap_or(Storage::Json), String::new(), wanted)
}

fn text_or_bytes(bytes: Vec<u8>) -> Value {
    String::from_utf8(bytes).map_or_else(|error| error.into_bytes().into(), Value::from)
}

fn items(reply: Resp) -> Vec<Resp> {
    reply.into_sequence().unwrap_or_default()
}

fn bytes_of(reply: Resp) -> Option<Vec<u8>> {
    match reply {
        Resp::BulkString(bytes) => Some(bytes),
        _ => None,
    }
}

impl RedisSource {
    /// One reply for each command. An error that concerns just one key is left in its place.
    async fn send(&self, commands: &redis::Pipeline) -> Result<Vec<Resp>, Outage> {
        let _permit = self.permits.acquire().await;
        // Not shared while in use, so that one that hangs is dropped with its caller.
        let mut known = self.idle.lock().pop();
        loop {
            let was_known = known.is_some();
            let mut connection = match known.take() {
                Some(connection) => connection,
                None => connect(&self.client).await.map_err(Outage::new)?,
            };
            let replies = match connection.req_packed_commands(commands, 0, commands.len()).await {
                Ok(replies) => replies,
                Err(_) if was_known => {
                    self.idle.lock().clear();
                    continue;
                }
                Err(error) => return Err(Outage::new(error)),
            };
            for reply in &replies {
                if let Resp::ServerError(error) = reply
                    && error.code() != "WRONGTYPE"
                {
                    return Err(Outage::new(error));
                }
            }
            self.idle.lock().push(connection);
            return Ok(replies);
        }
    }

    /// `None` for a key that could be mistaken for another.
    fn name_of(&self, columns: &[Text], key: &Key) -> Option<String> {
        let in_order = self.primary_key.iter().filter_map(|name| columns.iter().position(|column| column == name));
        let parts: Vec<_> = match key.as_slice() {
            [only] => vec![only.to_string()],
            _ => in_order.map(|position| key[position].to_string()).collect(),
        };
        let is_clear = !parts.iter().rev().skip(1).any(|part| part.contains(SEPARATOR));
        is_clear.then(|| format!("{}{}", self.prefix, parts.join(SEPARATOR)))
    }

    async fn read(&self, names: &[&str]) -> Result<Vec<Reply>, Outage> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let mut commands = redis::pipe();
        match self.storage {
            Storage::Json | Storage::Simple => _ = commands.cmd("MGET").arg(names),
            Storage::Hash => names.iter().for_each(|name| _ = commands.cmd("HGETALL").arg(name)),
            Storage::List => names.iter().for_each(|name| _ = commands.cmd("LRANGE").arg(name).arg(0).arg(-1)),
        }
        let mut replies = self.send(&commands).await?;
        if matches!(self.storage, Storage::Json | Storage::Simple) {
            replies = replies.pop().map(items).unwrap_or_default();
        }
        if replies.len() != names.len() {
            return Err(Outage::new("the server does not answer as Redis does"));
        }
        let mut shapes = ShapeCache::default();
        let rows = |(name, reply): (&&str, Resp)| {
            let rows = self.rows_of(name, reply, &mut shapes);
            rows.map_err(|error| RowError::new(format_args!("the Redis key {name:?}: {error}")))
        };
        Ok(names.iter().zip(replies).map(rows).collect())
    }

    fn rows_of(&self, name: &str, reply: Resp, shapes: &mut ShapeCache) -> Reply {
        let key = name.get(self.prefix.len()..).unwrap_or_default().splitn(self.primary_key.len(), SEPARATOR);
        let key = self.primary_key.iter().cloned().zip(key.map(Value::from));
        let mut row = |mut members: Vec<(Text, Value)>| {
            members.retain(|(name, _)| !self.primary_key.contains(name));
            let (names, values): (Vec<_>, Vec<_>) = key.clone().chain(members).unzip();
            Row::new(shapes.get(names.iter().map(Text::as_str)).clone(), values)
        };
        match reply {
            Resp::Nil => Ok(Rows::new()),
            Resp::ServerError(error) => Err(RowError::new(error)),
            Resp::BulkString(bytes) => Ok([row(self.members(bytes)?)].into()),
            list if self.storage == Storage::List => {
                items(list).into_iter().filter_map(bytes_of).map(|bytes| self.members(bytes).map(&mut row)).collect()
            }
            hash => {
                let mut parts = items(hash).into_iter().filter_map(bytes_of);
                let field = || Some((Text::from_utf8(parts.next()?), text_or_bytes(parts.next()?)));
                let fields = std::iter::from_fn(field).filter_map(|(name, value)| Some((name.ok()?, value)));
                Ok(Some(fields.collect::<Vec<_>>()).filter(|fields| !fields.is_empty()).map(row).into_iter().collect())
            }
        }
    }

    fn members(&self, bytes: Vec<u8>) -> Result<Vec<(Text, Value)>, RowError> {
        let is_bare = self.storage == Storage::Simple || !bytes.trim_ascii_start().starts_with(b"{");
        if let Some(attribute) = self.attribute.as_ref().filter(|_| is_bare) {
            return Ok(vec![(attribute.clone(), text_or_bytes(bytes))]);
        }
        match parse_value(str::from_utf8(&bytes).map_err(RowError::new)?, &self.limits)? {
            Value::Object(row) => Ok(row.view().iter().map(|(name, value)| (name.into(), value.clone())).collect()),
            other => Err(RowError::new(format_args!("it holds {}, and not a JSON object", other.kind()))),
        }
    }
}

impl RemoteSource for RedisSource {
    fn check_key(&self, columns: &[Text]) -> Result<(), SettingError> {
        Err(SettingError::new(match self.primary_key.as_slice() {
            [] if columns.len() == 1 => return Ok(()),
            [] => "Redis finds rows by one key; join on one column, and move the other tests to WHERE".to_owned(),
            key if key.len() == columns.len() && key.iter().all(|column| columns.contains(column)) => return Ok(()),
            key => format!("Redis finds rows only by `{}`; join on that, or use LAYOUT(HASHED())", key.join("`, `")),
        }))
    }

    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        Box::pin(async move {
            let pattern: String = self.prefix.chars().flat_map(|c| ['\\', c]).chain(['*']).collect();
            let mut cursor = b"0".to_vec();
            let mut seen = foldhash::HashSet::default();
            let kind = match self.storage {
                Storage::Json | Storage::Simple => "string",
                Storage::Hash => "hash",
                Storage::List => "list",
            };
            loop {
                let mut scan = redis::pipe();
                scan.cmd("SCAN").arg(&cursor).arg(&["MATCH", &pattern, "COUNT", "1000", "TYPE", kind]);
                let mut page = self.send(&scan).await?.pop().map(items).unwrap_or_default();
                let names = page.pop().map(items).unwrap_or_default().into_iter().filter_map(bytes_of);
                // A scan may give a key twice.
                let names: Vec<_> = names.flat_map(String::from_utf8).filter(|it| seen.insert(it.clone())).collect();
                for reply in self.read(&names.iter().map(String::as_str).collect::<Vec<_>>()).await? {
                    reply.map_err(Outage::new)?.into_iter().try_for_each(&mut *take)?;
                }
                cursor = page.pop().and_then(bytes_of).ok_or_else(|| Outage::new("its reply to SCAN has no cursor"))?;
                if cursor == b"0" {
                    return Ok(());
                }
            }
        })
    }

    fn fetch<'a>(&'a self, columns: &'a [Text], keys: &'a [Key]) -> Option<Replies<'a>> {
        Some(Box::pin(async move {
            let names: Vec<_> = keys.iter().map(|key| self.name_of(columns, key)).collect();
            let asked: Vec<_> = names.iter().flatten().map(String::as_str).collect();
            let mut replies = self.read(&asked).await?.into_iter();
            Ok(names.iter().map(|name| name.as_ref().and_then(|_| replies.next()).unwrap_or(Ok(Rows::new()))).collect())
        }))
    }
}

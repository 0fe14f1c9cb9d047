//! The store that `get_keyed_state` reads: the one that eKuiper's `store.extStateType` names.
//!
//! Other programs write it. In Redis a value is the string under its key in database 0. In SQLite it is the
//! column `val` of the table `keyed_state`, in a file in the data folder. Both are read as a dictionary without a
//! cache, so a rule waits out an outage instead of taking it for a missing key.

use std::path::PathBuf;
use std::sync::Arc;

use brooklet_core::data::{DataType, Field, Key, Schema, Text, Value};
use brooklet_core::settings::{Props, SettingError};
use brooklet_plan::KeyedState;
use brooklet_table::Lookup;
use brooklet_table::dictionary::{
    Dictionary, DictionaryConfig, Layout, Policy, Reading, RemoteSource, Replies, Rows, TakeRow,
};
use serde_json::{Value as Json, json};

use super::Planner;

const NAME: &str = "get_keyed_state";
const DEFAULT_FILE: &str = "extState.db";
const TABLE: &str = "keyed_state";
const COLUMNS: [&str; 2] = [KeyedState::KEY, KeyedState::VALUE];
/// The column of `sqlite_master` that names a table.
const TABLE_NAME: &str = "name";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyedStateStore {
    Redis {
        host: String,
        port: u16,
        password: Option<String>,
    },
    /// Without a name, the file is `extState.db`.
    Sqlite {
        file: Option<String>,
    },
    /// A kind of store that Brooklet cannot read, by its name.
    Unsupported(String),
}

impl Planner {
    pub(crate) fn keyed_state(&self) -> KeyedState {
        match self.keyed_state.get_or_init(|| self.open_keyed_state()) {
            // A rule's tests must not depend on the outside, or reach it.
            KeyedState::Store(_) if self.is_sandboxed() => KeyedState::NoStore,
            state => state.clone(),
        }
    }

    fn open_keyed_state(&self) -> KeyedState {
        let named = self.presets.keyed_state.as_ref();
        let opened = match named.unwrap_or(&KeyedStateStore::Sqlite { file: None }) {
            KeyedStateStore::Redis { host, port, password } => {
                let props = json!({"HOST": host, "PORT": port, "PASSWORD": password, "STORAGE_TYPE": "simple"});
                self.keyed_state_source("REDIS", &props, &COLUMNS)
            }
            KeyedStateStore::Sqlite { file } => {
                let file = file.as_deref().unwrap_or(DEFAULT_FILE);
                let path = self.settings.data.join(file);
                // A store that is named is watched for, since its writer may create it later.
                let is_readable = self.connectors.find_dictionary("SQLITE").is_ok_and(|it| it.is_built_in());
                let may_appear = named.is_some() && is_readable;
                if !may_appear && !path.exists() {
                    return KeyedState::NoStore;
                }
                self.sqlite_store(file, path)
            }
            KeyedStateStore::Unsupported(kind) => {
                Err(SettingError::new(format!("eKuiper's `store.extStateType` is {kind}; set it to redis or sqlite")))
            }
        };
        match opened.and_then(|source| self.keyed_state_lookup(source)) {
            Ok(lookup) => KeyedState::Store(lookup),
            Err(reason) => KeyedState::Unreadable(reason.to_string()),
        }
    }

    fn sqlite_store(&self, file: &str, path: PathBuf) -> Result<Arc<dyn RemoteSource>, SettingError> {
        let source = |table: &str, columns: &[&str]| {
            self.keyed_state_source("SQLITE", &json!({"DB": file, "TABLE": table}), columns)
        };
        let table = source(TABLE, &COLUMNS)?;
        let table_names = source("sqlite_master", &[TABLE_NAME])?;
        Ok(Arc::new(SqliteStore { path, table, table_names }))
    }

    /// The first of `columns` is the key.
    fn keyed_state_source(
        &self,
        kind: &str,
        props: &Json,
        columns: &[&str],
    ) -> Result<Arc<dyn RemoteSource>, SettingError> {
        let field = |&name: &&str| Field { name: name.into(), data_type: DataType::String, default: None };
        let schema = Schema { fields: columns.iter().map(field).collect() };
        let mut props = props.as_object().map(Props::new).unwrap_or_default();
        let zone = self.zone();
        let key = [columns[0].into()];
        self.connectors.dictionary(kind, &mut props, self.connector_context(&zone).wanted(NAME, &schema, &key))
    }

    fn keyed_state_lookup(&self, source: Arc<dyn RemoteSource>) -> Result<Arc<dyn Lookup>, SettingError> {
        let config = DictionaryConfig {
            name: NAME.into(),
            // Values keep the types that the store gives them, until the call converts them.
            schema: Schema::default(),
            primary_key: Vec::new(),
            source,
            layout: Layout::Direct,
            lifetime: None,
            policy: Policy::default(),
            clock: self.settings.clock,
            memory: self.tables.memory().clone(),
            zone: self.zone(),
            limits: self.settings.limits,
        };
        let lookup = Dictionary::new(config).and_then(|dictionary| dictionary.lookup(&[KeyedState::KEY.into()]));
        lookup.map_err(SettingError::new)
    }
}

/// eKuiper creates the file and its table empty. Here they may not exist, which also means that no key is set.
struct SqliteStore {
    path: PathBuf,
    table: Arc<dyn RemoteSource>,
    table_names: Arc<dyn RemoteSource>,
}

impl SqliteStore {
    /// False also where the database cannot say.
    async fn lacks_table(&self) -> bool {
        let columns = [TABLE_NAME.into()];
        let keys = [Key::from_iter([Value::from(TABLE)])];
        let Some(replies) = self.table_names.fetch(&columns, &keys) else { return false };
        matches!(replies.await.as_deref(), Ok([Ok(rows)]) if rows.is_empty())
    }
}

impl RemoteSource for SqliteStore {
    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        self.table.load(take)
    }

    fn fetch<'a>(&'a self, columns: &'a [Text], keys: &'a [Key]) -> Option<Replies<'a>> {
        let replies = self.table.fetch(columns, keys)?;
        Some(Box::pin(async move {
            let all_absent = || Ok(vec![Ok(Rows::new()); keys.len()]);
            if !self.path.exists() {
                return all_absent();
            }
            let replies = replies.await;
            if replies.is_err() && self.lacks_table().await { all_absent() } else { replies }
        }))
    }
}

//! The sources of dictionaries and lookup tables, against real servers.

mod databases;
mod documents;
mod redis;

use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::Role;
use brooklet_connector::file::FileRoots;
use brooklet_connector::lookup::Wanted;
use brooklet_core::clock::Clock;
use brooklet_core::data::{DataType, Schema, Text};
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_table::Lookup;
use brooklet_table::dictionary::testing::{ask, ask_for, config, schema};
use brooklet_table::dictionary::{Dictionary, DictionaryConfig, Layout, OnOutage};
use serde_json::{Value as Json, json};

use crate::servers::{PASSWORD, Product, Server};

const CACHE: Layout = Layout::Cache { keys: 10_000, keeps_absent: true };

/// A source as its user describes it. Its lookups fail in an outage, so that a test cannot hang.
#[derive(Clone)]
struct Subject {
    kind: &'static str,
    /// `Some` for a lookup table.
    datasource: Option<String>,
    props: Json,
    schema: Schema,
    key: Vec<&'static str>,
}

struct Opened {
    dictionary: Dictionary,
    lookup: Arc<dyn Lookup>,
}

impl Subject {
    fn dictionary(kind: &'static str, props: Json, fields: &[(&str, DataType)], key: &[&'static str]) -> Self {
        Self { kind, datasource: None, props, schema: schema(fields), key: key.to_vec() }
    }

    /// A dictionary of `id` and `name`.
    fn names(kind: &'static str, props: Json, id: DataType) -> Self {
        Self::dictionary(kind, props, &[("id", id), ("name", DataType::String)], &["id"])
    }

    fn table(kind: &'static str, datasource: &str, props: Json, key: &[&'static str]) -> Self {
        Self { datasource: Some(datasource.to_owned()), ..Self::dictionary(kind, props, &[], key) }
    }

    fn config(&self, layout: Layout) -> Result<DictionaryConfig, SettingError> {
        let key = if self.datasource.is_none() { self.key.as_slice() } else { &[] };
        let primary_key: Vec<Text> = key.iter().map(|&name| name.into()).collect();
        let roots = FileRoots::new(&std::env::temp_dir(), []);
        let limits = Limits::default();
        let wanted = Wanted {
            name: "subject",
            schema: &self.schema,
            primary_key: &primary_key,
            roots: &roots,
            limits: &limits,
            zone: &jiff::tz::TimeZone::UTC,
        };
        let mut props = Props::new(self.props.as_object().unwrap());
        let registry = crate::tests::registry(None);
        let source = match &self.datasource {
            Some(datasource) => registry.find(Role::Lookup, self.kind)?.lookup(datasource, &mut props, wanted)?.source,
            None => registry.dictionary(self.kind, &mut props, wanted)?,
        };
        assert_eq!(props.finish(), [""; 0]);
        Ok(DictionaryConfig { clock: Clock::Wall, ..config(source, self.schema.clone(), key, layout) })
    }

    fn open_with(&self, layout: Layout, on_outage: OnOutage) -> Opened {
        let mut config = self.config(layout).unwrap();
        config.policy.on_outage = on_outage;
        config.policy.query_timeout = Duration::from_secs(120);
        let dictionary = Dictionary::new(config).unwrap();
        let lookup = dictionary.lookup(&self.key.iter().map(|&name| name.into()).collect::<Vec<_>>()).unwrap();
        Opened { dictionary, lookup }
    }

    fn open(&self, layout: Layout) -> Opened {
        self.open_with(layout, OnOutage::Fail)
    }

    /// A dictionary must give the same whether it fetches or loads.
    async fn check(&self, column: Option<&str>, keys: Json, expected: Json) {
        for layout in [Layout::Direct].into_iter().chain(self.datasource.is_none().then_some(Layout::Loaded)) {
            let opened = self.open(layout);
            let answers = match column {
                Some(column) => ask_for(column, &*opened.lookup, keys.clone()).await,
                None => ask(&*opened.lookup, keys.clone()).await,
            };
            assert_eq!(answers, expected, "{} by {:?}: {keys}", self.kind, self.key);
        }
    }

    async fn check_names(&self, keys: Json, expected: Json) {
        self.check(Some("name"), keys, expected).await;
    }

    async fn check_outage(&self, reason: &str) {
        let answers = ask(&*self.open(Layout::Direct).lookup, json!(vec![1; self.key.len()])).await.to_string();
        assert!(answers.contains("cannot read its source") && answers.contains(reason), "{answers}");
        assert!(!answers.contains("s3cret"), "{answers}");
    }
}

fn with(mut props: Json, more: Json) -> Json {
    props.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    props
}

fn at(server: &Server, more: Json) -> Json {
    with(server.parameters().into_iter().collect(), more)
}

/// The server must hold `name` = "part n" for each `id` below 1,000.
async fn check_batching_and_restarts(server: Server, subject: Subject) {
    let names = |ids: std::ops::Range<i64>| ids.map(|id| (id < 1000).then(|| format!("part {id}"))).collect::<Json>();
    let cached = subject.open(CACHE);
    let before = server.key_queries();
    for ids in [900..1100, 900..1100, 850..950] {
        assert_eq!(ask_for("name", &*cached.lookup, ids.clone().collect()).await, names(ids));
    }
    assert_eq!(server.key_queries() - before, 2);

    let direct = subject.open_with(Layout::Direct, OnOutage::Wait);
    let restarts = async {
        let mut server = server;
        for _ in 0..2 {
            let failures = direct.dictionary.report().failures;
            server = tokio::task::spawn_blocking(|| (server.kill(), server).1).await.unwrap();
            while direct.dictionary.report().failures == failures {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            server = tokio::task::spawn_blocking(|| (server.restart(), server).1).await.unwrap();
            while direct.dictionary.report().outage.is_some() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        server
    };
    let load = |mut next: i64| {
        let lookup = &direct.lookup;
        async move {
            loop {
                next = (next + 37) % 1000;
                assert_eq!(ask_for("name", &**lookup, (next..next + 50).collect()).await, names(next..next + 50));
            }
        }
    };
    let _server = tokio::select! {
        server = restarts => server,
        () = load(0) => unreachable!(),
        () = load(500) => unreachable!(),
        () = tokio::time::sleep(Duration::from_secs(300)) => panic!("the source never came back"),
    };
    // Its idle connection is dead, which is no outage.
    assert_eq!(ask_for("name", &*cached.lookup, json!([1])).await, json!(["part 1"]));
    assert_eq!(cached.dictionary.report().failures, 0);
}

#[test]
fn refusals_name_the_remedy_and_no_password() {
    let sql = |url: &str| Subject::table("sql", "t", json!({"dburl": url}), &["id"]);
    let names = |kind, props| Subject::names(kind, props, DataType::BigInt);
    for (subject, expected) in [
        (names("MYSLQ", json!({})), "did you mean `MYSQL`?"),
        (names("MYSQL", json!({"HOST": "127.0.0.1", "USER": "a"})), "either `TABLE` or `QUERY`"),
        (names("POSTGRESQL", json!({"HOST": "127.0.0.1", "PORT": 70_000})), "`PORT` must be at most 65535"),
        (names("REDIS", json!({"HOST": "a:s3cret@b"})), "`HOST` must be only a name"),
        (names("HTTP", json!({"URL": "a:s3cret@b"})), "with http:// or https://"),
        (names("FILE", json!({"PATH": "/parts.csv"})), "file_roots"),
        (names("SQLITE", json!({"DB": "../../parts.db", "TABLE": "t"})), "file_roots"),
        (sql("oracle://a:s3cret@127.0.0.1/x"), "must start with mysql://"),
        (sql("mysql://a:s3cret@127.0.0.1:port/x"), "write it as scheme://"),
        (Subject::table("redis", "zero", json!({}), &["id"]), "the number of a Redis database"),
    ] {
        let error = subject.config(Layout::Direct).err().unwrap().to_string();
        assert!(error.contains(expected) && !error.contains("s3cret"), "{error}");
    }
}

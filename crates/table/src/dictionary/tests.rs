use std::time::Duration;

use brooklet_core::data::{DataType, Key};
use brooklet_core::settings::Limits;
use brooklet_store::Store;
use serde_json::{Value as Json, json};
use tokio::time::{sleep, timeout};

use super::source::key_of;
use super::testing::{ask, ask_for, config, schema};
use super::*;
use crate::{KeyedTable, Tables};

const MINUTE: Duration = Duration::from_secs(60);
const CACHE: Layout = Layout::Cache { keys: 100, keeps_absent: true };
const DOWN: &str = "`parts`: cannot read its source: it is down";

/// Takes 10 ms to answer.
#[derive(Default)]
struct Remote {
    rows: Mutex<Vec<Row>>,
    is_down: Mutex<bool>,
    /// The keys of each query that was answered.
    asked: Mutex<Vec<Vec<Key>>>,
}

impl Remote {
    fn with(rows: Json) -> Arc<Self> {
        let remote = Arc::new(Self::default());
        remote.set(rows);
        remote
    }

    fn parts() -> Arc<Self> {
        Self::with(json!([{"id": 1, "name": "valve"}, {"id": 2, "name": "pump"}, {"id": 3, "name": "fan"}]))
    }

    fn set(&self, rows: Json) {
        *self.rows.lock() =
            rows.as_array().unwrap().iter().map(|row| Row::from_json(row.as_object().unwrap())).collect();
    }

    /// The number of keys in each query since the last call.
    fn queries(&self) -> Vec<usize> {
        self.asked.lock().drain(..).map(|keys| keys.len()).collect()
    }

    async fn answer(&self, keys: &[Key]) -> Result<Vec<Row>, Outage> {
        sleep(Duration::from_millis(10)).await;
        if *self.is_down.lock() {
            return Err(Outage::new("it is down"));
        }
        self.asked.lock().push(keys.to_vec());
        Ok(self.rows.lock().clone())
    }
}

impl RemoteSource for Remote {
    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        Box::pin(async move { self.answer(&[]).await?.into_iter().try_for_each(take) })
    }

    fn fetch<'a>(&'a self, columns: &'a [Text], keys: &'a [Key]) -> Option<Replies<'a>> {
        Some(Box::pin(async move {
            let rows = self.answer(keys).await?;
            let under =
                |key| Ok(rows.iter().filter(|row| key_of(row, columns).as_ref() == Some(key)).cloned().collect());
            Ok(keys.iter().map(under).collect())
        }))
    }
}

fn parts(remote: &Arc<Remote>, layout: Layout) -> DictionaryConfig {
    let columns = schema(&[("id", DataType::BigInt), ("name", DataType::String)]);
    DictionaryConfig { lifetime: Some(Lifetime::exactly(MINUTE)), ..config(remote.clone(), columns, &["id"], layout) }
}

fn on_outage(on_outage: OnOutage, config: DictionaryConfig) -> DictionaryConfig {
    DictionaryConfig { policy: Policy { on_outage, ..config.policy }, ..config }
}

fn open(config: DictionaryConfig) -> (Dictionary, Arc<dyn Lookup>) {
    let dictionary = Dictionary::new(config).unwrap();
    let lookup = dictionary.lookup(&["id".into()]).unwrap();
    (dictionary, lookup)
}

async fn names(lookup: &Arc<dyn Lookup>, keys: Json) -> Json {
    ask_for("name", &**lookup, keys).await
}

fn table() -> Arc<KeyedTable> {
    Tables::open(Store::in_memory(), &Limits::default()).acquire("cache", &["id".into()], false).unwrap()
}

fn hybrid(hot_keys: usize) -> Layout {
    Layout::Hybrid { hot_keys, folder: std::env::temp_dir(), disk_bytes: 1 << 20 }
}

fn caches() -> [Layout; 3] {
    [CACHE, hybrid(1), Layout::Table { table: table(), refresh: None }]
}

fn layouts() -> impl Iterator<Item = Layout> {
    [Layout::Direct, Layout::Loaded, Layout::Cache { keys: 1, keeps_absent: true }].into_iter().chain(caches())
}

#[tokio::test(start_paused = true)]
async fn every_layout_gives_the_same_answers() {
    for layout in layouts() {
        let remote = Remote::parts();
        remote.rows.lock().push(Row::from_pairs([("id", Value::Int(1)), ("name", "twin".into())]));
        let (_dictionary, lookup) = open(parts(&remote, layout));
        for _ in 0..3 {
            let answers = names(&lookup, json!([2, 9, null, 1.0, "3", 2.5, "pump", [1], 2])).await;
            assert_eq!(answers, json!(["pump", null, null, "valve", "fan", null, null, null, "pump"]));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_asks_once_for_its_distinct_missing_keys_and_absent_keys_are_cached() {
    for layout in caches() {
        let remote = Remote::parts();
        let (dictionary, lookup) = open(parts(&remote, layout));
        names(&lookup, json!([1, 9, 1, 1.0, null])).await;
        names(&lookup, json!([1, 9, 2])).await;
        names(&lookup, json!([9, 2, 1])).await;
        assert_eq!(remote.queries(), [2, 1]);
        let Report { hits, misses, queries, longest_query, .. } = dictionary.report();
        assert_eq!((hits, misses, queries, longest_query), (7, 3, 2, Duration::from_millis(10)));
    }
}

#[tokio::test(start_paused = true)]
async fn rules_share_a_fetch_even_if_the_one_that_began_it_stops() {
    let remote = Remote::parts();
    let (dictionary, first) = open(parts(&remote, Layout::Direct));
    let second = dictionary.lookup(&["id".into()]).unwrap();
    let answers = tokio::join!(names(&first, json!([1, 2])), names(&second, json!([2, 3])), names(&first, json!([1])));
    assert_eq!(answers, (json!(["valve", "pump"]), json!(["pump", "fan"]), json!(["valve"])));
    assert_eq!(remote.queries().iter().sum::<usize>(), 3);

    let stopped = timeout(Duration::from_millis(5), names(&first, json!([1])));
    let (stopped, answers) = tokio::join!(biased; stopped, names(&second, json!([1])));
    assert_eq!((stopped.ok(), answers, remote.queries()), (None, json!(["valve"]), vec![1]));
}

#[tokio::test(start_paused = true)]
async fn a_change_is_seen_after_the_lifetime_or_a_reload() {
    for layout in [CACHE, hybrid(1), Layout::Loaded] {
        let remote = Remote::with(json!([{"id": 1, "name": "5"}]));
        let (dictionary, lookup) = open(parts(&remote, layout));
        assert_eq!(names(&lookup, json!([1, 2])).await, json!(["5", null]));
        remote.set(json!([{"id": 1, "name": "8"}, {"id": 2, "name": "new"}]));
        sleep(MINUTE - Duration::from_secs(1)).await;
        assert_eq!(names(&lookup, json!([1, 2])).await, json!(["5", null]));
        sleep(Duration::from_secs(2)).await;
        assert_eq!(names(&lookup, json!([1, 2])).await, json!(["8", "new"]));
        remote.set(json!([{"id": 2, "name": "newer"}]));
        dictionary.reload().await.unwrap();
        assert_eq!(names(&lookup, json!([1, 2])).await, json!([null, "newer"]));
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_waited_out_and_reported() {
    for layout in layouts() {
        let remote = Remote::parts();
        *remote.is_down.lock() = true;
        let (dictionary, lookup) = open(parts(&remote, layout));
        let mend = async {
            sleep(MINUTE).await;
            assert_eq!(dictionary.report().outage, Some(RowError::new(DOWN)));
            *remote.is_down.lock() = false;
        };
        assert_eq!(tokio::join!(names(&lookup, json!([1, 9])), mend).0, json!(["valve", null]));
        let report = dictionary.report();
        assert!(report.outage.is_none() && (25..40).contains(&report.failures), "{report:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_never_cached() {
    for layout in layouts() {
        let remote = Remote::parts();
        *remote.is_down.lock() = true;
        let (_dictionary, lookup) = open(on_outage(OnOutage::Fail, parts(&remote, layout)));
        assert_eq!(names(&lookup, json!([1, 9])).await, json!([DOWN, DOWN]));
        *remote.is_down.lock() = false;
        sleep(Duration::from_secs(1)).await;
        assert_eq!(names(&lookup, json!([1, 9])).await, json!(["valve", null]));
    }
}

#[tokio::test(start_paused = true)]
async fn expired_rows_are_served_only_when_asked_for_and_only_in_an_outage() {
    for (policy, expected) in [(OnOutage::Stale, Some(json!(["valve", "pump"]))), (OnOutage::Wait, None)] {
        for layout in [CACHE, hybrid(1)] {
            let remote = Remote::parts();
            let (_dictionary, lookup) = open(on_outage(policy, parts(&remote, layout)));
            names(&lookup, json!([1, 2])).await;
            sleep(MINUTE).await;
            *remote.is_down.lock() = true;
            assert_eq!(timeout(MINUTE, names(&lookup, json!([1, 2]))).await.ok(), expected);
            assert!(timeout(MINUTE, names(&lookup, json!([3]))).await.is_err());
            remote.set(json!([]));
            *remote.is_down.lock() = false;
            sleep(MINUTE).await;
            assert_eq!(names(&lookup, json!([1])).await, json!([null]));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_query_has_no_more_keys_than_allowed() {
    let remote = Remote::parts();
    let mut config = parts(&remote, Layout::Direct);
    config.policy.keys_per_query = 2;
    assert_eq!(names(&open(config).1, json!([1, 2, 3, 4, 5])).await, json!(["valve", "pump", "fan", null, null]));
    assert_eq!(remote.queries(), [1, 2, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_hangs_is_down() {
    let mut config = on_outage(OnOutage::Fail, parts(&Remote::parts(), Layout::Direct));
    config.policy.query_timeout = Duration::from_millis(5);
    let (_dictionary, lookup) = open(config);
    let expected = "`parts`: cannot read its source: no answer within 5ms (`query_timeout`)";
    assert_eq!(names(&lookup, json!([1])).await, json!([expected]));
}

#[tokio::test(start_paused = true)]
async fn a_load_that_fails_keeps_the_old_rows() {
    let remote = Remote::parts();
    let mut config = parts(&remote, Layout::Loaded);
    config.limits.table_bytes = 1000;
    let (dictionary, lookup) = open(config);
    assert_eq!(dictionary.rows().await.unwrap().len(), 3);
    for (rows, reason) in [
        (json!([{"id": 1}, {"id": "x"}]), "row 2, column `id`: a string (\"x\")"),
        (json!([{"id": 1, "name": "x".repeat(2000)}]), "raise limits.table_bytes"),
    ] {
        remote.set(rows);
        let error = dictionary.reload().await.unwrap_err();
        assert!(error.reason().contains(reason), "{error}");
        sleep(MINUTE * 2).await;
        assert_eq!(names(&lookup, json!([1])).await, json!(["valve"]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_join_moves_to_a_new_definition() {
    for layout in layouts() {
        let broken = Remote::parts();
        *broken.is_down.lock() = true;
        let (dictionary, lookup) = open(parts(&broken, layout));
        let replace = async {
            sleep(MINUTE).await;
            let unfit = config(Remote::parts(), schema(&[("name", DataType::String)]), &["name"], CACHE);
            assert_eq!(
                dictionary.replace(unfit).unwrap_err().reason(),
                "`parts`: it has no column `id` to be joined on"
            );
            dictionary.replace(parts(&Remote::parts(), CACHE)).unwrap();
        };
        assert_eq!(tokio::join!(names(&lookup, json!([1])), replace).0, json!(["valve"]));
        sleep(MINUTE).await;
        assert_eq!(Arc::strong_count(&broken), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn keys_are_taken_in_the_order_of_the_join_and_any_column_can_be_joined() {
    for layout in [Layout::Loaded, CACHE] {
        let remote = Remote::with(json!([{"site": "a", "id": 1, "name": "x"}, {"site": "a", "id": 2, "name": "y"}]));
        let columns = schema(&[("site", DataType::String), ("id", DataType::BigInt), ("name", DataType::String)]);
        let dictionary = Dictionary::new(config(remote.clone(), columns, &["site", "id"], layout)).unwrap();
        let by =
            |columns: &[&str]| dictionary.lookup(&columns.iter().map(|&it| it.into()).collect::<Vec<_>>()).unwrap();
        assert_eq!(names(&by(&["site", "id"]), json!(["a", 2, "b", 2, "a", null])).await, json!(["y", null, null]));
        assert_eq!(names(&by(&["id", "site"]), json!([2, "a"])).await, json!(["y"]));
        assert_eq!(remote.queries().len(), 1);
        assert_eq!(names(&by(&["site"]), json!(["a"])).await, json!([["x", "y"]]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_of_the_wrong_type_fails_only_its_key() {
    let remote = Remote::with(json!([{"id": 1, "size": "big"}, {"id": 2, "size": "7", "other": 0}]));
    let columns = schema(&[("id", DataType::BigInt), ("size", DataType::Float), ("name", DataType::String)]);
    let (_dictionary, lookup) = open(config(remote, columns, &["id"], CACHE));
    let failure = "`parts`: column `size`: a string (\"big\") is not a float";
    assert_eq!(ask(&*lookup, json!([1, 2])).await, json!([failure, {"id": 2, "size": 7, "name": null}]));
}

#[tokio::test(start_paused = true)]
async fn memory_is_bounded_and_keys_in_use_stay() {
    for (layout, queried_again) in [(Layout::Cache { keys: 10, keeps_absent: true }, true), (hybrid(10), false)] {
        let remote = Remote::parts();
        let (dictionary, lookup) = open(parts(&remote, layout));
        for id in 100..300 {
            names(&lookup, json!([1, id])).await;
        }
        assert_eq!((remote.queries().iter().sum::<usize>(), dictionary.report().held), (201, 10));
        names(&lookup, (100..300).collect()).await;
        assert_eq!(!remote.queries().is_empty(), queried_again);
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_as_cache_is_filled_overrides_the_source_and_keeps_rows_in_use_fresh() {
    let remote = Remote::parts();
    let table = table();
    let (_dictionary, lookup) = open(parts(&remote, Layout::Table { table: table.clone(), refresh: Some(MINUTE) }));
    assert_eq!(names(&lookup, json!([1, 2, 3, 9])).await, json!(["valve", "pump", "fan", null]));
    table.insert_all(&[Row::from_pairs([("id", Value::Int(9)), ("name", "by hand".into())])]).unwrap();
    assert_eq!(names(&lookup, json!([1, 2, 9])).await, json!(["valve", "pump", "by hand"]));
    assert_eq!((table.len(), remote.queries()), (4, vec![4]));

    remote.set(json!([{"id": 1, "name": "gate valve"}, {"id": 3, "name": "blower"}]));
    sleep(MINUTE + Duration::from_secs(1)).await;
    assert_eq!(names(&lookup, json!([1, 2, 3])).await, json!(["gate valve", null, "fan"]));
}

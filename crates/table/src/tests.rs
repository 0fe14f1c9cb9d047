use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Waker};

use brooklet_core::data::{Batch, Envelope, Row, RowError, RowKind, RowRef, Text, Value};
use brooklet_core::settings::Limits;
use brooklet_store::Store;
use serde_json::{Value as Json, json};

use super::*;

fn names(list: &str) -> Vec<Text> {
    list.split(',').map(Text::from).collect()
}

fn row(json: &Json) -> Row {
    Row::from_json(json.as_object().unwrap())
}

fn rows(json: Json) -> Vec<Row> {
    json.as_array().unwrap().iter().map(row).collect()
}

fn open(store: &Store, key: &str) -> (Tables, Arc<KeyedTable>) {
    let tables = Tables::open(store.clone(), &Limits::default());
    let table = tables.acquire("t", &names(key), true).unwrap();
    (tables, table)
}

fn rows_of(table: &KeyedTable) -> parking_lot::RwLockReadGuard<'_, rows::Rows> {
    let keyed::Kind::Plain(table) = &table.kind else { panic!("a mutable stream") };
    table.rows.read()
}

fn table_of(key: &str, contents: Json) -> Arc<KeyedTable> {
    let (_, table) = open(&Store::in_memory(), key);
    table.insert_all(&rows(contents)).unwrap();
    table
}

/// Returns the errors.
fn apply(table: &KeyedTable, kind: RowKind, rows: &[Row], delete_key: Option<&str>) -> Vec<String> {
    let mut errors = Vec::new();
    table.apply(&Batch::of_rows(rows, Envelope { kind, ..Envelope::default() }), delete_key, &mut errors);
    errors.iter().map(RowError::to_string).collect()
}

fn selected(table: &KeyedTable, equalities: &[(Text, Value)]) -> Vec<Row> {
    let mut found = Vec::new();
    table.select(equalities, |row| found.push(row.to_row())).unwrap();
    found
}

fn probed(lookup: &dyn Lookup, keys: &[Value]) -> Vec<Vec<Row>> {
    let mut answers = Vec::new();
    lookup.probe(keys, &mut |matches| match matches {
        Matches::Found(rows) => answers.push(rows.iter().map(|row| row.to_row()).collect()),
        Matches::Absent => answers.push(Vec::new()),
        Matches::Failed(error) => panic!("{error}"),
    });
    answers
}

#[track_caller]
fn check(table: &KeyedTable, expected: Json) {
    assert_eq!(selected(table, &[]), rows(expected));
}

fn with(row: RowRef<'_>, name: &str, value: Value) -> Row {
    Row::from_pairs(row.iter().map(|(name, value)| (name, value.clone())).chain([(name, value)]))
}

fn is_notified(tables: &Tables) -> bool {
    pin!(tables.dirtied().notified()).poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

fn log_bytes(store: &Store) -> usize {
    let mut bytes = 0;
    let count = |chunk: &[u8]| {
        bytes += chunk.len();
        Ok(())
    };
    store.read_log(r#"["table","t",["id"]]"#, count).unwrap();
    bytes
}

#[test]
fn a_later_row_replaces_the_whole_row_of_its_key_and_no_other() {
    let table = table_of("id", json!([{"id": "p", "v": 10, "old": 1}, {"id": "q", "v": 20}]));
    assert!(apply(&table, RowKind::Upsert, &rows(json!([{"v": 11, "id": "p"}])), None).is_empty());
    check(&table, json!([{"id": "p", "v": 11}, {"id": "q", "v": 20}]));
}

#[test]
fn keys_compare_by_value_and_null_matches_nothing() {
    let table = table_of("id", json!([{"id": 7, "n": null}, {"id": "7"}]));
    let keys = [Value::Float(7.0), "7".into(), Value::Null, Value::Int(8)];
    let expected = [rows(json!([{"id": 7, "n": null}])), rows(json!([{"id": "7"}])), vec![], vec![]];
    assert_eq!(probed(&*table.lookup(&names("id")), &keys), expected);
    assert_eq!(probed(&*table.lookup(&names("n")), &[Value::Null]), [vec![]]);
    assert_eq!(selected(&table, &[("n".into(), Value::Null)]), []);
}

#[test]
fn a_row_without_a_key_fails_alone() {
    let table = table_of("id", json!([]));
    let errors = apply(&table, RowKind::Upsert, &rows(json!([{"id": null}, {"id": 1}, {"v": 2}])), None);
    let reason = |state| format!("the table's key column `id` is {state}; give every row a value for it");
    assert_eq!(errors, [reason("null"), reason("missing")]);
    assert!(table.insert_all(&rows(json!([{"id": 2}, {}]))).is_err());
    check(&table, json!([{"id": 1}]));
}

#[test]
fn a_delete_goes_by_the_key_or_else_by_the_key_field() {
    let table = table_of("id", json!([{"id": 1}, {"id": 2}, {"id": 3}]));
    let deletes = rows(json!([{"id": 1, "k": 2}, {"k": 3}, {"k": 9}, {"other": 2}]));
    assert_eq!(apply(&table, RowKind::Delete, &deletes, Some("k")).len(), 1);
    check(&table, json!([{"id": 2}]));

    let table = table_of("a,b", json!([{"a": 1, "b": 1}]));
    assert_eq!(apply(&table, RowKind::Delete, &rows(json!([{"a": 1}])), Some("a")).len(), 1);
    assert_eq!(table.len(), 1);
}

#[test]
fn a_lookup_names_its_columns_in_any_order_and_even_twice() {
    let table = table_of("site,id", json!([{"site": "a", "id": "b"}, {"site": "ab", "id": ""}]));
    let found = |columns, key: &[&str]| {
        probed(&*table.lookup(&names(columns)), &key.iter().map(|&it| it.into()).collect::<Vec<_>>())[0].len()
    };
    assert_eq!(
        [found("site,id", &["a", "b"]), found("id,site", &["b", "a"]), found("id,site", &["a", "b"])],
        [1, 1, 0]
    );
    assert_eq!([found("id,id", &["b", "b"]), found("id,id", &["b", ""])], [1, 0]);
}

#[test]
fn a_lookup_by_no_columns_gives_every_row() {
    for contents in [json!([]), json!([{"id": 1}, {"id": 2}])] {
        assert_eq!(probed(&*table_of("id", contents.clone()).lookup(&[]), &[]), [rows(contents)]);
    }
}

#[test]
fn an_index_keeps_its_order_and_goes_with_its_last_user() {
    let table = table_of("id", json!([{"id": 1, "s": "a"}, {"id": 2, "s": "b"}, {"id": 3, "s": "a"}]));
    let first = table.lookup(&names("s"));
    let second = table.lookup(&names("s"));
    drop(first);
    table.insert_all(&rows(json!([{"id": 2, "s": "a"}, {"id": 1, "s": "a", "new": true}]))).unwrap();
    let expected = rows(json!([{"id": 1, "s": "a", "new": true}, {"id": 3, "s": "a"}, {"id": 2, "s": "a"}]));
    assert_eq!(probed(&*second, &["a".into(), "b".into()]), [expected, vec![]]);
    drop(second);
    assert!(rows_of(&table).index(&names("s")).is_none());
}

#[test]
fn a_statement_changes_all_its_rows_or_none() {
    let table = table_of("id", json!([{"id": 1, "v": "a"}, {"id": 2, "v": "b"}, {"id": 9, "v": "c"}]));
    let renumber = |map: fn(i64) -> Option<i64>| {
        table.modify(&[], |row| match row.get("id").and_then(Value::as_i64).unwrap() {
            9 => Ok(Change::Keep),
            id => Ok(Change::Replace(with(row, "id", map(id).ok_or(RowError::new("no"))?.into()))),
        })
    };
    let clash = "two rows would have the key in which `id` is a number (9); nothing was changed";
    assert_eq!(renumber(|id| Some(id + 7)), Err(RowError::new(clash)));
    assert!(renumber(|_| Some(5)).is_err());
    assert_eq!(renumber(|id| (id == 1).then_some(5)), Err(RowError::new("no")));
    check(&table, json!([{"id": 1, "v": "a"}, {"id": 2, "v": "b"}, {"id": 9, "v": "c"}]));
    assert_eq!(renumber(|id| Some(3 - id)), Ok(2));
    check(&table, json!([{"id": 1, "v": "b"}, {"id": 2, "v": "a"}, {"id": 9, "v": "c"}]));
}

#[test]
fn a_full_table_refuses_growth_and_still_takes_updates() {
    let tables = Tables::open(Store::in_memory(), &Limits { table_bytes: 1000, ..Limits::default() });
    let table = tables.acquire("t", &names("id"), true).unwrap();
    let many: Vec<_> = (0..20).map(|id| row(&json!({"id": id, "v": 0}))).collect();
    assert!(table.insert_all(&many).is_err());
    assert_eq!(rows_of(&table).slab.bytes(), 0);
    let errors = apply(&table, RowKind::Upsert, &many, None);
    assert_eq!(errors[0], "the table is full at 1000 bytes; delete rows, or raise `limits.table_bytes`");
    assert!(rows_of(&table).slab.bytes() <= 1000 && table.len() + errors.len() == 20);
    assert!(apply(&table, RowKind::Upsert, &rows(json!([{"id": 0, "v": 1}])), None).is_empty());
    assert!(table.modify(&[], |row| Ok(Change::Replace(with(row, "v", "x".repeat(200).into())))).is_err());
    table.modify(&[], |_| Ok(Change::Delete)).unwrap();
    assert_eq!(rows_of(&table).slab.bytes(), 0);
}

#[test]
fn ids_used_as_column_names_leave_no_shapes_behind() {
    let table = table_of("id", json!([{"id": 1, "s000": 0}]));
    let before = rows_of(&table).slab.bytes();
    (0..999).for_each(|n| table.insert_all(&[row(&json!({"id": 1, format!("s{n:03}"): 0}))]).unwrap());
    assert_eq!(rows_of(&table).slab.bytes(), before);
}

#[test]
fn rows_are_erased_only_when_the_last_holder_asks() {
    let store = Store::in_memory();
    let (tables, table) = open(&store, "id");
    assert!(Arc::ptr_eq(&table, &tables.acquire("t", &names("id"), false).unwrap()));
    table.insert_all(&rows(json!([{"id": 1, "v": 2}]))).unwrap();
    assert_eq!(tables.acquire("t", &names("v"), true).unwrap().len(), 0);
    tables.release(&table, true);
    tables.release(&table, false);
    tables.commit().unwrap();
    assert_eq!(Arc::strong_count(&table), 1);

    let table = tables.acquire("t", &names("id"), true).unwrap();
    check(&table, json!([{"id": 1, "v": 2}]));
    tables.release(&table, true);
    let table = tables.acquire("t", &names("id"), true).unwrap();
    table.insert_all(&rows(json!([{"id": 3}]))).unwrap();
    tables.commit().unwrap();
    check(&open(&store, "id").1, json!([{"id": 3}]));
    tables.release(&table, true);
    tables.commit().unwrap();
    assert_eq!(log_bytes(&store), 0);
}

#[test]
fn a_table_that_opts_out_leaves_nothing_stale_on_disk_and_can_opt_in() {
    let store = Store::in_memory();
    let (tables, table) = open(&store, "id");
    table.insert_all(&rows(json!([{"id": 1}]))).unwrap();
    tables.commit().unwrap();

    let tables = Tables::open(store.clone(), &Limits::default());
    let table = tables.acquire("t", &names("id"), false).unwrap();
    table.insert_all(&rows(json!([{"id": 2}]))).unwrap();
    tables.commit().unwrap();
    assert_eq!(log_bytes(&store), 0);
    tables.acquire("t", &names("id"), true).unwrap();
    tables.commit().unwrap();
    check(&open(&store, "id").1, json!([{"id": 1}, {"id": 2}]));
}

#[test]
fn only_a_real_change_asks_for_a_commit() {
    let store = Store::in_memory();
    let (tables, table) = open(&store, "id");
    for (contents, is_change) in [(json!(7), true), (json!(7), false), (json!(7.0), true)] {
        table.insert_all(&[row(&json!({"id": 1, "v": contents}))]).unwrap();
        assert_eq!(is_notified(&tables), is_change);
        let before = log_bytes(&store);
        tables.commit().unwrap();
        assert_eq!(log_bytes(&store) > before, is_change);
    }
}

#[test]
fn a_failed_commit_is_made_good_by_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let (store, is_full) = Store::fillable(folder.path());
    let (tables, table) = open(&store, "id");
    table.insert_all(&rows(json!([{"id": 1}, {"id": 2}]))).unwrap();
    tables.commit().unwrap();
    apply(&table, RowKind::Delete, &rows(json!([{"id": 1}])), None);
    table.insert_all(&rows(json!([{"id": 2, "v": 1}]))).unwrap();
    is_notified(&tables);
    is_full.store(true, Ordering::Relaxed);
    assert!(tables.commit().is_err() && is_notified(&tables));
    is_full.store(false, Ordering::Relaxed);
    tables.commit().unwrap();
    check(&open(&store, "id").1, json!([{"id": 2, "v": 1}]));
}

#[test]
fn hot_keys_do_not_grow_the_disk() {
    let store = Store::in_memory();
    let (tables, table) = open(&store, "id");
    table.insert_all(&(1..100).map(|id| row(&json!({"id": id}))).collect::<Vec<_>>()).unwrap();
    for round in 0..60 {
        table.insert_all(&[row(&json!({"id": 0, "round": round, "text": "x".repeat(10_000)}))]).unwrap();
        tables.commit().unwrap();
        assert!(log_bytes(&store) < 80_000);
    }
    assert_eq!(selected(&open(&store, "id").1, &[]), selected(&table, &[]));
}

#[test]
fn a_commit_under_traffic_saves_one_instant() {
    let store = Store::in_memory();
    let (tables, table) = open(&store, "id");
    let padding = Value::from("x".repeat(2000));
    let generation = |number: i64| -> Vec<Row> {
        let row = |id: i64| Row::from_pairs([("id", id.into()), ("n", number.into()), ("pad", padding.clone())]);
        (0..200).map(row).collect()
    };
    table.insert_all(&generation(0)).unwrap();
    let is_done = AtomicBool::new(false);
    let saved: Vec<_> = std::thread::scope(|scope| {
        let numbers = (1..).take_while(|_| !is_done.load(Ordering::Relaxed));
        scope.spawn(|| numbers.for_each(|number| table.insert_all(&generation(number)).unwrap()));
        let saved = (0..8).map(|_| tables.commit().map(|()| selected(&open(&store, "id").1, &[]))).collect();
        is_done.store(true, Ordering::Relaxed);
        saved
    });
    for rows in saved.into_iter().map(Result::unwrap) {
        assert!(rows.len() == 200 && rows.iter().all(|row| row.get("n") == rows[0].get("n")));
    }
}

#[test]
fn a_table_agrees_with_a_map_across_commits_and_crashes() {
    for seed in 0..8 {
        let mut chance = fastrand::Rng::with_seed(seed);
        let store = Store::in_memory();
        let (mut tables, mut table) = open(&store, "id");
        let mut by_site = table.lookup(&names("site"));
        let mut model = BTreeMap::<Value, Row>::new();
        let mut durable = BTreeMap::new();
        for _ in 0..500 {
            let id = chance.i64(0..24);
            let site = Value::Int(chance.i64(0..3));
            let id = if chance.bool() { Value::Int(id) } else { Value::Float(id as f64) };
            let mut members = vec![("id", id.clone()), ("pad", "x".repeat(chance.usize(..3000)).into())];
            members.extend(
                [Some(site.clone()), Some(site.clone()), Some(Value::Null), None][chance.usize(..4)]
                    .clone()
                    .map(|it| ("site", it)),
            );
            chance.shuffle(&mut members);
            let new_row = [Row::from_pairs(members)];
            let at_site = [(Text::from("site"), site.clone())];
            let is_at_site = |row: &Row| row.get("site") == Some(&site);
            match chance.u8(..100) {
                0..55 => {
                    assert!(apply(&table, RowKind::Upsert, &new_row, None).is_empty());
                    model.insert(id, new_row[0].clone());
                }
                55..72 => {
                    assert!(apply(&table, RowKind::Delete, &new_row, None).is_empty());
                    model.remove(&id);
                }
                72..80 => {
                    let shift =
                        |row: RowRef<'_>| with(row, "id", ((row.get("id").unwrap().as_i64().unwrap() + 1) % 24).into());
                    let after = model.values().map(|row| if is_at_site(row) { shift(row.view()) } else { row.clone() });
                    let after: BTreeMap<_, _> = after.map(|row| (row.get("id").unwrap().clone(), row)).collect();
                    let outcome = table.modify(&at_site, |row| Ok(Change::Replace(shift(row))));
                    assert_eq!(outcome.is_ok(), after.len() == model.len());
                    if outcome.is_ok() {
                        model = after;
                    }
                }
                80..82 => {
                    let count = model.values().filter(|row| is_at_site(row)).count();
                    assert_eq!(table.modify(&at_site, |_| Ok(Change::Delete)), Ok(count));
                    model.retain(|_, row| !is_at_site(row));
                }
                82..96 => {
                    tables.commit().unwrap();
                    durable = model.clone();
                }
                _ => {
                    (tables, table) = open(&store, "id");
                    by_site = table.lookup(&names("site"));
                    model = durable.clone();
                }
            }
            let by_id = |mut rows: Vec<Row>| {
                rows.sort_by(|a, b| a.get("id").cmp(&b.get("id")));
                rows
            };
            let expected: Vec<_> = model.values().filter(|row| is_at_site(row)).cloned().collect();
            assert_eq!(by_id(selected(&table, &at_site)), expected);
            assert_eq!(by_id(probed(&*by_site, std::slice::from_ref(&site)).remove(0)), expected);
            let keys: Vec<_> = (0..70).map(Value::Whole).collect();
            let expected: Vec<Vec<_>> = keys.iter().map(|key| model.get(key).into_iter().cloned().collect()).collect();
            assert_eq!(probed(&*table.lookup(&names("id")), &keys), expected);
            assert_eq!(table.len(), model.len());
        }
    }
}

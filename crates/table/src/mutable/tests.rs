use std::collections::BTreeMap;
use std::time::Duration;

use brooklet_core::data::{DataType, Envelope, Field, Row, RowKind, Timestamp};
use brooklet_store::{SimulatedDisk, Store};
use fastrand::Rng;

use super::encoding::extend_key;
use super::*;
use crate::{Change, KeyedTable, Matches, Tables};

const COLUMNS: [&str; 5] = ["site", "id", "maker", "size", "version"];
const TTL: Timestamp = 10_000;

/// Null is `None`.
type Cells = [Option<i64>; 5];
type Named = Vec<(Text, Value)>;

fn layout(is_on_disk: bool, has_ttl: bool, has_version: bool) -> Arc<StreamLayout> {
    Arc::new(StreamLayout {
        is_shared: false,
        name: "parts".into(),
        fields: COLUMNS.map(|name| Field { name: name.into(), data_type: DataType::BigInt, default: None }).into(),
        key: vec![0, 1],
        indexes: vec![vec![2, 3], vec![3]],
        ttl: has_ttl.then_some(TTL),
        version: has_version.then_some(4),
        is_on_disk,
        ..StreamLayout::default()
    })
}

fn open(store: &Store, layout: &Arc<StreamLayout>, clock: Clock) -> (Tables, Arc<KeyedTable>) {
    let tables = Tables::open(store.clone(), &Limits::default());
    let table = tables.acquire_stream(layout, clock, &TimeZone::UTC).unwrap();
    table.as_stream().unwrap().watch(true);
    (tables, table)
}

fn row(cells: Cells) -> Row {
    Row::from_pairs(COLUMNS.into_iter().zip(cells.map(Value::from)))
}

fn cells(row: RowRef<'_>) -> Cells {
    COLUMNS.map(|name| row.get(name).unwrap().as_i64())
}

fn selected(table: &KeyedTable, equalities: &[(Text, Value)]) -> Vec<Cells> {
    let mut found = Vec::new();
    table.select(equalities, |row| found.push(cells(row))).unwrap();
    found.sort_unstable();
    found
}

/// A mutable stream, written as plainly as can be.
#[derive(Clone, Default)]
struct Model {
    rows: BTreeMap<[Option<i64>; 2], (Cells, Timestamp)>,
    changes: Vec<(Cells, i64)>,
}

impl Model {
    fn write(&mut self, new: Cells, is_delete: bool, layout: &StreamLayout, now: Timestamp) {
        let key = [new[0], new[1]];
        let old = self.rows.get(&key).map(|(old, _)| *old);
        let is_versioned = layout.version.is_some() && (!is_delete || new[4].is_some());
        if is_versioned && old.is_some_and(|old| new[4] < old[4]) {
            return;
        }
        if is_delete {
            self.changes.extend(self.rows.remove(&key).map(|(old, _)| (old, -1)));
        } else {
            self.rows.insert(key, (new, now));
            self.changes.push((new, 1));
        }
    }

    fn matching(&self, wanted: &[(usize, i64)]) -> Vec<Cells> {
        let rows = self.rows.values().map(|(cells, _)| *cells);
        rows.filter(|cells| wanted.iter().all(|&(position, value)| cells[position] == Some(value))).collect()
    }
}

fn any_cells(chance: &mut Rng) -> Cells {
    std::array::from_fn(|position| (position < 2 || chance.u8(..5) > 0).then(|| chance.i64(-1..3)))
}

fn any_equalities(chance: &mut Rng, columns: &[usize]) -> (Vec<(usize, i64)>, Named) {
    let wanted: Vec<_> = columns.iter().map(|&position| (position, chance.i64(-1..3))).collect();
    let named = wanted.iter().map(|&(position, value)| (COLUMNS[position].into(), value.into())).collect();
    (wanted, named)
}

/// Does one random write to both.
fn write_both(chance: &mut Rng, table: &KeyedTable, model: &mut Model, layout: &StreamLayout, now: Timestamp) {
    let mut new: Vec<_> = (0..chance.usize(1..5)).map(|_| any_cells(chance)).collect();
    match chance.u8(..5) {
        action @ 0..=1 => {
            let kind = if action == 0 { RowKind::Upsert } else { RowKind::Delete };
            let (rows, mut errors): (Vec<_>, _) = (new.iter().copied().map(row).collect(), Vec::new());
            table.apply(&Batch::of_rows(&rows, Envelope { kind, ..Envelope::default() }), None, &mut errors);
            assert_eq!(errors, []);
            new.iter().for_each(|&cells| model.write(cells, kind == RowKind::Delete, layout, now));
        }
        2..=3 => {
            let fails = chance.u8(..4) == 0;
            new.extend(fails.then_some([None; 5]));
            assert_eq!(table.insert_all(&new.iter().copied().map(row).collect::<Vec<_>>()).is_err(), fails);
            new.iter().filter(|_| !fails).for_each(|&cells| model.write(cells, false, layout, now));
        }
        _ => {
            let column = [chance.usize(..5)];
            let count = chance.usize(..2);
            let (wanted, named) = any_equalities(chance, &column[..count]);
            let poison = any_cells(chance);
            let values = new[0];
            let updated = |old: Cells| [old[0], old[1], values[2], old[3], values[4]];
            let outcome = table.modify(&named, |old| match cells(old) {
                old if old[..2] == poison[..2] => Err(RowError::new("poison")),
                old if old[3] == values[3] => Ok(Change::Delete),
                old => Ok(Change::Replace(row(updated(old)))),
            });
            let matching = model.matching(&wanted);
            let before = model.changes.len();
            if matching.iter().any(|old| old[..2] == poison[..2]) {
                return assert!(outcome.is_err());
            }
            for old in matching {
                let is_delete = old[3] == values[3];
                model.write(if is_delete { old } else { updated(old) }, is_delete, layout, now);
            }
            assert_eq!(outcome, Ok(model.changes.len() - before));
        }
    }
}

fn check_reads(chance: &mut Rng, table: &KeyedTable, model: &mut Model) {
    assert_eq!(selected(table, &[]), model.matching(&[]));
    for columns in [&[1, 0][..], &[0], &[2], &[3, 2], &[3], &[0, 4], &[3, 1, 0]] {
        let (wanted, named) = any_equalities(chance, columns);
        assert_eq!(selected(table, &named), model.matching(&wanted));
        let ((names, key), mut found): ((Vec<_>, Vec<_>), _) = (named.into_iter().unzip(), Vec::new());
        table.lookup(&names).probe(&key, &mut |matches| match matches {
            Matches::Found(rows) => found.extend(rows.iter().map(|row| cells(*row))),
            Matches::Absent => {}
            Matches::Failed(error) => panic!("{error}"),
        });
        found.sort_unstable();
        assert_eq!(found, model.matching(&wanted), "by {names:?}");
    }
    let mut changes = Vec::new();
    let change = |row: RowRef<'_>| (cells(row), row.get(DELTA).unwrap().as_i64().unwrap());
    table.as_stream().unwrap().send_changes(|batch| changes.extend(batch.events().map(|event| change(event.row))));
    // A statement takes the rows in any order, but each key's changes keep theirs.
    changes.sort_by_key(|(cells, _)| [cells[0], cells[1]]);
    model.changes.sort_by_key(|(cells, _)| [cells[0], cells[1]]);
    assert_eq!(changes, std::mem::take(&mut model.changes));
}

async fn check_against_the_model(is_on_disk: bool) {
    for seed in 0..8 {
        let store = Store::in_memory();
        let layout = layout(is_on_disk, seed & 1 > 0, seed & 2 > 0);
        let clock = Clock::virtual_from(1);
        let mut chance = Rng::with_seed(seed);
        let mut model = Model::default();
        let (mut tables, mut table) = open(&store, &layout, clock);
        for _ in 0..120 {
            tokio::time::advance(Duration::from_millis(500 * chance.u64(..3))).await;
            let now = clock.now();
            model.rows.retain(|_, (_, written)| layout.ttl.is_none() || now < *written + TTL);
            write_both(&mut chance, &table, &mut model, &layout, now);
            check_reads(&mut chance, &table, &mut model);
            match chance.u8(..12) {
                0 => {
                    tables.commit().unwrap();
                    drop((tables, table));
                    (tables, table) = open(&store, &layout, clock);
                }
                1 => {
                    table.as_stream().unwrap().sweep().unwrap();
                    assert_eq!(table.len(), model.rows.len());
                }
                _ => {}
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn rows_in_memory_agree_with_a_naive_model() {
    check_against_the_model(false).await;
}

#[tokio::test(start_paused = true)]
async fn rows_on_disk_agree_with_a_naive_model() {
    check_against_the_model(true).await;
}

#[tokio::test(start_paused = true)]
async fn a_sweep_is_due_only_while_a_row_can_expire() {
    let clock = Clock::virtual_from(1000);
    let (_tables, table) = open(&Store::in_memory(), &layout(false, true, false), clock);
    let stream = table.as_stream().unwrap();
    stream.sweep().unwrap();
    assert_eq!(stream.next_sweep(), None);
    for id in 0..2 {
        table.insert_all(&[row([Some(id); 5])]).unwrap();
        tokio::time::advance(Duration::from_millis(1)).await;
    }
    for (due, left) in [(1000 + TTL, 1), (1000 + TTL + TTL / 4, 0)] {
        assert_eq!(stream.next_sweep(), Some(due));
        clock.sleep_until(due).await;
        stream.sweep().unwrap();
        assert_eq!(table.len(), left);
    }
    assert_eq!(stream.next_sweep(), None);
}

#[test]
fn a_file_holds_what_was_committed_and_goes_with_its_stream() {
    let folder = tempfile::tempdir().unwrap();
    let layout = layout(true, false, false);
    let files = || std::fs::read_dir(folder.path().join("store")).unwrap().count();
    {
        let (tables, table) = open(&Store::open(folder.path()).unwrap(), &layout, Clock::Wall);
        table.insert_all(&[row([Some(1); 5])]).unwrap();
        tables.commit().unwrap();
        table.apply(&Batch::of_rows(&[row([Some(2); 5])], Envelope::default()), None, &mut Vec::new());
    }
    let (tables, table) = open(&Store::open(folder.path()).unwrap(), &layout, Clock::Wall);
    assert_eq!(selected(&table, &[]), [[Some(1); 5]]);
    let before = files();
    tables.release(&table, true);
    tables.commit().unwrap();
    assert_eq!(files(), before - 1);
    assert_eq!(tables.acquire_stream(&layout, Clock::Wall, &TimeZone::UTC).unwrap().len(), 0);
}

/// Row `n` of a table in which every index has a value of its own for each row.
fn numbered(n: i64) -> Row {
    row([Some(n); 5])
}

#[test]
fn a_power_cut_keeps_every_statement_that_was_answered_and_no_part_of_another() {
    for seed in 0..16 {
        let disk = SimulatedDisk::default();
        let layout = layout(true, false, false);
        let (_tables, table) = open(&Store::on(&disk), &layout, Clock::Wall);
        disk.cut_power_after(seed % 8);
        let answered = (1..).take_while(|&n| table.insert_all(&[numbered(n), numbered(-n)]).is_ok()).count();

        let (_tables, table) = open(&Store::on(&disk.reboot(seed)), &layout, Clock::Wall);
        let rows = selected(&table, &[]);
        assert!([2 * answered, 2 * answered + 2].contains(&rows.len()), "seed {seed}: {rows:?} after {answered}");
        rows.iter().for_each(|row| assert_eq!(selected(&table, &[("size".into(), row[3].into())]), [*row]));
    }
}

#[test]
fn a_full_disk_is_reported_and_recovered_from() {
    let disk = SimulatedDisk::default();
    let (tables, table) = open(&Store::on(&disk), &layout(true, false, false), Clock::Wall);
    table.insert_all(&[numbered(1)]).unwrap();
    table.apply(&Batch::of_rows(&[numbered(2)], Envelope::default()), None, &mut Vec::new());
    disk.is_full.store(true, Ordering::Relaxed);
    assert!(table.insert_all(&[numbered(3)]).unwrap_err().reason().contains("free some space"));

    disk.is_full.store(false, Ordering::Relaxed);
    assert!(tables.commit().is_err(), "the loss of the uncommitted row is reported");
    table.insert_all(&[numbered(4)]).unwrap();
    tables.commit().unwrap();
    assert_eq!(selected(&table, &[]), [[Some(1); 5], [Some(4); 5]]);
}

#[test]
fn keys_keep_their_order_and_none_starts_another() {
    let integers = [i64::MIN, -257, -256, -1, 0, 1, 255, 256, i64::MAX].map(Value::Int);
    let texts = ["", "\0", "\0\0", "\u{1}", "a", "a\0", "a\u{1}", "ab"].map(Value::from);
    let encoded = |value: &Value| {
        let mut key = Vec::new();
        extend_key(&mut key, [value]);
        key
    };
    for values in [&integers[..], &texts] {
        for pair in values.windows(2).map(|pair| [encoded(&pair[0]), encoded(&pair[1])]) {
            assert!(pair[0] < pair[1] && !pair[1].starts_with(&pair[0]), "{pair:?}");
        }
    }
    assert_eq!(encoded(&Value::Float(-0.0)), encoded(&Value::Whole(0)));
    assert_eq!(encoded(&Value::Float(2f64.powi(63))), encoded(&Value::Big(1 << 63)));
}

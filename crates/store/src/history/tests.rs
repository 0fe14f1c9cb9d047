//! History on a simulated disk and a clock that stands still unless a test sets it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::clock::{Clock, SettableClock};
use brooklet_core::data::{
    Batch, Entry, Envelope, EventRef, Meta, Row, RowError, RowKind, Shape, StateWriter, Timestamp, Value,
};
use fastrand::Rng;

use super::columns::{Decoder, Encoder};
use super::part::ALL_TIMES;
use super::{Bounds, Damage, Erasure, Gap, HistoryStore, Overlap, Recorder, Selection, Series};
use crate::disk::{Disk, DiskFile};
use crate::{BackupScope, SimulatedDisk, Store};

const START: Timestamp = 1_893_456_000_000;
const HOUR: Duration = Duration::from_secs(3600);
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

/// A store with its history.
struct Rig {
    disk: SimulatedDisk,
    store: Store,
    history: HistoryStore,
    clock: Clock,
}

impl Rig {
    fn new() -> Self {
        Self::on(SimulatedDisk::default(), Clock::virtual_from(START), None)
    }

    fn on(disk: SimulatedDisk, clock: Clock, max_bytes: Option<u64>) -> Self {
        let store = Store::on(&disk);
        let history = HistoryStore::open(&store, clock, Bounds { retention: WEEK, max_bytes }).unwrap();
        Self { disk, store, history, clock }
    }

    fn after_power_cut(&self, seed: u64) -> Self {
        Self::on(self.disk.reboot(seed), self.clock, None)
    }

    fn recorder(&self, name: &str) -> Recorder {
        self.history.recorder(stream(name), None, Overlap::Never)
    }

    /// Returns whether it has committed.
    fn checkpoint(&self) -> bool {
        self.history.snapshot();
        self.history.sync();
        self.store.transact(|transaction| self.history.write(transaction)).map(|()| self.history.committed()).is_ok()
    }

    /// Records the readings with these numbers, with a checkpoint after every `step` of them.
    fn fill(&self, recorder: &Recorder, numbers: std::ops::Range<i64>, step: usize) {
        for first in numbers.clone().step_by(step) {
            recorder.record_input(&readings(first..numbers.end.min(first + step as i64)));
            assert!(self.checkpoint());
        }
    }

    /// The numbers of the readings, and the damage.
    fn read(&self, name: &str, selection: Selection) -> (Vec<i64>, Vec<Damage>) {
        let mut numbers = Vec::new();
        let mut damage = Vec::new();
        let mut reader = self.history.read(&stream(name), selection);
        for outcome in &mut reader {
            match outcome {
                Ok(batch) => numbers.extend(batch.events().map(|it| it.row.get("seq").unwrap().as_i64().unwrap())),
                Err(found) => damage.push(found),
            }
        }
        assert_eq!(reader.progress().done, reader.progress().total);
        (numbers, damage)
    }

    fn all(&self, name: &str) -> Vec<i64> {
        let (numbers, damage) = self.read(name, Selection::default());
        assert_eq!(damage, []);
        numbers
    }

    fn segments(&self) -> Vec<PathBuf> {
        let files = &self.history.0.files;
        files.list().unwrap().into_iter().map(|number| files.path(number)).collect()
    }

    fn segment_bytes(&self) -> u64 {
        self.segments().iter().map(|path| self.disk.open(path, false).unwrap().length().unwrap()).sum()
    }
}

fn stream(name: &str) -> Series {
    Series::Stream(name.into())
}

fn numbers(range: std::ops::Range<i64>) -> Vec<i64> {
    range.collect()
}

/// Sensor rows that are about 100 bytes of JSON each, one a millisecond.
fn readings(numbers: std::ops::Range<i64>) -> Batch {
    let shape = Shape::of(["deviceId", "ts", "temperature", "humidity", "status", "seq"]);
    let mut batch = Batch::default();
    for seq in numbers {
        let mut chance = Rng::with_seed(seq as u64);
        let device = format!("d{:06}", chance.u32(..1000));
        let topic = format!("plant/{device}/readings").into();
        let meta = Arc::new(Meta::Mqtt { topic, qos: 1, message_id: seq as u16, properties: None, retained: None });
        batch.begin_result();
        batch.stage(Value::Str(device.into()));
        batch.stage(Value::Whole(START + seq));
        batch.stage(Value::Float(f64::from(chance.u32(2000..4000)) / 100.0));
        batch.stage(Value::Float(f64::from(chance.u32(300..700)) / 10.0));
        batch.stage(Value::Str("ok".into()));
        batch.stage(Value::Whole(seq));
        batch.commit(&shape, Envelope { meta: Some(&meta), ..Envelope::at(START + seq) });
    }
    batch
}

fn any_value(chance: &mut Rng, depth: u8) -> Value {
    let floats = [0.0, -0.0, 21.5, 0.1 + 0.2, -7.125, 1e300, 9.3e18, f64::NAN, f64::INFINITY, f64::MIN_POSITIVE];
    match chance.u8(..if depth == 0 { 10 } else { 12 }) {
        0 => Value::Null,
        1 => Value::Bool(chance.bool()),
        2 => Value::Int([i64::MIN, i64::MAX, 0, chance.i64(..)][chance.usize(..4)]),
        3 => Value::Whole(chance.i64(-5..5)),
        4 => Value::Big(u64::MAX - chance.u64(..2)),
        5 => Value::Float(floats[chance.usize(..floats.len())]),
        6 => Value::Float(f64::from_bits(chance.u64(..))),
        7 => Value::Float(f64::from(chance.i32(..)) / 1000.0),
        8 => Value::Str(["", "ok", "é", "a text that is too long to be inline"][chance.usize(..4)].into()),
        9 => Value::Bytes(vec![chance.u8(..2); chance.usize(..3)].into()),
        10 => Value::Array((0..chance.u8(..4)).map(|_| any_value(chance, depth - 1)).collect()),
        _ => Value::Object(Arc::new(any_row(chance, depth - 1))),
    }
}

fn any_row(chance: &mut Rng, depth: u8) -> Row {
    let names = &["a", "b", "A", "c"][chance.usize(..=4)..];
    Row::from_pairs(names.iter().map(|name| (*name, any_value(chance, depth))))
}

fn any_meta(chance: &mut Rng) -> Option<Arc<Meta>> {
    let topic = format!("t/{}", chance.u8(..2)).into();
    Some(Arc::new(match chance.u8(..3) {
        0 => return None,
        1 => Meta::Memory { topic },
        _ => Meta::Mqtt {
            topic,
            qos: chance.u8(..3),
            message_id: chance.u16(..),
            properties: chance.bool().then(|| any_row(chance, 0)),
            retained: chance.bool().then(|| chance.u64(..2)),
        },
    }))
}

fn any_batch(chance: &mut Rng) -> Batch {
    let mut batch = Batch::default();
    let mut meta = None;
    for _ in 0..chance.u8(1..40) {
        let row = any_row(chance, 3);
        if chance.bool() || matches!(batch.entries().last(), Some(Entry::Fault(_))) {
            meta = any_meta(chance);
            batch.begin_result();
        }
        let kind = if chance.bool() { RowKind::Delete } else { RowKind::Upsert };
        let envelope = Envelope { time: START + chance.i64(0..1000), kind, meta: meta.as_ref() };
        match chance.u8(..12) {
            0 => batch.push_fault(RowError::new("no JSON")),
            1 => batch.push_fault(RowError::new("too deep").of(row.view())),
            _ => batch.push(EventRef { row: row.view(), envelope }),
        }
    }
    batch
}

/// Each entry by itself, in a form that tells every type and bit apart.
fn exactly(batch: &Batch) -> Vec<Vec<u8>> {
    let saved = |entry: Entry<'_>| {
        let mut single = Batch::default();
        single.push_entry(entry);
        let mut writer = StateWriter::default();
        writer.put(&matches!(entry, Entry::Row { starts_result: true, .. }));
        writer.put(&single);
        writer.into_bytes()
    };
    batch.entries().map(saved).collect()
}

#[tokio::test(start_paused = true)]
async fn any_rows_come_back_exactly_from_the_buffer_the_tail_and_the_segments() {
    let mut chance = Rng::with_seed(1);
    let rig = Rig::new();
    let recorder = rig.recorder("s");
    let read = |rig: &Rig| -> Vec<_> {
        rig.history.read(&stream("s"), Selection::default()).flat_map(|batch| exactly(&batch.unwrap())).collect()
    };
    let mut expected = Vec::new();
    for round in 0..200 {
        let batch = any_batch(&mut chance);
        recorder.record_input(&batch);
        expected.extend(exactly(&batch));
        if round % 50 == 3 {
            assert!(read(&rig) == expected, "round {round}");
        }
        if round % 2 == 1 {
            assert!(rig.checkpoint());
        }
    }
    assert!(!rig.segments().is_empty());
    assert!(read(&rig.after_power_cut(0)) == expected);
}

#[test]
fn changed_columns_never_panic() {
    let mut encoder = Encoder::default();
    any_batch(&mut Rng::with_seed(3)).entries().take(12).for_each(|entry| encoder.push(entry, START));
    let columns = encoder.to_part(0, 0).columns;
    let decodes = |bytes: Vec<u8>| {
        let Ok(mut decoder) = Decoder::new(bytes) else { return false };
        (0..decoder.remaining()).all(|_| decoder.read(&mut Batch::default(), &ALL_TIMES).is_ok())
    };
    assert!(decodes(columns.clone()));
    for at in 0..columns.len() {
        assert!(!decodes(columns[..at].to_vec()));
        for flipped in [0x01, 0x0a, 0xff] {
            let mut changed = columns.clone();
            changed[at] ^= flipped;
            decodes(changed);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reading_takes_under_20_bytes_however_few_come_between_checkpoints() {
    for step in [1, 100, 3000] {
        let rig = Rig::new();
        rig.fill(&rig.recorder("s"), 0..3000, step);
        let index = rig.history.0.index.lock();
        let rows: u64 = index.segments.values().flat_map(|segment| &segment.extents).map(|extent| extent.rows).sum();
        assert!(rows > 1500 && rig.segment_bytes() <= 20 * rows, "{step}: {} for {rows}", rig.segment_bytes());
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_rows_cost_a_checkpoint_no_sync_and_a_thousand_series_one_file() {
    let rig = Rig::new();
    let recorders: Vec<_> = (0..1000).map(|number| rig.recorder(&format!("s{number}"))).collect();
    rig.fill(&recorders[0], 0..2, 1);
    let before = rig.disk.syncs();
    rig.fill(&recorders[0], 2..12, 1);
    assert_eq!(rig.disk.syncs() - before, 10);
    assert!(!rig.history.has_changed());

    for number in 100..108 {
        recorders[1..].iter().for_each(|recorder| recorder.record_input(&readings(number..number + 1)));
        assert!(rig.checkpoint());
    }
    assert_eq!(rig.segments().len(), 1);
    assert_eq!(rig.after_power_cut(0).all("s999"), numbers(100..108));
}

#[tokio::test(start_paused = true)]
async fn after_a_power_cut_at_any_sync_history_ends_at_a_checkpoint() {
    for seed in 0..24 {
        let mut rig = Rig::new();
        assert!(rig.checkpoint());
        let mut kept = 0;
        for syncs in [seed, seed / 2] {
            let recorder = rig.recorder("s");
            rig.disk.cut_power_after(syncs);
            let mut committed = kept;
            while !rig.disk.is_off() {
                recorder.record_input(&readings(committed..committed + 700));
                committed += if rig.checkpoint() { 700 } else { 0 };
            }
            rig = rig.after_power_cut(seed);
            let found = rig.all("s");
            kept = found.len() as i64;
            assert!(found == numbers(0..kept) && [committed, committed + 700].contains(&kept), "seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn rows_after_the_cut_and_blocks_that_no_checkpoint_names_are_gone_after_a_crash() {
    let rig = Rig::new();
    let recorder = rig.recorder("s");
    recorder.record_input(&readings(0..3000));
    rig.history.snapshot();
    recorder.record_input(&readings(3000..12_000));
    rig.history.sync();
    rig.store.transact(|transaction| rig.history.write(transaction)).unwrap();
    rig.history.committed();
    rig.history.snapshot();
    rig.history.sync();
    assert_eq!(rig.all("s"), numbers(0..12_000));

    let rig = rig.after_power_cut(0);
    rig.fill(&rig.recorder("s"), 3000..6000, 3000);
    assert_eq!(rig.all("s"), numbers(0..6000));
}

#[tokio::test(start_paused = true)]
async fn a_flood_is_written_between_checkpoints_and_counts_only_after_one() {
    let rig = Rig::new();
    let recorder = rig.recorder("s");
    assert!(rig.checkpoint());
    for seq in 0..50 {
        let text = Value::Str(format!("{seq:02}").repeat(50_000).into());
        let row = Row::from_pairs([("seq", Value::Int(seq)), ("text", text)]);
        recorder.record_input(&Batch::of_rows([&row], Envelope::at(START)));
    }
    // A paused timer moves only once the blocking thread has finished.
    tokio::time::sleep(Duration::from_millis(1)).await;
    assert!(!rig.segments().is_empty());
    assert_eq!(rig.all("s"), numbers(0..50));
    assert_eq!(Rig::on(rig.disk.copy(), rig.clock, None).all("s"), numbers(0..0));
    assert!(rig.checkpoint());
    assert_eq!(rig.after_power_cut(0).all("s"), numbers(0..50));
}

#[tokio::test(start_paused = true)]
async fn a_failed_checkpoint_loses_and_doubles_nothing_and_a_failed_block_is_a_gap() {
    let rig = Rig::new();
    let recorder = rig.recorder("s");
    rig.fill(&recorder, 0..10, 5);
    recorder.record_input(&readings(10..20));
    rig.disk.fail_syncs(1);
    assert!(!rig.checkpoint());
    rig.fill(&recorder, 20..30, 10);
    assert_eq!(Rig::on(rig.disk.copy(), rig.clock, None).all("s"), numbers(0..30));

    rig.fill(&recorder, 30..3000, 3000);
    rig.disk.fail_syncs(1);
    rig.fill(&recorder, 3000..9000, 3000);
    let rig = rig.after_power_cut(0);
    assert_eq!(rig.all("s"), [numbers(0..3000), numbers(6000..9000)].concat());
    let gaps = rig.history.coverage(&stream("s"), Selection::default()).gaps;
    assert_eq!(gaps, [Gap { since: START + 3000, until: START + 6000 }]);
}

#[tokio::test(start_paused = true)]
async fn a_selection_gives_exactly_its_rows() {
    let rig = Rig::new();
    let recorder = rig.recorder("s");
    rig.fill(&recorder, 0..4321, 3000);
    let before = Some(recorder.position());
    rig.fill(&recorder, 4321..12_500, 3000);
    recorder.record_input(&readings(12_500..12_600));
    for (since, until) in [(0, 1), (2999, 3001), (5000, 12_550), (12_599, 20_000)] {
        let selection = Selection { since: Some(START + since), until: Some(START + until), before: None };
        assert_eq!(rig.read("s", selection).0, numbers(since..until.min(12_600)));
    }
    assert_eq!(rig.read("s", Selection { before, ..Selection::default() }).0, numbers(0..4321));

    let mut reader = rig.history.read(&stream("s"), Selection::default());
    reader.skip_unless("ts".into(), |range| range.contains(&&Value::Int(START + 10)));
    assert_eq!(reader.map(|batch| batch.unwrap().len()).sum::<usize>(), 3000);
}

#[tokio::test(start_paused = true)]
async fn damage_costs_only_its_block_and_is_reported() {
    let rig = Rig::new();
    rig.fill(&rig.recorder("s"), 0..9000, 3000);
    let [path] = &rig.segments()[..] else { panic!("one segment holds them all") };
    let length = rig.segment_bytes();
    let lost = |harm: &dyn Fn(&dyn DiskFile)| {
        let disk = rig.disk.copy();
        harm(&*disk.open(path, false).unwrap());
        let rig = Rig::on(disk, rig.clock, None);
        let (found, damage) = rig.read("s", Selection::default());
        assert_eq!(damage.iter().map(|it| it.rows).collect::<Vec<_>>(), [3000]);
        assert_eq!(rig.history.usage().damaged_segments, 1);
        found
    };
    assert_eq!(lost(&|file| file.write(20, b"junk").unwrap()), numbers(3000..9000));
    let in_the_middle = lost(&|file| file.write(length / 2, b"junk").unwrap());
    assert_eq!(in_the_middle, [numbers(0..3000), numbers(6000..9000)].concat());
    assert_eq!(lost(&|file| file.set_length(length - 100).unwrap()), numbers(0..6000));
}

#[tokio::test(start_paused = true)]
async fn each_series_expires_by_its_own_retention_and_not_by_a_step_of_the_clock() {
    let settable = SettableClock::new(START);
    let rig = Rig::on(SimulatedDisk::default(), Clock::Settable(settable), None);
    let long = rig.recorder("long");
    let short = rig.history.recorder(stream("short"), Some(HOUR), Overlap::Never);
    rig.fill(&long, 0..3000, 3000);
    rig.fill(&short, 0..3010, 3000);
    let both = rig.segment_bytes();

    settable.step(30 * 24 * 3_600_000);
    rig.history.tidy(Erasure::WhenWorthwhile).unwrap();
    assert_eq!(rig.all("short").len(), 3010);

    tokio::time::advance(2 * HOUR).await;
    assert_eq!(rig.all("short"), numbers(0..0));
    rig.history.tidy(Erasure::WhenWorthwhile).unwrap();
    assert!(rig.segment_bytes() < both * 2 / 3);
    assert_eq!(rig.all("long"), numbers(0..3000));

    drop(short);
    tokio::time::advance(WEEK).await;
    rig.history.tidy(Erasure::WhenWorthwhile).unwrap();
    assert_eq!(rig.history.usage().bytes, 0);
    assert_eq!(rig.history.series(), [stream("long")]);
}

#[tokio::test(start_paused = true)]
async fn the_time_that_a_gateway_was_off_is_a_gap_although_it_started_with_its_clock_behind() {
    let rig = Rig::new();
    rig.fill(&rig.recorder("s"), 0..10, 10);
    let settable = SettableClock::new(0);
    let rig = Rig::on(rig.disk.reboot(0), Clock::Settable(settable), None);
    let _recorder = rig.recorder("s");
    settable.step(START + 60_000);
    let gaps = rig.history.coverage(&stream("s"), Selection::default()).gaps;
    assert_eq!(gaps, [Gap { since: START, until: START + 60_000 }]);
}

#[tokio::test(start_paused = true)]
async fn the_oldest_rows_go_at_the_quota() {
    let rig = Rig::on(SimulatedDisk::default(), Clock::virtual_from(START + 100_000), Some(100_000));
    let recorder = rig.history.recorder(stream("s"), None, Overlap::Never);
    rig.fill(&recorder, 0..30_000, 3000);
    let kept = rig.all("s");
    assert!(rig.segment_bytes() <= 100_000 && kept.len() > 6000);
    assert_eq!(kept, numbers(30_000 - kept.len() as i64..30_000));
    assert!(kept[0] > 0);
}

#[tokio::test(start_paused = true)]
async fn history_gives_way_to_a_backlog_and_never_takes_the_reserve() {
    let rig = Rig::on(SimulatedDisk::default(), Clock::virtual_from(START), Some(800_000));
    let recorder = rig.recorder("s");
    rig.fill(&recorder, 0..30_000, 3000);
    let held = rig.segment_bytes();
    // A quarter of so small a disk is its reserve, so nothing is free beyond that.
    rig.disk.set_capacity(rig.disk.used_bytes() * 4 / 3);
    assert!(rig.store.disk_usage().budget_bytes >= held - 1);

    assert!(rig.store.admits_backlog(held / 4));
    let kept = rig.all("s");
    assert!(!kept.is_empty() && kept[0] > 0 && kept.ends_with(&[29_999]));
    assert!(!rig.store.admits_backlog(2 * held));
    assert_eq!(rig.segment_bytes(), 0);

    rig.disk.set_capacity(rig.disk.used_bytes() * 5 / 4);
    rig.fill(&recorder, 30_000..33_000, 3000);
    assert_eq!(rig.segment_bytes(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_series_is_gone_at_once_and_its_recorder_goes_on() {
    let rig = Rig::new();
    let deleted = rig.recorder("deleted");
    rig.fill(&rig.recorder("kept"), 0..3000, 3000);
    rig.fill(&deleted, 0..3010, 3000);
    deleted.record_input(&readings(3010..3020));
    let both = rig.segment_bytes();

    assert!(rig.history.delete(&stream("deleted")));
    rig.fill(&deleted, 5000..5005, 5);
    assert_eq!(rig.all("deleted"), numbers(5000..5005));
    rig.history.tidy(Erasure::Now).unwrap();
    assert!(rig.segment_bytes() < both * 2 / 3);

    let rig = rig.after_power_cut(0);
    assert_eq!(rig.all("deleted"), numbers(5000..5005));
    assert_eq!(rig.all("kept"), numbers(0..3000));
}

#[tokio::test(start_paused = true)]
async fn of_recorders_that_overlap_one_records_at_a_time() {
    let rig = Rig::new();
    let [first, second] = [(); 2].map(|()| rig.history.recorder(stream("s"), None, Overlap::Possible));
    first.record_input(&readings(0..5));
    second.record_input(&readings(0..5));
    drop(first);
    second.record_input(&readings(5..9));
    assert_eq!(rig.all("s"), numbers(0..9));
}

#[tokio::test(start_paused = true)]
async fn a_backup_has_history_unless_it_is_left_out() {
    let rig = Rig::new();
    rig.fill(&rig.recorder("s"), 0..3010, 3000);
    for (scope, expected) in [(BackupScope::All, 3010), (BackupScope::WithoutHistory, 0)] {
        let folder = tempfile::tempdir().unwrap();
        crate::restore(rig.store.backup_of(scope).unwrap().into_reader(), folder.path()).unwrap();
        let store = Store::open(folder.path()).unwrap();
        let history = HistoryStore::open(&store, rig.clock, Bounds { retention: WEEK, max_bytes: None }).unwrap();
        let rows: usize = history.read(&stream("s"), Selection::default()).map(|it| it.unwrap().len()).sum();
        assert_eq!(rows, expected);
        assert_eq!(history.usage().damaged_segments, 0);
    }
}

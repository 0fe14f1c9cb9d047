use std::fs;
use std::sync::atomic::Ordering;

use super::*;
use crate::{SimulatedDisk, Store};

/// Its segments are full at 200 bytes.
const QUOTA: u64 = 1600;

fn open(store: &Store) -> Log {
    store.log("a/../log", QUOTA).unwrap()
}

/// An item's payload and time follow from its position.
fn append(log: &Log) -> u64 {
    let position = log.end();
    log.append(position as i64 * 10, 1, &position.to_le_bytes().repeat(position as usize % 7 + 1))
}

/// The positions from `from` on. A loss shows as `None`.
fn read(log: &Log, from: u64) -> Vec<Option<u64>> {
    let mut reader = log.reader(from);
    let mut found = Vec::new();
    while let Some(records) = Some(reader.read().unwrap()).filter(|records| !records.is_empty()) {
        for record in records.iter().flatten() {
            assert_eq!(
                (record.time, &record.payload[..8]),
                (record.first as i64 * 10, &record.first.to_le_bytes()[..])
            );
        }
        found.extend(records.iter().map(|record| record.ok().map(|record| record.first)));
    }
    found
}

fn check(log: &Log, from: u64, expected: std::ops::Range<u64>) {
    assert_eq!(read(log, from), expected.map(Some).collect::<Vec<_>>());
}

#[test]
fn a_log_is_read_from_any_position_across_reopenings() {
    let store = Store::in_memory();
    for end in (10..=40).step_by(10) {
        let log = open(&store);
        (0..10).for_each(|_| _ = append(&log));
        (0..=end + 1).for_each(|from| check(&log, from, from..end));
    }
}

#[test]
fn a_reader_gets_the_whole_record_that_holds_its_position() {
    let log = Store::in_memory().log("large", u64::MAX).unwrap();
    for bytes in [10, 100_000, 200_000, 600_000, 10] {
        log.append(0, 5, &vec![7; bytes]);
    }
    let mut reader = log.reader(7);
    let mut found = Vec::new();
    while reader.position() < log.end() {
        found.extend(reader.read().unwrap().iter().map(Result::unwrap).map(|it| (it.first, it.payload.len())));
    }
    assert_eq!(found, [(5, 100_000), (10, 200_000), (15, 600_000), (20, 10)]);
}

#[test]
fn trimming_makes_room_and_keeps_the_position() {
    let store = Store::in_memory();
    let log = open(&store);
    while log.has_room() {
        append(&log);
    }
    let end = log.end();
    log.trim(end / 2);
    assert!(log.has_room() && (1..=end / 2).contains(&log.start()));
    check(&log, 0, log.start()..end);
    log.append(0, 1, &[0; 2 * QUOTA as usize]);
    log.trim(end + 1);
    let log = open(&store);
    assert_eq!((log.start(), log.end(), log.bytes_from(0)), (end + 1, end + 1, 0));
}

#[test]
fn the_end_can_be_moved_back_and_on() {
    for position in 0..=20 {
        let store = Store::in_memory();
        let log = open(&store);
        (0..20).for_each(|_| _ = append(&log));
        log.set_end(position).unwrap();
        assert_eq!(open(&store).end(), position);
        append(&log);
        check(&log, 0, 0..position + 1);
        log.set_end(30).unwrap();
        append(&open(&store));
        assert_eq!(read(&open(&store), position), [Some(position), None, Some(30)]);
    }
}

#[test]
fn damage_to_any_byte_costs_one_record_and_a_missing_segment_is_reported() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let log = open(&store);
    (0..7).for_each(|_| _ = append(&log));
    let paths: Vec<_> = log.0.files.list().unwrap().into_iter().map(|first| log.0.files.path(first)).collect();
    assert_eq!(paths.len(), 2);
    for path in &paths {
        let whole = fs::read(path).unwrap();
        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 0x55;
            fs::write(path, changed).unwrap();
            let found = read(&log, 0);
            assert_eq!((found.len(), found.iter().flatten().count()), (7, 6));
            if at % 16 == 0 {
                assert_eq!(read(&open(&store), 0).iter().flatten().count(), 6);
            }
        }
        fs::write(path, whole).unwrap();
    }
    (0..7).for_each(|_| _ = append(&log));
    fs::remove_file(&paths[1]).unwrap();
    assert_eq!(read(&open(&store), 3)[..3], [Some(3), None, Some(7)]);
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_at_any_sync_keeps_all_that_was_synced_and_leaves_no_hole() {
    for seed in 0..400 {
        let mut disk = SimulatedDisk::default();
        let mut chance = fastrand::Rng::with_seed(seed);
        let mut synced = 0;
        let mut trimmed = 0;
        for _ in 0..3 {
            let log = open(&Store::on(&disk));
            assert!(log.end() >= synced && log.start() <= trimmed, "seed {seed}");
            check(&log, 0, log.start()..log.end());
            disk.cut_power_after(seed % 25);
            while !disk.is_off() {
                (0..chance.u8(1..5)).for_each(|_| _ = append(&log));
                _ = log.try_reach(log.end()).await;
                synced = log.synced();
                trimmed = trimmed.max(synced.saturating_sub(chance.u64(..20)));
                log.trim(trimmed);
            }
            disk = disk.reboot(chance.u64(..));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_or_a_failed_sync_only_delays() {
    let disk = SimulatedDisk::default();
    let log = open(&Store::on(&disk));
    for round in 0..12 {
        let synced = log.end();
        disk.is_full.store(true, Ordering::Relaxed);
        let error = log.try_reach(append(&log)).await.unwrap_err().to_string();
        assert!(error.ends_with("free some space on that disk"), "{error}");
        append(&log);
        check(&log, 0, 0..synced);
        disk.fail_syncs(round % 3);
        disk.is_full.store(false, Ordering::Relaxed);
        log.sync_to(log.end()).await;
        assert_eq!(log.failure(), None);
    }
    check(&open(&Store::on(&disk.reboot(0))), 0, 0..24);
}

#[tokio::test(start_paused = true)]
async fn an_idle_log_writes_nothing() {
    let disk = SimulatedDisk::default();
    let store = Store::on(&disk);
    let log = open(&store);
    log.trim(5);
    log.sync().unwrap();
    assert_eq!((disk.syncs(), store.log_names()), (0, Ok(Vec::new())));
    log.sync_to(append(&log)).await;
    let syncs = disk.syncs();
    log.trim(1);
    tokio::time::sleep(std::time::Duration::from_secs(3600)).await;
    assert_eq!((disk.syncs(), store.log_names()), (syncs, Ok(vec!["a/../log".to_owned()])));
}

#[tokio::test(start_paused = true)]
async fn a_sync_comes_as_soon_as_it_is_needed_and_no_sooner() {
    let disk = SimulatedDisk::default();
    disk.delay_syncs();
    let log = Store::on(&disk).input_log("log", u64::MAX).unwrap();
    let millis_to_sync = async |ask: fn(&Log, u64)| {
        let start = tokio::time::Instant::now();
        ask(&log, append(&log));
        log.reach(log.end()).await;
        start.elapsed().as_millis()
    };
    assert_eq!(millis_to_sync(|_, _| ()).await, 0, "a quiet log does not wait");
    assert_eq!(millis_to_sync(|_, _| ()).await, 4000);
    assert_eq!(millis_to_sync(Log::sync_soon).await, 250);
    assert_eq!(millis_to_sync(Log::hurry).await, 0);

    // A kill leaves what was written, which here is what a second handle on the same disk finds.
    append(&log);
    tokio::time::sleep(Duration::from_millis(300)).await;
    assert_eq!((log.synced(), Store::on(&disk).log("log", u64::MAX).unwrap().end()), (4, 5));
}

#[tokio::test(start_paused = true)]
async fn a_compressed_log_keeps_what_was_synced_through_failures_and_power_cuts() {
    for seed in 0..40 {
        let mut disk = SimulatedDisk::default();
        disk.delay_syncs();
        let mut chance = fastrand::Rng::with_seed(seed);
        let mut synced = 0;
        for _ in 0..3 {
            let log = Store::on(&disk).input_log("log", 40_000).unwrap();
            assert!(log.end() >= synced, "seed {seed}");
            let from = chance.u64(..=log.end());
            check(&log, from, from..log.end());
            disk.fail_syncs(seed % 3);
            for _ in 0..20 {
                (0..chance.u8(..60)).for_each(|_| _ = append(&log));
                tokio::time::sleep(Duration::from_millis(chance.u64(..1000))).await;
            }
            synced = log.synced();
            assert!(synced > 0 && log.bytes() < 30 * log.end(), "a record takes about 70 bytes by itself");
            disk = disk.reboot(chance.u64(..));
        }
    }
}

use std::collections::VecDeque;
use std::fs;
use std::sync::atomic::Ordering;

use brooklet_core::data::Text;
use tempfile::{TempDir, tempdir};

use super::*;

fn on_disk() -> (TempDir, Store) {
    let folder = tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    (folder, store)
}

fn set_rule(store: &Store, name: &str, value: Option<&str>) -> Result<(), StoreError> {
    store.write([(Section::Rules, name.to_owned(), value.map(Vec::from))])
}

/// Every file below a folder, with its contents.
fn files(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry.unwrap().path();
        match fs::read(&path) {
            Ok(contents) => found.push((path, contents)),
            Err(_) => found.extend(files(&path)),
        }
    }
    found.sort();
    found
}

fn segment_files(folder: &TempDir) -> Vec<(PathBuf, Vec<u8>)> {
    let mut found = files(&folder.path().join("store/spill"));
    found.retain(|(path, _)| path.extension().is_some());
    found
}

/// Pops everything. A loss shows as `None`.
fn drain(queue: &mut SpillQueue<u64>) -> Vec<Option<u64>> {
    let items = std::iter::from_fn(|| queue.pop()).map(Result::ok).collect();
    assert!(queue.is_empty());
    items
}

/// Three items of this size fit in memory.
const LARGE: usize = 300_000;

#[test]
fn values_survive_a_reopening() {
    let (folder, store) = on_disk();
    for (name, value) in [("b", Some("2")), ("../a", Some("1")), ("c", Some("3")), ("c", None)] {
        set_rule(&store, name, value).unwrap();
    }
    drop(store);
    let store = Store::open(folder.path()).unwrap();
    assert_eq!(store.list(Section::Rules), Ok(vec![("../a".into(), "1".into()), ("b".into(), "2".into())]));
    assert_eq!(store.get(Section::Rules, "b"), Ok(Some("2".into())));
    assert_eq!(store.get(Section::Settings, "b"), Ok(None));
}

#[test]
fn a_second_server_is_refused_until_the_first_has_gone() {
    let (folder, store) = on_disk();
    assert_eq!(Store::open(folder.path()).err(), Some(StoreError::InUse { folder: folder.path().into() }));
    drop(store);
    assert!(Store::open(folder.path()).is_ok());
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let folder = tempdir().unwrap();
    fs::create_dir(folder.path().join("store")).unwrap();
    fs::write(folder.path().join("store/format-version"), "3\n").unwrap();
    let before = files(folder.path());
    let refusal = StoreError::NewerFormat { folder: folder.path().into(), found: 3, known: 2 };
    assert_eq!(Store::open(folder.path()).err(), Some(refusal));
    assert_eq!(files(folder.path()), before);
}

#[test]
fn an_older_format_stays_marked_as_such_until_it_is_upgraded() {
    let (folder, store) = on_disk();
    assert_eq!(store.format_version(), FORMAT_VERSION);
    drop(store);
    fs::write(folder.path().join("store/format-version"), "1\n").unwrap();

    let copy = tempdir().unwrap();
    restore(Store::backup_folder(folder.path(), crate::BackupScope::All).unwrap().into_reader(), copy.path()).unwrap();
    let store = Store::open(copy.path()).unwrap();
    assert_eq!(store.format_version(), 1);
    store.mark_upgraded().unwrap();
    assert_eq!(store.format_version(), FORMAT_VERSION);
    drop(store);
    assert_eq!(Store::open(copy.path()).unwrap().format_version(), FORMAT_VERSION);
}

#[test]
fn a_damaged_database_is_refused_and_left_as_it_is() {
    let (folder, store) = on_disk();
    set_rule(&store, "a", Some("1")).unwrap();
    drop(store);
    let path = folder.path().join("store/brooklet.redb");
    let whole = fs::read(&path).unwrap();
    for contents in [&[][..], b"not a database", &whole[..100], &whole[..5000]] {
        fs::write(&path, contents).unwrap();
        let error = Store::open(folder.path()).err().unwrap().to_string();
        assert!(error.contains("brooklet.redb is damaged") && error.contains("backup"), "{error}");
        assert_eq!(fs::read(&path).unwrap(), contents);
    }
}

#[test]
fn a_file_is_no_data_folder() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("data"), "").unwrap();
    let error = Store::open(&folder.path().join("data")).err().unwrap().to_string();
    assert!(error.ends_with("--data must name a folder, not a file"), "{error}");
}

#[test]
fn an_idle_store_writes_nothing() {
    let (folder, store) = on_disk();
    let before = files(folder.path());
    store.write([]).unwrap();
    store.list(Section::Rules).unwrap();
    let mut queue = store.spill_queue("idle", 1 << 20).unwrap();
    queue.push(1, LARGE).unwrap();
    assert_eq!(drain(&mut queue), [Some(1)]);
    queue.persist().unwrap();
    assert_eq!(files(folder.path()), before);
}

#[test]
fn writing_works_again_once_a_full_disk_has_room() {
    let folder = tempdir().unwrap();
    let (store, is_full) = Store::fillable(folder.path());
    set_rule(&store, "before", Some("1")).unwrap();
    is_full.store(true, Ordering::Relaxed);
    for _ in 0..2 {
        let error = set_rule(&store, "during", Some("2")).unwrap_err().to_string();
        assert!(error.contains("/brooklet.") && error.ends_with("free some space on that disk"), "{error}");
    }
    is_full.store(false, Ordering::Relaxed);
    set_rule(&store, "after", Some("3")).unwrap();
    assert_eq!(store.list(Section::Rules), Ok(vec![("after".into(), "3".into()), ("before".into(), "1".into())]));
}

#[test]
fn a_power_cut_at_any_sync_keeps_each_transaction_whole_and_all_that_were_answered() {
    for seed in 0..60 {
        let disk = SimulatedDisk::default();
        let store = Store::on(&disk);
        disk.cut_power_after(seed % 20);
        let write =
            |value: &u8| store.write(["a", "b"].map(|it| (Section::Rules, it.into(), Some(vec![*value; 5000]))));
        let answered = (1..).take_while(|value| write(value).is_ok()).count() as u8;

        let store = Store::on(&disk.reboot(seed));
        let [a, b] = ["a", "b"].map(|name| store.get(Section::Rules, name).unwrap().map_or(0, |value| value[4999]));
        assert!(a == b && (answered..=answered + 1).contains(&a), "seed {seed}: {a} and {b} after {answered}");
    }
}

#[test]
fn a_power_cut_at_any_sync_skips_no_item_that_a_queue_had_persisted() {
    for seed in 0..300 {
        let disk = SimulatedDisk::default();
        let mut chance = fastrand::Rng::with_seed(seed);
        let mut queue = Store::on(&disk).spill_queue("q", 800).unwrap();
        disk.cut_power_after(seed % 60);
        let mut pushed = 0u64;
        let mut popped = 0;
        let mut persisted = 0;
        while !disk.is_off() {
            match chance.u8(..10) {
                0..5 => pushed += u64::from(queue.push(pushed, LARGE).is_ok()),
                5..8 => popped += u64::from(queue.pop().is_some()),
                _ => persisted = queue.persist().map_or(persisted, |()| pushed),
            }
        }
        let found = drain(&mut Store::on(&disk.reboot(seed)).spill_queue("q", 800).unwrap());
        let needed = popped..persisted;
        assert!(needed.clone().eq(found.iter().flatten().copied().filter(|it| needed.contains(it))), "seed {seed}");
    }
}

#[test]
fn a_queue_agrees_with_a_deque_across_clean_stops() {
    let (folder, disk) = on_disk();
    for store in [disk, Store::in_memory()] {
        let mut chance = fastrand::Rng::with_seed(7);
        let mut queue = store.spill_queue("rule/out", 600).unwrap();
        let mut model = VecDeque::new();
        let mut refusals = 0;
        for item in 0..3000u64 {
            let is_filling = item / 200 % 2 == 0;
            match chance.u8(..100) {
                0 => {
                    queue.persist().unwrap();
                    assert_eq!(store.has_spilled("rule/out"), !model.is_empty());
                    queue = store.spill_queue("rule/out", 600).unwrap();
                }
                1 => queue.persist().unwrap(),
                2..5 => {
                    queue.push_front(item, LARGE);
                    model.push_front(item);
                }
                5 => {
                    queue.push_past_quota(item, LARGE);
                    model.push_back(item);
                }
                roll if (roll < 70) == is_filling => match queue.push(item, LARGE) {
                    Ok(()) => model.push_back(item),
                    Err(refused) => {
                        assert!(matches!(refused, Refused::Full(_)) && !model.is_empty());
                        assert_eq!(refused.into_item(), item);
                        refusals += 1;
                    }
                },
                _ => assert_eq!(queue.pop(), model.pop_front().map(Ok)),
            }
            assert_eq!(queue.len(), model.len());
        }
        assert!(refusals > 0);
        assert_eq!(drain(&mut queue), model.into_iter().map(Some).collect::<Vec<_>>());
    }
    assert_eq!(fs::read_dir(folder.path().join("store/spill")).unwrap().count(), 0);
}

#[test]
fn the_disk_stays_within_the_quota_and_is_reclaimed_while_draining() {
    let (folder, store) = on_disk();
    let used = || segment_files(&folder).iter().map(|(_, contents)| contents.len()).sum::<usize>();
    let mut queue = store.spill_queue("q", 8000).unwrap();
    while queue.push(Text::from("x".repeat(83)), LARGE).is_ok() {}
    assert_eq!((queue.len(), used()), (83, 8000));
    (0..43).for_each(|_| drop(queue.pop()));
    assert_eq!((queue.len(), used()), (40, 4000));
}

#[test]
fn a_crash_keeps_what_had_spilled() {
    let (_folder, store) = on_disk();
    let mut queue = store.spill_queue("q", 1 << 20).unwrap();
    (0..6).for_each(|item| queue.push(item as u64, LARGE).unwrap());
    queue.sync().unwrap();
    drop(queue);
    assert_eq!(drain(&mut store.spill_queue("q", 1 << 20).unwrap()), [Some(3), Some(4), Some(5)]);
}

#[test]
fn damage_to_any_byte_is_reported_and_costs_one_item() {
    let (folder, store) = on_disk();
    let mut queue = store.spill_queue("q", 1 << 20).unwrap();
    (0..3).for_each(|item| queue.push(item, 8).unwrap());
    queue.persist().unwrap();
    let (path, whole) = segment_files(&folder).remove(0);
    let check = |contents: &[u8], expected: &[Option<u64>]| {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        let mut queue = store.spill_queue("q", 1 << 20).unwrap();
        queue.push(9, 8).unwrap();
        assert_eq!(drain(&mut queue), [expected, &[Some(9)]].concat());
    };
    let record_bytes = whole.len() / 3;
    for at in 0..whole.len() {
        let mut changed = whole.clone();
        let mut expected = vec![Some(0), Some(1), Some(2)];
        changed[at] ^= 0x55;
        expected[at / record_bytes] = None;
        check(&changed, &expected);
        check(&whole[..at], &expected[..at.div_ceil(record_bytes)]);
    }

    // Cut between two records, behind the back of an open queue.
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, &whole[..record_bytes]).unwrap();
    assert_eq!(drain(&mut queue), [Some(0), None]);
}

#[test]
fn a_failed_spill_gives_the_item_back_and_a_later_one_works() {
    let (folder, store) = on_disk();
    let obstacle = folder.path().join("store/spill");
    let mut queue = store.spill_queue("q", 1 << 20).unwrap();
    (0..3).for_each(|item| queue.push(item, LARGE).unwrap());
    fs::write(&obstacle, "").unwrap();
    assert!(matches!(queue.push(3, LARGE), Err(Refused::Disk(3, _))));
    assert!(queue.persist().is_err());
    fs::remove_file(&obstacle).unwrap();
    queue.push(3, LARGE).unwrap();
    assert_eq!(drain(&mut queue), [0, 1, 2, 3].map(Some));
}

#[test]
fn any_name_stays_inside_the_store_and_is_removed_by_its_prefix() {
    let (folder, disk) = on_disk();
    let names = ["r1/../../../x".to_owned(), format!("r1/{}\0", "é".repeat(300)), "r10/a".into(), "R1/a".into()];
    for store in [disk, Store::in_memory()] {
        for name in &names {
            let mut queue = store.spill_queue(name, 100).unwrap();
            queue.push(1u64, 8).unwrap();
            queue.persist().unwrap();
        }
        store.remove_spill_queues("r1/").unwrap();
        assert_eq!(names.each_ref().map(|name| store.has_spilled(name)), [false, false, true, true]);
    }
    assert_eq!(segment_files(&folder).len(), 2);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

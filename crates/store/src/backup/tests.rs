use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use super::*;
use crate::{FORMAT_VERSION, Section, SimulatedDisk};

fn archive(version: u64, parts: impl IntoIterator<Item = Part>) -> Vec<u8> {
    let mut writer = Writer::new(version);
    parts.into_iter().for_each(|part| writer.put(part));
    writer.bytes
}

fn with_entries(entries: &[&str]) -> Vec<u8> {
    let files = entries.iter().flat_map(|entry| [Part::File((*entry).to_owned()), Part::Data(b"data".into())]);
    archive(FORMAT_VERSION, files.chain([Part::End]))
}

fn files_of(archive: &[u8]) -> BTreeMap<String, Vec<u8>> {
    let mut files = Vec::<(String, Vec<u8>)>::new();
    let take = |part: &Part| {
        match part {
            Part::File(entry) => files.push((entry.clone(), Vec::new())),
            Part::Data(bytes) => files.last_mut().unwrap().1.extend(bytes),
            _ => {}
        }
        Ok(())
    };
    unpack(Reader::new(archive).unwrap(), take).unwrap();
    files.into_iter().collect()
}

/// Restoring fails with these words, and leaves nothing behind.
#[track_caller]
fn check_refused(archive: &[u8], words: &str) {
    let home = tempfile::tempdir().unwrap();
    let error = restore(archive, &home.path().join("new/data")).unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
    assert_eq!(std::fs::read_dir(home.path()).unwrap().count(), 0, "after {error}");
}

#[test]
fn a_backup_has_the_files_as_they_were_whatever_happens_to_them_meanwhile() {
    for seed in 0..20 {
        let store = Store::in_memory();
        let mut chance = fastrand::Rng::with_seed(seed);
        let names = ["a", "b/c", "b/d", "e"];
        let disk = store.disk();
        let path = |name| store.0.root.join(name);
        let mut before = BTreeMap::new();
        for name in names {
            let mut bytes = vec![0; chance.usize(..700_000) * chance.usize(..4).min(1)];
            chance.fill(&mut bytes);
            disk.write(&path(name), &bytes).unwrap();
            before.insert(name.to_owned(), bytes);
        }
        let mut backup = store.backup().unwrap();
        let mut archive = Vec::new();
        assert!(matches!(store.backup(), Err(BackupError::Busy)));
        loop {
            for _ in 0..3 {
                let one = path(names[chance.usize(..4)]);
                let other = path(names[chance.usize(..4)]);
                let file = disk.open(&one, true).unwrap();
                match chance.u8(..12) {
                    0 => disk.remove(&path("b")),
                    1 => disk.rename(&one, &other),
                    2 => file.set_length(chance.u64(..700_000)),
                    _ => file.write(chance.u64(..700_000), &vec![7; chance.usize(..70_000)]),
                }
                .unwrap();
            }
            let Some(bytes) = backup.next_bytes() else { break };
            archive.extend(bytes);
        }
        assert!(files_of(&archive) == before, "seed {seed}");
        assert!(disk.open(&path("backup-blocks"), false).is_err());
    }
}

#[test]
fn a_store_that_is_written_during_its_backup_comes_back_as_it_was() {
    let home = tempfile::tempdir().unwrap();
    let store = Store::open(&home.path().join("old")).unwrap();
    let set = |value: &[u8]| store.write([(Section::Rules, "rule".to_owned(), Some(value.repeat(9000)))]).unwrap();
    let log = store.log("../log", 1 << 20).unwrap();
    set(b"before");
    log.append(1, 5, b"kept");
    let backup = store.backup().unwrap();
    (0..5).for_each(|_| set(b"after"));
    log.erase().unwrap();

    restore(backup.into_reader(), &home.path().join("new")).unwrap();
    let restored = Store::open(&home.path().join("new")).unwrap();
    assert_eq!(restored.get(Section::Rules, "rule").unwrap(), Some(b"before".repeat(9000)));
    assert_eq!(restored.log("../log", 1 << 20).unwrap().end(), 5);
}

#[test]
fn a_disk_with_no_room_for_changed_blocks_costs_the_backup_and_says_so() {
    let disk = SimulatedDisk::default();
    let store = Store::on(&disk);
    store.disk().write(Path::new("/file"), b"old").unwrap();
    let backup = store.backup().unwrap();
    disk.is_full.store(true, Ordering::SeqCst);
    store.disk().remove(Path::new("/file")).unwrap();
    assert!(verify(backup.into_reader()).unwrap_err().to_string().contains("free some space"));
}

#[test]
fn any_changed_or_missing_byte_is_noticed() {
    let intact = with_entries(&["a", "logs/b"]);
    assert_eq!(verify(&intact[..]).unwrap(), Contents { files: 2, bytes: 8 });
    for position in 0..intact.len() {
        let mut changed = intact.clone();
        changed[position] ^= 0x10;
        assert!(verify(&changed[..]).is_err() && verify(&intact[..position]).is_err(), "at {position}");
    }
    check_refused(&intact[..intact.len() - 1], "it ends early");
    check_refused(&[&intact[..], b"more"].concat(), "goes on after its end");
    check_refused(b"", "not an archive");
}

#[test]
fn only_plain_paths_within_the_folder_are_restored() {
    for entry in
        ["../out", "a/../../out", "/out", "", "a//b", "a/", ".", "a\\b", "c:d", "a\0", "lock", "format-version"]
    {
        check_refused(&with_entries(&["first", entry]), "no place in a data folder");
    }
    check_refused(&with_entries(&["a", "a"]), "two entries");
    check_refused(&with_entries(&["a", "a/b"]), "two entries");
    check_refused(&archive(FORMAT_VERSION, [Part::Data(vec![1]), Part::End]), "outside any file");
    check_refused(
        &archive(FORMAT_VERSION, [Part::File("a".into()), Part::Data(vec![0; 1 << 20])]),
        "cannot be unpacked",
    );
    check_refused(&archive(FORMAT_VERSION + 1, [Part::End]), "run a newer Brooklet");
}

#[test]
fn a_restore_takes_over_from_one_that_was_killed() {
    let data = tempfile::tempdir().unwrap();
    std::fs::create_dir(data.path().join("store.restoring")).unwrap();
    std::fs::write(data.path().join("store.restoring/half"), "made").unwrap();
    restore(&with_entries(&["whole"])[..], data.path()).unwrap();
    let exists = |name| data.path().join(name).exists();
    assert_eq!(["store.restoring", "store/half", "store/whole"].map(exists), [false, false, true]);
}

#[test]
fn a_ticket_works_once_and_only_in_its_own_folder() {
    let data = tempfile::tempdir().unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    let store = Store::open(data.path()).unwrap();
    let other = Store::open(elsewhere.path()).unwrap();
    let ticket = Ticket::new(data.path()).unwrap();
    assert!(!other.redeem(&ticket.code) && !store.redeem("../store/lock"));
    assert!(store.redeem(&ticket.code) && !store.redeem(&ticket.code));
}

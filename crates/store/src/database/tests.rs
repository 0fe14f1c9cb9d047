use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering;

use fastrand::Rng;

use super::Section;
use crate::disk::Disk;
use crate::{SimulatedDisk, Store, StoreError};

/// All that the tests write: some values, and the chunks of one log.
#[derive(Clone, Debug, Default, PartialEq)]
struct Contents {
    values: BTreeMap<String, Vec<u8>>,
    chunks: Vec<Vec<u8>>,
}

fn contents(store: &Store) -> Contents {
    let values = BTreeMap::from_iter(store.list(Section::RuleState).unwrap());
    assert_eq!(store.names(Section::RuleState).unwrap(), Vec::from_iter(values.keys().cloned()));
    let mut chunks = Vec::new();
    let read = store.read_log("log", |chunk| {
        chunks.push(chunk.to_vec());
        Ok(())
    });
    read.unwrap();
    Contents { values, chunks }
}

fn noise(chance: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    chance.fill(&mut bytes);
    bytes
}

/// Makes a random transaction, and the same changes to `expected`.
fn change(store: &Store, expected: &mut Contents, chance: &mut Rng) -> Result<(), StoreError> {
    let name = chance.u8(..4).to_string();
    let value = match (chance.u8(..10), expected.values.get(&name)) {
        (0, _) => None,
        (1, _) => Some(noise(chance, 200_000)),
        (2..6, Some(old)) => Some([&noise(chance, 3), &old[..]].concat()),
        _ => Some(noise(chance, 10).repeat(chance.usize(..600))),
    };
    let chunk = noise(chance, 20);
    let clears = chance.u8(..6) == 0;
    match &value {
        Some(value) => expected.values.insert(name.clone(), value.clone()),
        None => expected.values.remove(&name),
    };
    expected.chunks.retain(|_| !clears);
    expected.chunks.push(chunk.clone());
    store.transact(|transaction| {
        transaction.set(Section::RuleState, &name, value.as_deref())?;
        if clears {
            transaction.clear_log("log")?;
        }
        transaction.append("log", &chunk)
    })
}

#[test]
fn a_power_cut_at_any_sync_keeps_each_transaction_whole_or_not_at_all() {
    for seed in 0..30 {
        let mut chance = Rng::with_seed(seed);
        let mut disk = SimulatedDisk::default();
        let mut committed = Contents::default();
        for _ in 0..2 {
            let store = Store::on(&disk);
            contents(&store);
            disk.cut_power_after(seed);
            let mut attempted = committed.clone();
            while change(&store, &mut attempted, &mut chance).is_ok() {
                committed = attempted.clone();
                assert!(contents(&store) == committed, "seed {seed}");
            }
            disk = disk.reboot(seed);
            let found = contents(&Store::on(&disk.copy()));
            assert!(found == committed || found == attempted, "seed {seed}");
            committed = found;
        }
    }
}

#[test]
fn a_transaction_after_a_failed_one_survives_a_power_cut() {
    for is_full in [false, true] {
        let disk = SimulatedDisk::default();
        let store = Store::on(&disk);
        let set = |name: &str| store.write([(Section::RuleState, name.to_owned(), Some(vec![1]))]);
        ["a", "b"].into_iter().for_each(|name| set(name).unwrap());
        disk.is_full.store(is_full, Ordering::Relaxed);
        disk.fail_syncs((!is_full).into());
        set("failed").unwrap_err();
        disk.is_full.store(false, Ordering::Relaxed);
        ["c", "d"].into_iter().for_each(|name| set(name).unwrap());
        assert_eq!(Store::on(&disk.reboot(0)).names(Section::RuleState).unwrap(), ["a", "b", "c", "d"]);
    }
}

#[test]
fn a_small_change_to_a_large_value_costs_one_sync_of_about_a_page() {
    let disk = SimulatedDisk::default();
    let store = Store::on(&disk);
    let mut chance = Rng::with_seed(1);
    let mut value = noise(&mut chance, 300_000);
    let mut change = || {
        value.insert(chance.usize(..value.len()), 7);
        store.write([(Section::RuleState, "rule".to_owned(), Some(value.clone()))]).unwrap();
    };
    (0..2).for_each(|_| change());
    let syncs = disk.syncs();
    let written = disk.written_bytes();
    (0..20).for_each(|_| change());
    assert_eq!(disk.syncs() - syncs, 20);
    assert!(disk.written_bytes() - written <= 24 * 4096);
    assert!(Store::on(&disk.reboot(0)).get(Section::RuleState, "rule") == Ok(Some(value)));
}

#[test]
fn damage_before_the_end_of_the_journal_is_refused() {
    let disk = SimulatedDisk::default();
    let store = Store::on(&disk);
    for name in ["a", "b", "c"] {
        store.write([(Section::Rules, name.to_owned(), Some(vec![1]))]).unwrap();
    }
    let disk = disk.reboot(0);
    disk.open(Path::new("/brooklet.journal"), false).unwrap().write(20, b"xx").unwrap();
    let error = Store::on(&disk).names(Section::Rules).unwrap_err().to_string();
    assert!(error.starts_with("/brooklet.journal is damaged: a transaction is corrupt; restore"), "{error}");
}

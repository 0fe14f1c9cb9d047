//! A log beside a list of what was appended to it.
//!
//! Whatever the damage, a reader gets only records that were appended, in order, and an error for each
//! gap. A record whose bytes are whole is lost only to a torn last group.

use super::{Log, Record};
use crate::Store;
use crate::fuzz::{damage, holds, payload};

struct Appended {
    first: u64,
    count: u32,
    serial: u16,
    payload: Vec<u8>,
    opens_group: bool,
}

impl Appended {
    fn record(&self) -> Record<'_> {
        Record { first: self.first, count: self.count, time: self.serial.into(), payload: &self.payload }
    }

    fn framed(&self) -> Vec<u8> {
        let mut framed = Vec::new();
        super::entry::Frame { record: self.record(), opens_group: self.opens_group, is_pack: false }.write(&mut framed);
        framed
    }
}

/// The steps `a`ppend a group, `t`rim, move the `e`nd, `o`pen again, `r`ead, or do damage.
pub fn play(quota: u64, steps: &[[u8; 4]]) -> usize {
    let store = Store::in_memory();
    let mut log = store.log("log", quota).unwrap();
    let mut appended = Vec::<Appended>::new();
    let mut serial = 0;
    let mut found = 0;
    // A record that was copied to another place may hide those that it now stands before.
    let mut is_damaged = false;
    let mut has_strays = false;
    for &step in steps.iter().chain([b"o...", b"r\0.."]) {
        match step {
            [b'a', records, count, length] => {
                // As while a thread is at work, so that the records gather.
                log.0.state.lock().schedule.busy_since = Some(tokio::time::Instant::now());
                for index in 0..=records % 4 {
                    let first = log.end();
                    let count = u32::from(count % 4) + 1;
                    let payload = payload(serial, length);
                    log.append(serial.into(), count, &payload);
                    appended.push(Appended { first, count, serial, payload, opens_group: index == 0 });
                    serial += 1;
                }
                if log.sync().is_err() {
                    assert!(is_damaged);
                    return found;
                }
                log.0.state.lock().schedule.busy_since = None;
            }
            [b't', position, ..] => log.trim(position.into()),
            [b'e', index, beyond, _] => {
                let position =
                    appended.get(usize::from(index)).map_or(log.end() + u64::from(beyond % 4), |it| it.first);
                if log.set_end(position).is_err() {
                    assert!(is_damaged);
                    return found;
                }
                appended.retain(|it| it.first < position);
                assert_eq!(log.end(), position);
            }
            [b'o', ..] => {
                let is_whole = holds(&log.0.files);
                let end = log.end();
                let proven = appended.iter().rfind(|it| it.opens_group && is_whole(&it.framed()));
                log = store.log("log", quota).unwrap();
                assert!(is_damaged || log.end() == end, "an undamaged log ends at {}, not {end}", log.end());
                assert!(has_strays || proven.is_none_or(|it| log.end() > it.first), "a whole group was cut off");
                appended.retain(|it| it.first < log.end());
                assert_eq!(store.log("log", quota).unwrap().end(), log.end(), "recovering twice moves the end");
            }
            [b'r', from, ..] => match read(&log, from.into(), &appended) {
                Some(serials) => {
                    let is_whole = holds(&log.0.files);
                    let is_due = |it: &&Appended| it.record().end() > log.start().max(from.into());
                    for missing in appended.iter().filter(is_due).filter(|it| !serials.contains(&it.serial)) {
                        assert!(
                            is_damaged && (has_strays || !is_whole(&missing.framed())),
                            "{} is lost",
                            missing.first
                        );
                    }
                    found += serials.len();
                }
                None => assert!(is_damaged),
            },
            _ => {
                let has_struck = damage(&log.0.files, step);
                is_damaged = is_damaged || has_struck;
                has_strays = has_strays || has_struck && step[0] == b'C';
            }
        }
    }
    found
}

/// `None` if a segment cannot be opened.
fn read(log: &Log, from: u64, appended: &[Appended]) -> Option<Vec<u16>> {
    let mut reader = log.reader(from);
    let mut serials = Vec::new();
    let mut next = from.max(log.start());
    let mut was_warned = false;
    while let Some(records) = Some(reader.read().ok()?).filter(|records| !records.is_empty()) {
        for record in records.iter() {
            let Ok(record) = record else {
                was_warned = true;
                continue;
            };
            assert!(appended.iter().any(|it| it.record() == record), "{record:?} is not in the log");
            assert!(record.end() > next, "{record:?} is out of order");
            assert_eq!(record.first > next, was_warned, "a gap and its error must come together, before {record:?}");
            next = record.end();
            was_warned = false;
            serials.push(record.time as u16);
        }
    }
    assert_eq!(next < log.end(), was_warned, "a gap and its error must come together, at the end");
    Some(serials)
}

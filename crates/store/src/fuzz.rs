//! Damages the files of a log or a spill queue in memory, and checks what comes back.
//!
//! The input is `l` or `s`, a byte for the quota, and steps of four bytes: a letter and three numbers.
//! After a `b` it is the bytes of a stored batch instead.

use brooklet_core::data::{Batch, StateReader, StateWriter};
use memchr::memmem;

use super::segments::Segments;
use super::{log, spill};

const MAX_STEPS: usize = 100;

/// Returns how many items came back.
pub fn play(input: &[u8]) -> usize {
    let [kind, quota, steps @ ..] = input else { return 0 };
    let quota = u64::from(*quota) * 64;
    let (steps, _) = steps.as_chunks();
    let steps = &steps[..steps.len().min(MAX_STEPS)];
    match kind {
        b'l' => log::fuzz::play(quota, steps),
        b's' => spill::fuzz::play(quota, steps),
        b'b' => load_batch(&input[1..]),
        _ => 0,
    }
}

fn load_batch(bytes: &[u8]) -> usize {
    let Ok(batch) = StateReader::new(bytes).get::<Batch>() else { return 0 };
    let mut saved = StateWriter::default();
    saved.put(&batch);
    let again: Batch = StateReader::new(saved.as_bytes()).get().unwrap();
    let rows = |batch: &Batch| batch.events().map(|event| event.row.to_row()).collect::<Vec<_>>();
    assert_eq!((again.len(), rows(&again)), (batch.len(), rows(&batch)));
    batch.len()
}

/// `length` bytes that no other `serial` gives, if there are two or more.
pub(super) fn payload(serial: u16, length: u8) -> Vec<u8> {
    serial.to_le_bytes().into_iter().cycle().take(2 + usize::from(length)).collect()
}

/// Does to one segment what the step says. False if it says nothing, or there is no segment.
///
/// It `F`lips bits, `Z`eroes a stretch, `T`runcates, appends `G`arbage, `D`eletes, or `C`opies the
/// last segment over a part of it, as a write that went astray would.
pub(super) fn damage(files: &Segments, [kind, which, place, amount]: [u8; 4]) -> bool {
    let numbers = files.list().unwrap();
    let Some(&number) = numbers.iter().rev().cycle().nth(which.into()) else { return false };
    let mut contents = files.read(number).unwrap();
    let at = (usize::from(place) + usize::from(which >> 6) * 256) % contents.len().max(1);
    let rest = contents[at..].iter_mut();
    let count = usize::from(amount);
    match kind {
        b'F' => rest.take(1).for_each(|byte| *byte ^= amount),
        b'Z' => rest.take(count).for_each(|byte| *byte = 0),
        b'T' => contents.truncate(at),
        b'G' => contents.extend(std::iter::repeat_n(place, count)),
        b'C' => rest.zip(files.read(numbers[numbers.len() - 1]).unwrap()).take(count).for_each(|(to, from)| *to = from),
        b'D' => return files.delete(number).is_ok(),
        _ => return false,
    }
    files.disk().write(&files.path(number), &contents).is_ok()
}

/// Whether some segment holds these bytes.
pub(super) fn holds(files: &Segments) -> impl Fn(&[u8]) -> bool + use<> {
    holds_once_read(files, std::convert::identity)
}

/// Whether some segment holds these bytes, after `decode` has turned what is stored into its contents.
pub(super) fn holds_once_read(files: &Segments, decode: fn(Vec<u8>) -> Vec<u8>) -> impl Fn(&[u8]) -> bool + use<> {
    let segments: Vec<_> = files.list().unwrap().into_iter().map(|it| decode(files.read(it).unwrap())).collect();
    move |framed| segments.iter().any(|contents| memmem::find(contents, framed).is_some())
}

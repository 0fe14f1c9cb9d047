use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::data::{Batch, Entry, Envelope, Row, RowError, Value};
use brooklet_store::Store;

use super::*;

fn rows(values: impl IntoIterator<Item = Value>) -> Item {
    let rows: Vec<_> = values.into_iter().map(|value| Row::from_pairs([("n", value)])).collect();
    Item::Rows(Arc::new(Batch::of_rows(&rows, Envelope::at(0))))
}

fn reader(capacity: usize, policy: FullPolicy, store: &Store) -> Reader {
    let inbox = Inbox::new("slow", ["demo".into()], capacity);
    inbox.spill_to(store.spill_queue("inbox", 1 << 20).unwrap(), false);
    Reader { inbox, input: 0, policy, equality: None }
}

fn send(reader: &Reader, numbers: std::ops::Range<i64>, backpressure: BackpressureMode) -> PendingBackpressure {
    let mut pending = PendingBackpressure::default();
    numbers.for_each(|number| reader.deliver(rows([Value::Int(number)]), backpressure, &mut pending));
    pending
}

fn drain(inbox: &Inbox) -> Vec<String> {
    let mut deliveries = VecDeque::new();
    while !inbox.is_empty() {
        inbox.take(&mut deliveries);
    }
    let batches = deliveries.iter().filter_map(|it| if let Item::Rows(batch) = &it.item { Some(batch) } else { None });
    let text = |entry| match entry {
        Entry::Row { event, .. } => event.row.values[0].to_string(),
        Entry::Fault(error) => format!("!{error}"),
        other => format!("{other:?}"),
    };
    batches.flat_map(|batch| batch.entries()).map(text).collect()
}

async fn must_wait(pending: &mut PendingBackpressure, blocked_on: &BlockedOn) -> bool {
    tokio::time::timeout(Duration::from_secs(1), pending.wait_for_capacity(blocked_on)).await.is_err()
}

#[tokio::test(start_paused = true)]
async fn a_full_inbox_makes_its_sender_wait_and_is_named() {
    let reader = reader(2, FullPolicy::Block, &Store::in_memory());
    let blocked_on = BlockedOn::default();
    let mut pending = send(&reader, 0..2, BackpressureMode::WhileBusy);
    assert!(must_wait(&mut pending, &blocked_on).await);
    assert_eq!(blocked_on.lock().as_deref(), Some("slow"));
    assert_eq!(drain(&reader.inbox), ["0", "1"]);
    assert!(!must_wait(&mut pending, &blocked_on).await);
    assert_eq!(*blocked_on.lock(), None);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_inbox_spills_in_order_and_holds_up_only_a_source_of_its_own() {
    let reader = reader(2, FullPolicy::Block, &Store::in_memory());
    let blocked_on = BlockedOn::default();
    let mut pending = send(&reader, 0..2, BackpressureMode::WhileBusy);
    reader.inbox.set_stalled(true);
    assert!(!must_wait(&mut pending, &blocked_on).await);
    assert!(!must_wait(&mut send(&reader, 2..4, BackpressureMode::WhileBusy), &blocked_on).await);
    assert!(must_wait(&mut send(&reader, 4..5, BackpressureMode::Endless), &blocked_on).await);
    assert_eq!(reader.inbox.depth(), (2, 3));
    assert_eq!(drain(&reader.inbox), ["0", "1", "2", "3", "4"]);
}

#[tokio::test(start_paused = true)]
async fn drop_oldest_keeps_the_newest_and_counts_the_rest() {
    let reader = reader(3, FullPolicy::DropOldest, &Store::in_memory());
    assert!(!must_wait(&mut send(&reader, 0..10, BackpressureMode::WhileBusy), &BlockedOn::default()).await);
    assert_eq!(drain(&reader.inbox), ["7", "8", "9"]);
    assert_eq!(reader.inbox.dropped(), 7);
}

#[test]
fn saved_input_comes_before_what_the_next_run_has_queued() {
    let store = Store::in_memory();
    let first = reader(2, FullPolicy::Block, &store);
    drop(send(&first, 1..5, BackpressureMode::None));
    first.inbox.persist([Delivery { input: 0, item: rows([Value::Int(0)]) }].into()).unwrap();

    let next = Reader { inbox: Inbox::new("slow", ["other".into(), "demo".into()], 2), input: 1, ..first };
    drop(send(&next, 5..6, BackpressureMode::WhileBusy));
    next.inbox.spill_to(store.spill_queue("inbox", 1 << 20).unwrap(), false);
    assert_eq!(drain(&next.inbox), ["0", "1", "2", "3", "4", "5"]);
}

#[test]
fn an_indexed_reader_gets_its_rows_and_those_that_it_must_report() {
    let fan_out = FanOut::default();
    let picker = |number| Reader {
        inbox: Inbox::new("pick", ["demo".into()], 100),
        input: 0,
        policy: FullPolicy::Block,
        equality: Some(("n".into(), Value::Int(number))),
    };
    let readers: Vec<_> = (0..10).map(picker).collect();
    readers.iter().for_each(|reader| _ = fan_out.attach(reader.clone(), None));
    fan_out.detach(&readers[9]);

    let mut fault = Batch::default();
    fault.push_fault(RowError::new("torn"));
    let mixed = rows([Value::Whole(3), Value::Null, Value::Float(4.0), "x".into(), Value::Int(3), Value::Int(9)]);
    for item in [mixed, Item::Rows(Arc::new(fault))] {
        fan_out.send(&item, BackpressureMode::WhileBusy, &mut PendingBackpressure::default());
    }
    assert_eq!(drain(&readers[3].inbox), ["3", "x", "3", "!torn"]);
    assert_eq!(drain(&readers[4].inbox), ["4", "x", "!torn"]);
    assert!(readers[9].inbox.is_empty());
    assert_eq!(fan_out.traffic(), Traffic { rows: 6, faults: 1, repaired: 0 });
}

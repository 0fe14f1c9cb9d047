//! Matches orders with their payments, and finds those that were not paid within five seconds.
//!
//! Run it with `cargo run --example interval_join`.

use brooklet::interval_join::{IntervalJoin, JoinKind, JoinSide, JoinedRow, RowEncoding};
use serde_json::{Value, json};

fn main() -> Result<(), brooklet::Error> {
    let config = IntervalJoin::builder()
        .kind(JoinKind::Left)
        .key("id", "order_id")
        .time_columns("ts", "ts")
        .between_millis(0, 5_000)
        .row_encoding(RowEncoding::Compact);

    let mut join = config.build()?;
    feed(&mut join, JoinSide::Left, json!({"id": 1, "item": "pump", "ts": 1_000}))?;
    feed(&mut join, JoinSide::Left, json!({"id": 2, "item": "valve", "ts": 2_000}))?;
    feed(&mut join, JoinSide::Right, json!({"order_id": 1, "amount": 120, "ts": 3_000}))?;

    // The new join knows that the pump is paid for, and that the valve is still waiting.
    let checkpoint = join.checkpoint();
    let mut join = config.build()?;
    join.restore(&checkpoint)?;
    feed(&mut join, JoinSide::Right, json!({"order_id": 2, "amount": 15, "ts": 9_000}))?;

    println!("{:#?}", join.metrics());
    Ok(())
}

fn feed(join: &mut IntervalJoin, side: JoinSide, row: Value) -> Result<(), brooklet::Error> {
    for JoinedRow { left, right, .. } in join.push(side, row)? {
        match (left, right) {
            (Some(order), Some(payment)) => println!("{} was paid with {}", order["item"], payment["amount"]),
            (Some(order), None) => println!("{} was not paid in time", order["item"]),
            (None, _) => {}
        }
    }
    Ok(())
}

use std::time::Duration;

use serde_json::json;

use super::JoinSide::{Left, Right};
use super::*;

fn config() -> IntervalJoinBuilder {
    IntervalJoin::builder().key("k", "k").time_columns("t", "t").within(Duration::from_secs(30))
}

fn push(join: &mut IntervalJoin, side: JoinSide, row: Json) -> Result<Vec<JoinedRow>, String> {
    join.push(side, row).map_err(|error| error.to_string())
}

#[test]
fn rows_come_out_as_they_went_in_with_either_encoding() {
    let left = json!({"k": 7, "t": "1970-01-01T00:00:01Z", "tree": {"a": [2.0, null, u64::MAX, "é"]}, "none": null});
    let right = json!({"k": 7.0, "t": 31_000});
    for encoding in [RowEncoding::CpuFriendly, RowEncoding::Compact] {
        let mut join = config().row_encoding(encoding).build().unwrap();
        push(&mut join, Left, left.clone()).unwrap();
        let expected = JoinedRow { left: left.as_object().cloned(), right: right.as_object().cloned(), time: 31_000 };
        assert_eq!(push(&mut join, Right, right.clone()).unwrap(), [expected]);
        assert_eq!(join.metrics().compact_encodes, if encoding == RowEncoding::Compact { 2 } else { 0 });
    }
}

#[test]
fn the_clock_moves_a_silent_side_on_and_a_checkpoint_keeps_the_silence() {
    let config = config().kind(JoinKind::LeftAnti);
    let mut join = config.build().unwrap();
    push(&mut join, Left, json!({"k": 1, "t": 0})).unwrap();
    assert_eq!(join.advance_clock(1_000_000), []);
    assert_eq!(join.advance_clock(1_040_000), []);

    let mut restored = config.build().unwrap();
    restored.restore(&join.checkpoint()).unwrap();
    assert_eq!(restored.metrics(), join.metrics());
    assert_eq!(restored.advance_clock(9_000_000), []);
    assert_eq!(restored.advance_clock(9_019_999), []);
    assert_eq!(restored.advance_clock(9_020_000).len(), 1);
    assert!(restored.side_stats(Right).is_idle);
    assert_eq!((restored.metrics().unmatched_left, restored.metrics().tracked_keys), (1, 0));
    restored.reset_metrics();
    assert_eq!(restored.metrics(), JoinMetrics::default());
}

#[test]
fn side_statistics_follow_the_clock() {
    let mut join = config().build().unwrap();
    for time in (0..=2_500).step_by(100) {
        join.advance_clock(time);
        push(&mut join, Right, json!({"k": 1, "t": time})).unwrap();
    }
    let expected = SideStats {
        events_received: 26,
        events_this_window: 6,
        write_rate: 10,
        last_event_time: Some(2_500),
        is_idle: false,
        watermark: Some(1_500),
        rows: 26,
    };
    assert_eq!((join.side_stats(Left), join.side_stats(Right)), (SideStats::default(), expected));
}

#[test]
fn bad_settings_rows_and_checkpoints_are_refused() {
    let refusal = |config: IntervalJoinBuilder| config.build().unwrap_err().to_string();
    assert!(refusal(IntervalJoin::builder()).contains("time_columns"));
    assert!(refusal(IntervalJoin::builder().time_columns("t", "t")).contains("within"));
    assert!(refusal(config().key("", "k")).contains("empty"));
    assert!(refusal(config().between_millis(1, 0)).contains("earlier end"));
    assert!(refusal(config().within(Duration::MAX)).contains("100 years"));

    let mut join = config().state_limit(1).build().unwrap();
    let deep = (0..64).fold(json!(1), |inner, _| json!([inner]));
    assert!(push(&mut join, Left, json!({"k": 1})).unwrap_err().contains("missing"));
    assert!(push(&mut join, Left, json!([1])).unwrap_err().contains("JSON object"));
    assert!(push(&mut join, Left, json!({"k": 1, "t": i64::MAX})).unwrap_err().contains("not a time"));
    assert!(push(&mut join, Left, json!({"k": deep, "t": 0})).unwrap_err().contains("64 levels"));
    push(&mut join, Left, json!({"k": 1, "t": 0})).unwrap();
    assert!(push(&mut join, Left, json!({"k": 1, "t": 0})).unwrap_err().contains("state_limit"));

    let mut saved = join.checkpoint();
    let other = config().kind(JoinKind::Full).build().unwrap().restore(&saved);
    assert!(other.unwrap_err().to_string().contains("another join"));
    saved[9] ^= 1;
    assert!(join.restore(&saved).unwrap_err().to_string().contains("damaged"));
    assert_eq!(join.side_stats(Left).rows, 1);
}

#[test]
fn extreme_times_do_not_overflow() {
    let mut join = config().kind(JoinKind::Full).late_tolerance(Duration::MAX).build().unwrap();
    let mut unmatched = 0;
    for (side, clock, time) in [(Left, i64::MIN, -(1i64 << 47)), (Right, i64::MAX, 1 << 47), (Right, i64::MIN, 1 << 47)]
    {
        unmatched += join.advance_clock(clock).len() + join.advance_watermark(side, i64::MIN).len();
        unmatched += push(&mut join, side, json!({"k": null, "t": time})).unwrap().len();
    }
    unmatched += join.advance_watermark(Left, i64::MAX).len() + join.advance_watermark(Right, i64::MAX).len();
    assert_eq!(unmatched, 3);
}

use std::time::Duration;

use brooklet_core::data::{Column, Part, Shape, Value};
use brooklet_expr::{BinaryOp, TimeReader};
use fastrand::Rng;
use jiff::tz::TimeZone;

use super::*;
use crate::operator::asof_join::{self, AsofJoin};

const KINDS: [JoinKind; 8] = {
    use JoinKind::*;
    [Inner, Left, Right, Full, LeftSemi, RightSemi, LeftAnti, RightAnti]
};
const END: Timestamp = 1 << 40;

#[derive(Clone, Copy, Debug)]
struct Input {
    side: Side,
    key: Option<i64>,
    time: Timestamp,
    size: i64,
}

#[derive(Clone, Copy, Debug)]
struct Setup {
    kind: JoinKind,
    bounds: Bounds,
    tolerance: i64,
    /// Whether `ON` also asks that the left size be less than the right.
    has_residual: bool,
}

/// The position of the input that brought it out, and those of its rows.
type Output = (usize, [Option<usize>; 2]);

fn inlets() -> [Inlet; 2] {
    [Part(0), Part(1)].map(|part| {
        let expr = Expr::column_of(part, "time");
        let reader = TimeReader::in_zone(&TimeZone::UTC);
        let time = Some(TimeColumn { expr, reader, written: "time".into(), max_future: None, inherited: None });
        Inlet { time, timing: Timing::Own, keys: vec![Expr::column_of(part, "key")], filter: None }
    })
}

impl Setup {
    fn of(kind: JoinKind, lower: i64, upper: i64) -> Self {
        Self { kind, bounds: Bounds { lower, upper }, tolerance: 0, has_residual: false }
    }

    fn wait_policy(self) -> WaitPolicy {
        WaitPolicy::new(Duration::from_millis(self.tolerance as u64), Some(IDLE_TIMEOUT))
    }

    fn join(self, encoding: Encoding) -> IntervalJoin {
        let size = |part| Expr::column_of(Part(part), "size");
        let design = Design {
            kind: self.kind,
            bounds: self.bounds,
            inlets: inlets(),
            residual: self.has_residual.then(|| Expr::binary(BinaryOp::Less, size(0), size(1))),
            wait_policy: self.wait_policy(),
            encoding,
            keeps_meta: false,
            stamp: Some("stamp".into()),
        };
        IntervalJoin::new(design, Arc::default())
    }

    /// Each side's watermark after each input.
    fn watermarks(self, inputs: &[Input]) -> Vec<[Timestamp; 2]> {
        let step = |marks: &mut [Timestamp; 2], input: &Input| {
            marks[input.side] = marks[input.side].max(input.time - self.tolerance);
            Some(*marks)
        };
        inputs.iter().scan([NEVER; 2], step).chain([[END; 2]]).collect()
    }

    fn brute_force(self, inputs: &[Input]) -> Vec<Output> {
        use JoinKind::*;
        let marks = self.watermarks(inputs);
        let on_time: Vec<_> = (0..inputs.len()).filter(|&at| inputs[at].time >= marks[at][inputs[at].side]).collect();
        let matches = |left: Input, right: Input| {
            (left.side, right.side) == (LEFT, RIGHT)
                && left.key.is_some()
                && left.key == right.key
                && (self.bounds.lower..=self.bounds.upper).contains(&(right.time - left.time))
                && (!self.has_residual || left.size < right.size)
        };
        let mut outputs = Vec::new();
        for &at in &on_time {
            let row = inputs[at];
            let mut alone = [None; 2];
            alone[row.side] = Some(at);
            let is_partner = |&&other: &&usize| matches(row, inputs[other]) || matches(inputs[other], row);
            let mut partners = on_time.iter().filter(is_partner).copied().peekable();
            let last_partner = row.time + if row.side == LEFT { self.bounds.upper } else { -self.bounds.lower };
            match (self.kind, row.side, partners.peek().copied()) {
                (Inner | Left | Right | Full, LEFT, Some(_)) => {
                    outputs.extend(partners.map(|other| (at.max(other), [Some(at), Some(other)])));
                }
                (LeftSemi, LEFT, Some(first)) | (RightSemi, RIGHT, Some(first)) => outputs.push((at.max(first), alone)),
                (Left | Full | LeftAnti, LEFT, None) | (Right | Full | RightAnti, RIGHT, None) => {
                    outputs.push(((at..).find(|&step| marks[step][1 - row.side] > last_partner).unwrap(), alone));
                }
                _ => {}
            }
        }
        outputs.sort_unstable();
        outputs
    }
}

struct Driver {
    shapes: [Arc<Shape>; 2],
    outputs: Vec<Output>,
    mark: Timestamp,
}

impl Driver {
    fn new() -> Self {
        let shape = |part| Shape::new(["at", "key", "time", "size"].map(|name| Column { name: name.into(), part }));
        Self { shapes: [Part(0), Part(1)].map(shape), outputs: Vec::new(), mark: NEVER }
    }

    /// `inputs` are of one side, and the first of them is number `first`.
    fn push(&mut self, join: &mut dyn Operator, first: usize, inputs: &[Input], arrival: Timestamp) {
        let mut batch = Batch::default();
        let mut out = Batch::default();
        for (at, input) in (first..).zip(inputs) {
            batch.stage_all(&[Value::Int(at as i64), input.key.into(), input.time.into(), input.size.into()]);
            batch.commit(&self.shapes[input.side], Envelope::at(arrival));
        }
        join.on_batch(inputs[0].side, &batch, arrival, &mut out).unwrap();
        self.read(first, &out);
    }

    fn finish(mut self, join: &mut dyn Operator, step: usize) -> Vec<Output> {
        let mut batch = Batch::default();
        let mut out = Batch::default();
        batch.push_watermark(END);
        [LEFT, RIGHT].into_iter().for_each(|side| join.on_batch(side, &batch, 0, &mut out).unwrap());
        self.read(step, &out);
        self.outputs
    }

    fn read(&mut self, step: usize, out: &Batch) {
        for entry in out.entries() {
            match entry {
                Entry::Row { event: EventRef { row, .. }, .. } => {
                    let read = |part, name| row.values[row.shape.find_in(part, name)?].as_i64();
                    assert!(read(Part::HIDDEN, "stamp").is_none_or(|time| time >= self.mark), "behind the watermark");
                    self.outputs.push((step, [0, 1].map(|part| read(Part(part), "at").map(|at| at as usize))));
                }
                Entry::Watermark(mark) => self.mark = mark.time,
                other => panic!("unexpected {other:?}"),
            }
        }
    }

    fn wait(&mut self, join: &mut dyn Operator, until: Timestamp) {
        while let Some(deadline) = join.deadline().filter(|&deadline| deadline <= until) {
            let mut out = Batch::default();
            join.on_deadline(deadline, &mut out).unwrap();
            self.read(deadline as usize, &out);
        }
    }
}

fn restored<T: Operator>(old: &T, mut new: T) -> T {
    let mut state = StateWriter::default();
    old.snapshot(&mut state);
    let mut state = StateReader::new(state.as_bytes());
    new.restore(&mut state).unwrap();
    assert!(state.is_finished());
    new
}

/// The sides move at their own paces, with rows out of order and some of them late.
fn random_inputs(rng: &mut Rng, count: usize, keys: i64) -> Vec<Input> {
    let mut clocks = [0; 2];
    let mut side = LEFT;
    let disorder = rng.i64(0..12);
    let next = |_| {
        side ^= usize::from(rng.u8(..3) == 0);
        clocks[side] += rng.i64(0..3);
        let key = (rng.u8(..8) > 0).then(|| rng.i64(0..keys));
        Input { side, key, time: clocks[side] - rng.i64(0..=disorder), size: rng.i64(0..4) }
    };
    (0..count).map(next).collect()
}

#[test]
fn every_kind_matches_a_brute_force_join() {
    for seed in 0..1600 {
        let mut rng = Rng::with_seed(seed);
        // Now and then, enough rows to fill several chunks and to turn a key's list into a tree.
        let (count, width) = if seed % 101 == 0 { (900, 300) } else { (60, 12) };
        let lower = rng.i64(-width..width / 2);
        let setup = Setup {
            tolerance: rng.i64(0..10),
            has_residual: rng.bool(),
            ..Setup::of(KINDS[seed as usize % 8], lower, lower + rng.i64(0..2 * width))
        };
        let keys = rng.i64(1..5);
        let inputs = random_inputs(&mut rng, count, keys);
        let mut encoding = || if rng.bool() { Encoding::Compact } else { Encoding::CpuFriendly };
        let before = encoding();
        let after = encoding();

        let mut join = setup.join(before);
        let mut driver = Driver::new();
        let restore_at = rng.usize(..count);
        for at in 0..count {
            if at == restore_at {
                join = restored(&join, setup.join(after));
            }
            driver.push(&mut join, at, &inputs[at..=at], 0);
        }
        let mut stepwise = driver.finish(&mut join, count);
        assert_eq!((join.state_bytes(), join.key_count()), (0, 0), "seed {seed}");

        let mut join = setup.join(before);
        let mut driver = Driver::new();
        let mut at = 0;
        for run in inputs.chunk_by(|a, b| a.side == b.side) {
            driver.push(&mut join, at, run, 0);
            at += run.len();
        }
        let batched = driver.finish(&mut join, count);
        assert!(batched.iter().map(|it| it.1).eq(stepwise.iter().map(|it| it.1)), "seed {seed}: order differs");

        stepwise.sort_unstable();
        assert_eq!(stepwise, setup.brute_force(&inputs), "seed {seed}: {setup:?}");
    }
}

#[test]
fn an_asof_join_that_waits_matches_a_brute_force_search() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        // No row is late, since a late version may or may not be in time for a row.
        let setup = Setup { tolerance: 12, ..Setup::of(JoinKind::LeftAsof, 0, 0) };
        let gap = rng.i64(0..2);
        let inputs = random_inputs(&mut rng, 120, 3);
        let new = || {
            let inlets = inlets();
            let wait_policy = setup.wait_policy();
            let stamp = Some("stamp".into());
            let design = asof_join::Design { keeps_unmatched: true, gap, waits: true, inlets, wait_policy, stamp };
            AsofJoin::new(design, Arc::default())
        };
        let mut join = new();
        let mut driver = Driver::new();
        let restore_at = rng.usize(..inputs.len());
        for at in 0..inputs.len() {
            if at == restore_at {
                join = restored(&join, new());
            }
            driver.push(&mut join, at, &inputs[at..=at], 0);
        }
        let mut got: Vec<_> = driver.finish(&mut join, 0).into_iter().map(|(_, rows)| rows).collect();
        got.sort_unstable();
        let version = |row: &Input| {
            let fits =
                |it: &Input| it.side == RIGHT && it.key.is_some() && it.key == row.key && it.time <= row.time - gap;
            (0..inputs.len()).filter(|&at| fits(&inputs[at])).max_by_key(|&at| inputs[at].time)
        };
        let lefts = inputs.iter().enumerate().filter(|(_, row)| row.side == LEFT);
        assert_eq!(got, Vec::from_iter(lefts.map(|(at, row)| [Some(at), version(row)])), "seed {seed}");
    }
}

fn rows(side: Side, keys_and_times: impl Iterator<Item = (i64, Timestamp)>) -> Vec<Input> {
    keys_and_times.map(|(key, time)| Input { side, key: Some(key), time, size: 0 }).collect()
}

#[test]
fn a_semi_or_anti_join_meets_each_row_of_a_hot_key_once() {
    for kind in [JoinKind::LeftSemi, JoinKind::LeftAnti] {
        let mut join = Setup::of(kind, -9000, 9000).join(Encoding::CpuFriendly);
        let mut driver = Driver::new();
        for (side, start) in [(LEFT, 0), (RIGHT, 0), (LEFT, 2000)] {
            driver.push(&mut join, 0, &rows(side, (start..start + 2000).map(|time| (7, time))), 0);
        }
        assert_eq!(join.counts().matches, 4000);
    }
}

#[test]
fn a_burst_of_keys_is_forgotten_and_the_keys_that_stay_still_match() {
    let mut join = Setup::of(JoinKind::Inner, 0, 10).join(Encoding::CpuFriendly);
    let mut driver = Driver::new();
    driver.push(&mut join, 0, &rows(LEFT, (0..5000).map(|key| (key, 0)).chain([(4000, 95), (4999, 95)])), 0);
    let full = join.state_bytes();
    driver.push(&mut join, 0, &rows(RIGHT, [(-1, 50)].into_iter()), 0);
    assert_eq!((join.key_count(), join.counts().freed_keys, join.counts().pruned), (2, 4998, 1));
    assert!(join.state_bytes() < full / 20);
    driver.push(&mut join, 1, &rows(RIGHT, [(4999, 100)].into_iter()), 0);
    assert_eq!(driver.finish(&mut join, 0), [(1, [Some(5001), Some(1)])]);
    assert_eq!(join.state_bytes(), 0);
}

#[test]
fn time_spent_waiting_or_stopped_is_not_idleness() {
    let setup = Setup::of(JoinKind::LeftAnti, 0, 5000);
    for is_restarted in [false, true] {
        let mut join = setup.join(Encoding::CpuFriendly);
        let mut driver = Driver::new();
        driver.push(&mut join, 0, &rows(LEFT, [(1, 0)].into_iter()), 0);
        driver.wait(&mut join, 20_000);
        if is_restarted {
            join = restored(&join, setup.join(Encoding::CpuFriendly));
        }
        // For an hour, no deadline is kept.
        join.on_deadline(3_620_000, &mut Batch::default()).unwrap();
        driver.wait(&mut join, 3_700_000);
        let reported_at = if is_restarted { 3_660_000 } else { 3_659_000 };
        assert_eq!(driver.outputs, [(reported_at, [Some(0), None])]);
    }
}

#[test]
fn damaged_state_never_panics() {
    let setup = Setup::of(JoinKind::Full, -5, 5);
    let mut state = StateWriter::default();
    let mut join = setup.join(Encoding::Compact);
    let inputs = random_inputs(&mut Rng::with_seed(1), 12, 2);
    inputs.chunks(1).for_each(|input| Driver::new().push(&mut join, 0, input, 0));
    join.snapshot(&mut state);
    for at in 0..state.as_bytes().len() {
        let mut bytes = state.as_bytes().to_vec();
        let mut join = setup.join(Encoding::Compact);
        assert!(setup.join(Encoding::Compact).restore(&mut StateReader::new(&bytes[..at])).is_err());
        bytes[at] ^= 0xff;
        if join.restore(&mut StateReader::new(&bytes)).is_ok() {
            join.on_deadline(Timestamp::MAX, &mut Batch::default()).unwrap();
        }
    }
}

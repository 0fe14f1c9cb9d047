//! What SQL cannot show: state, and hostile arguments. The rest is in `plan/function_examples.rs`.

use brooklet_core::data::{Envelope, EventRef, Row, RowError, StateReader, StateWriter, Timestamp, Value};
use brooklet_core::settings::Limits;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn event(row: &Row, time: Timestamp) -> EventRef<'_> {
    EventRef { row: row.view(), envelope: Envelope::at(time) }
}

fn by_device(name: &str, args: Vec<Expr>, env: &Environment) -> Analytic {
    let over = Over { partition_by: vec![Expr::column("site"), Expr::column("device")], when: None };
    Analytic::new(Function::find(name).unwrap(), args, over, env).unwrap()
}

fn reading(site: &str, device: impl Into<Value>, v: impl Into<Value>) -> Row {
    Row::from_pairs([("site", site.into()), ("device", device.into()), ("v", v.into())])
}

#[test]
fn partition_keys_do_not_run_together() {
    let env = Environment::default();
    let mut count = by_device("acc_count", vec![Expr::column("v")], &env);
    let rows =
        [reading("a", "bc", 1), reading("ab", "c", 1), reading("a", 7, 1), reading("a", "7", 1), reading("a", 7.0, 1)];
    assert_eq!(rows.map(|row| count.eval(event(&row, 0), &env.at(0)).unwrap()), [1, 1, 1, 1, 2].map(Value::Int));
}

#[test]
fn an_idle_partition_is_forgotten_by_the_times_of_the_rows() {
    let env = Environment { state_ttl: Some(1000), ..Environment::default() };
    let mut count = by_device("acc_count", vec![Expr::column("v")], &env);
    // The clock is far ahead, as it is while a backlog drains.
    let mut step = |device: i64, time| count.eval(event(&reading("a", device, 1), time), &env.at(time * 1000)).unwrap();
    assert_eq!([step(1, 0), step(1, 999), step(2, 1998), step(1, 1999)], [1, 2, 1, 1].map(Value::Int));

    let two_partitions = count.state_bytes();
    for device in 0..1000 {
        count.eval(event(&reading("b", device, 1), 2000 + device * 500), &env.at(0)).unwrap();
        assert!(count.state_bytes() <= 3 * two_partitions);
    }
}

/// Stops and restores one of two copies after `cut` rows, and expects the same of both.
macro_rules! assert_survives_a_restart {
    ($make:expr, $rows:expr, $cut:expr, $env:expr) => {{
        let mut steady = $make;
        let mut restarted = $make;
        for (position, row) in $rows.iter().enumerate() {
            if position == $cut {
                let mut state = StateWriter::default();
                restarted.snapshot(&mut state);
                restarted = $make;
                let mut reader = StateReader::new(state.as_bytes());
                restarted.restore(&mut reader).unwrap();
                assert!(reader.is_finished());
                assert!(restarted.state_bytes() <= steady.state_bytes());
            }
            let event = event(row, position as Timestamp);
            let cx = $env.at(0);
            assert_eq!(restarted.eval(event, &cx), steady.eval(event, &cx));
        }
    }};
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn every_stateful_function_survives_a_restart(
        readings in prop::collection::vec((0..3_i64, prop::option::of(0..4_i64)), 12),
        cut in 0..12_usize,
    ) {
        let env = Environment { state_ttl: Some(4), ..Environment::default() };
        let rows: Vec<_> = readings.into_iter().map(|(device, v)| reading("a", device, v)).collect();
        let v = || Expr::column("v");
        let yes = || Expr::literal(true.into());
        let v_is = |number: i64| Expr::binary(BinaryOp::Equal, v(), Expr::literal(number.into()));
        for function in Function::all().filter(|function| function.role() == Role::Analytic) {
            let args = match function.name {
                "lag" => vec![v(), Expr::literal(2.into()), v()],
                "latest" => vec![v()],
                "changed_col" => vec![yes(), v()],
                "had_changed" => vec![yes(), v(), Expr::row(None)],
                "dedup_trigger" => {
                    let end = || Expr::binary(BinaryOp::Add, v(), Expr::literal(2.into()));
                    vec![v(), end(), end(), Expr::literal(3.into())]
                }
                _ => vec![v(), v_is(1), v_is(3)],
            };
            assert_survives_a_restart!(by_device(function.name, args.clone(), &env), rows, cut, env);
        }
        let args = [Expr::literal("new_".into()), yes(), Expr::row(None)].map(|arg| ("".into(), arg));
        assert_survives_a_restart!(ChangedColumns::new(args.to_vec()).unwrap(), rows, cut, env);
    }
}

fn awkward_values() -> Vec<Value> {
    let untyped = json!([
        null, true, 0, -1, 2, i64::MAX, i64::MIN, u64::MAX, 1.7e308, -5e-324, "", "é%", "$..*", "9999-12-31 23:59:59",
        "0000-01-01", [], [null, 1, "a", [[]]], {}, {"a": {"b": 1}}
    ]);
    let typed = [Value::Int(i64::MIN), Value::Int(-1), Value::Int(0), vec![0xff_u8].into()];
    untyped.as_array().unwrap().iter().map(Value::from_json).chain(typed).collect()
}

/// Runs `expr` on every combination of awkward values in the columns `a`, `b` and `c`.
fn on_awkward_rows(mut expr: Expr, columns: usize, mut judge: impl FnMut(&[Value], Result<Value, RowError>)) {
    let env = Environment { limits: Limits { payload_bytes: 1000, ..Limits::default() }, ..Environment::default() };
    let values = awkward_values();
    let shape = brooklet_core::data::Shape::of(["a", "b", "c"].into_iter().take(columns));
    for combination in 0..values.len().pow(columns as u32) {
        let pick = |column: usize| values[combination / values.len().pow(column as u32) % values.len()].clone();
        let row = Row::new(shape.clone(), (0..columns).map(pick).collect::<Vec<_>>());
        judge(row.view().values, expr.value(event(&row, 0), &env.at(0)));
    }
}

fn is_finite(result: &Result<Value, RowError>) -> bool {
    !matches!(result, Ok(Value::Float(float)) if !float.is_finite())
}

#[test]
fn no_argument_upsets_a_function_and_nulls_are_never_an_error() {
    for function in Function::all().filter(|function| function.role() == Role::Scalar) {
        for count in 0..=3 {
            let args = ["a", "b", "c"].into_iter().take(count).map(Expr::column).collect();
            let Ok(call) = Expr::call(function, args, &Environment::default()) else { continue };
            on_awkward_rows(call, count, |args, result| {
                assert!(is_finite(&result), "{}{args:?}", function.name);
                assert!(result.is_ok() || !args.iter().all(Value::is_null), "{}: {result:?}", function.name);
            });
        }
    }
}

#[test]
fn no_operand_upsets_an_operator_and_a_null_is_never_an_error() {
    use BinaryOp::*;
    let a = || Expr::column("a");
    let b = || Expr::column("b");
    let binary =
        [Add, Subtract, Multiply, Divide, Remainder, BitAnd, BitOr, BitXor, Equal, NotEqual, Less, GreaterOrEqual];
    let others = [
        a().index(b()),
        a().slice(Some(b()), None),
        a().like(b(), false),
        a().in_array(b(), true),
        a().between(b(), b(), true),
    ];
    for expr in binary.map(|operator| Expr::binary(operator, a(), b())).into_iter().chain(others) {
        on_awkward_rows(expr.clone(), 2, |operands, result| {
            assert!(
                is_finite(&result) && (result.is_ok() || !operands.contains(&Value::Null)),
                "{expr:?} on {operands:?}"
            );
        });
    }
}

#[test]
fn a_long_list_is_hashed_without_changing_any_answer() {
    let constants = |count| (0..count).map(|number: i64| Expr::literal((number % 3).into())).collect();
    let answers = |list| {
        let mut answers = Vec::new();
        on_awkward_rows(Expr::column("a").in_list(list, true), 1, |_, result| answers.push(result.ok()));
        answers
    };
    assert_eq!(answers(constants(30)), answers(constants(3)));
}

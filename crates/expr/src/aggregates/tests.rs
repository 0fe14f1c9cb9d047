use brooklet_core::data::{Envelope, StateReader, StateWriter};
use fastrand::Rng;
use serde_json::json;

use super::*;
use crate::Environment;

/// Each aggregate, with each of its settings.
fn calls() -> Vec<(&'static str, Option<Value>)> {
    let settings = |name| match name {
        "percentile_cont" | "percentile_disc" => [0.0, 0.25, 0.75, 1.0].map(|p| Some(Value::Float(p))).to_vec(),
        "last_value" | "deduplicate" => [true, false].map(|flag| Some(flag.into())).to_vec(),
        _ => vec![None],
    };
    FUNCTIONS.iter().flat_map(|function| settings(function.name).into_iter().map(|it| (function.name, it))).collect()
}

fn aggregate(name: &str, setting: Option<Value>) -> Result<Aggregate, ExprError> {
    let args = [Expr::column("v")].into_iter().chain(setting.map(Expr::literal)).collect();
    Aggregate::new(Function::find(name)?, args)
}

fn row(serial: usize, value: Value) -> Row {
    Row::from_pairs([("n", Value::Int(serial as i64)), ("v", value)])
}

fn accumulate(aggregate: &mut Aggregate, rows: &[Row]) -> Result<Accumulator, RowError> {
    let environment = Environment::default();
    let mut accumulator = aggregate.start();
    for row in rows {
        let input = aggregate.read(EventRef { row: row.view(), envelope: Envelope::at(0) }, &environment.at(0))?;
        input.iter().for_each(|value| accumulator.add(value));
    }
    Ok(accumulator)
}

/// The textbook definitions, over all the rows at once.
fn naive(name: &str, setting: Option<&Value>, rows: &[Row]) -> Value {
    let values: Vec<Value> = rows.iter().map(|row| row.get("v").unwrap().clone()).collect();
    let present: Vec<&Value> = values.iter().filter(|value| !value.is_null()).collect();
    let mut numbers: Vec<f64> = values.iter().filter_map(Value::as_f64).collect();
    numbers.sort_by(f64::total_cmp);
    let count = numbers.len() as f64;
    let sum = numbers.iter().sum::<f64>();
    let squares: f64 = numbers.iter().map(|number| (number - sum / count).powi(2)).sum();
    let is_set = setting == Some(&Value::Bool(true));
    let fraction = setting.and_then(Value::as_f64).unwrap_or(0.5);
    let is_new = |position: usize| !values[..position].contains(&values[position]);
    match name {
        "count" => Value::Int(present.len() as i64),
        _ if rows.is_empty() => Value::Null,
        "collect" => values.into(),
        "last_value" if is_set => present.last().copied().cloned().into(),
        "last_value" => values.last().cloned().into(),
        "deduplicate" if is_set => {
            (0..rows.len()).filter(|&at| is_new(at)).map(|at| rows[at].clone().into()).collect::<Vec<Value>>().into()
        }
        "deduplicate" => rows.last().filter(|_| is_new(rows.len() - 1)).cloned().into(),
        _ if present.is_empty() => Value::Null,
        "merge_agg" => Row::from_pairs(present.iter().flat_map(|value| match value {
            Value::Object(object) => object.view().iter().map(|(name, value)| (name, value.clone())),
            _ => unreachable!(),
        }))
        .into(),
        "sum" => sum.into(),
        "avg" => (sum / count).into(),
        "min" => numbers[0].into(),
        "max" => numbers[numbers.len() - 1].into(),
        "var" => (squares / count).into(),
        "stddev" => (squares / count).sqrt().into(),
        "vars" => (count > 1.0).then(|| squares / (count - 1.0)).into(),
        "stddevs" => (count > 1.0).then(|| (squares / (count - 1.0)).sqrt()).into(),
        "percentile_disc" => numbers[(1..).find(|&rank| rank as f64 >= fraction * count).unwrap() - 1].into(),
        "median" | "percentile_cont" => {
            let rank = fraction * (count - 1.0);
            (numbers[rank.floor() as usize] * (1.0 - rank.fract()) + numbers[rank.ceil() as usize] * rank.fract())
                .into()
        }
        _ => panic!("{name} has no reference"),
    }
}

fn random_value(name: &str, rng: &mut Rng) -> Value {
    match rng.u8(..5) {
        0 => Value::Null,
        _ if name == "merge_agg" => Row::from_pairs([(rng.char('a'..='d').to_string(), rng.i64(..9).into())]).into(),
        1 | 2 => Value::Whole(rng.i64(-3..4)),
        _ => Value::Float(rng.f64() * 100.0 - 50.0),
    }
}

#[track_caller]
fn assert_close(got: &Value, want: &Value, what: &str) {
    match (got.as_f64(), want.as_f64()) {
        (Some(got), Some(want)) => assert!((got - want).abs() < 1e-9, "{what}: {got} is not {want}"),
        _ => assert_eq!(got, want, "{what}"),
    }
}

#[test]
fn every_aggregate_agrees_with_its_definition_as_panes_come_and_go() {
    for (name, setting) in calls() {
        let mut aggregate = aggregate(name, setting.clone()).unwrap();
        let mut rng = Rng::with_seed(7);
        let mut moving = Moving::new(&aggregate);
        let mut panes = Vec::new();
        for step in 0..300 {
            if !panes.is_empty() && rng.usize(..12) < panes.len() {
                panes.remove(0);
                moving.pop(&aggregate);
            } else {
                let rows: Vec<Row> =
                    (0..rng.usize(..4)).map(|at| row(step * 4 + at, random_value(name, &mut rng))).collect();
                let pane = accumulate(&mut aggregate, &rows).unwrap();
                moving.push(&aggregate, pane);
                panes.push(rows);
            }
            if rng.u8(..10) == 0 {
                let mut state = StateWriter::default();
                moving.snapshot(&mut state);
                let restored = Moving::restore(&aggregate, &mut StateReader::new(state.as_bytes())).unwrap();
                assert_eq!(restored.bytes(), moving.bytes());
                moving = restored;
            }
            let rows = panes.concat();
            let what = format!("{name} {setting:?} at step {step}");
            let want = naive(name, setting.as_ref(), &rows);
            assert_close(&moving.finish(&aggregate), &want, &what);
            let mut whole = accumulate(&mut aggregate, &rows).unwrap();
            assert_close(&aggregate.finish(&mut whole), &want, &what);
        }
    }
}

fn result(name: &str, setting: Option<Value>, values: impl IntoIterator<Item = Value>) -> String {
    let mut aggregate = aggregate(name, setting).unwrap();
    let rows: Vec<Row> = values.into_iter().map(|value| row(0, value)).collect();
    match accumulate(&mut aggregate, &rows) {
        Ok(mut accumulator) => format!("{:?}", aggregate.finish(&mut accumulator)),
        Err(error) => error.to_string(),
    }
}

#[test]
fn sums_are_exact_and_keep_their_kind() {
    assert_eq!(result("sum", None, [Value::Whole(1 << 53), Value::Whole(1)]), "Whole(9007199254740993)");
    assert_eq!(result("sum", None, [Value::Int(i64::MAX), Value::Int(1)]), "Big(9223372036854775808)");
    assert_eq!(result("sum", None, [Value::Float(f64::MAX), Value::Float(f64::MAX)]), "Null");
    assert_eq!(result("avg", None, [Value::Int(3), Value::Int(4)]), "Float(3.5)");
    assert_eq!(result("avg", None, [Value::Whole(3), Value::Whole(4)]), "Float(3.5)");
    assert_eq!(result("avg", None, [Value::Float(3.0), Value::Int(4)]), "Float(3.5)");
}

#[test]
fn variance_survives_a_large_offset() {
    assert_eq!(result("vars", None, [1.0, 2.0, 3.0].map(|v| Value::Float(1e12 + v))), "Float(1.0)");
}

#[test]
fn a_rank_is_not_rounded_up_by_float_error() {
    assert_eq!(result("percentile_disc", Some(0.07.into()), (1..=100).map(Value::Whole)), "Float(7.0)");
}

#[test]
fn a_huge_value_leaves_no_trace_in_a_moving_sum() {
    let mut sum = aggregate("sum", None).unwrap();
    let mut moving = Moving::new(&sum);
    for number in [1e20, 0.5, 0.25] {
        let pane = accumulate(&mut sum, &[row(0, number.into())]).unwrap();
        moving.push(&sum, pane);
    }
    moving.pop(&sum);
    assert_eq!(moving.finish(&sum), Value::Float(0.75));
}

#[test]
fn text_is_never_the_extreme_of_numbers() {
    for name in ["min", "max"] {
        assert_eq!(result(name, None, ["offline".into(), Value::Whole(3)]), "Whole(3)");
    }
}

#[test]
fn bad_values_and_settings_are_explained() {
    assert_eq!(result("avg", None, ["n/a".into()]), r#"avg(v) needs a number, and got a string ("n/a")"#);
    assert_eq!(result("max", None, [Value::from_json(&json!([1]))]), "max(v) needs a number, and got an array");
    assert_eq!(
        aggregate("percentile_cont", Some(Value::Int(95))).unwrap_err().0,
        "the second argument of percentile_cont must be a constant from 0 to 1, such as 0.95"
    );
}

#[test]
fn the_greatest_datetime_goes_on_from_one_that_was_saved_without_its_time() {
    let reader = TimeReader::new(Some("dd/MM/yyyy"), &jiff::tz::TimeZone::UTC).unwrap();
    let argument = Expr::column("seen").read_as_time(reader.clone());
    let aggregate = Aggregate::new(Function::find("max").unwrap(), vec![argument]).unwrap();
    let mut saved = StateWriter::default();
    saved.put(&Value::from("25/05/2026"));

    let mut accumulator = aggregate.restore(&mut StateReader::new(saved.as_bytes())).unwrap();
    assert_eq!(aggregate.finish(&mut accumulator.clone()), "25/05/2026".into());
    accumulator.add(&with_its_time("04/06/2026".into(), &reader, 0).unwrap());
    assert_eq!(aggregate.finish(&mut accumulator), "04/06/2026".into());
}

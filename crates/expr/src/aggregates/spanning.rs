//! The aggregates that span windows. They keep no state here: the window does, since it outlasts an accumulator.

use brooklet_core::data::{Number, Value};

use crate::{Expr, ExprError, Function, Param};

/// The units of `integral`, each with its milliseconds.
const UNITS: [(&str, i64); 5] = [("ms", 1), ("ss", 1000), ("mi", 60_000), ("hh", 3_600_000), ("dd", 86_400_000)];

/// An aggregate whose groups remember their last reading from earlier windows.
#[derive(Clone, Copy, Debug)]
pub enum Spanning {
    Increase { modulus: Option<Number> },
    TimeWeightedAverage,
    Integral { unit_millis: i64 },
    Duration,
}

impl Spanning {
    /// `None` if the function is no such aggregate. `setting` is its second argument.
    pub(super) fn of(name: &str, setting: Option<&Expr>) -> Result<Option<Self>, ExprError> {
        let constant = setting.and_then(Expr::as_constant);
        Ok(Some(match name {
            "increase" => {
                let modulus = constant.and_then(Value::as_number).filter(|modulus| modulus.to_f64() > 0.0);
                if setting.is_some() && modulus.is_none() {
                    return Err(ExprError("the modulus of increase must be a constant above 0, such as 65536".into()));
                }
                // A modulus such as `power(2, 32)` is a float, and must not make the steps inexact.
                Self::Increase { modulus: modulus.map(|it| it.to_integer().map_or(it, Number::Integer)) }
            }
            "integral" => {
                let written = constant.and_then(Value::as_str).unwrap_or_default();
                let Some((_, unit_millis)) = UNITS.into_iter().find(|(unit, _)| written.eq_ignore_ascii_case(unit))
                else {
                    let example = "integral(kw, hh), which gives kWh";
                    return Err(ExprError(format!("the unit of integral is ms, ss, mi, hh or dd, as in {example}")));
                };
                Self::Integral { unit_millis }
            }
            "time_weighted_avg" => Self::TimeWeightedAverage,
            "duration" => Self::Duration,
            _ => return Ok(None),
        }))
    }

    /// Whether `FILL LINEAR` applies to it.
    pub fn can_interpolate(self) -> bool {
        !matches!(self, Self::Duration)
    }
}

impl Function {
    /// Whether it is an aggregate that spans windows.
    pub fn spans_windows(&self) -> bool {
        FUNCTIONS.iter().any(|function| function.name == self.name)
    }
}

const EACH_SECOND: &str = r#"{"v":10} {"v":40} {"v":40}"#;

pub const FUNCTIONS: &[Function] = &[
    Function::aggregate("increase", &[Param::number("c"), Param::number("modulus").optional()])
        .doc("The sum of a counter's steps, through rollovers at `modulus`, resets and jitter.")
        .given(r#"{"c":65530} {"c":4} {"c":9}"#)
        .example("increase(c, 65536)", "15"),
    Function::aggregate("time_weighted_avg", &[Param::number("v")])
        .doc("The mean of a value that holds from each reading to the next.")
        .given(EACH_SECOND)
        .example("time_weighted_avg(v)", "30"),
    Function::aggregate("integral", &[Param::number("v"), Param::any("unit")])
        .doc("The value times the time for which it held, in `ms`, `ss`, `mi`, `hh` or `dd`.")
        .given(EACH_SECOND)
        .example("integral(v, ss)", "90"),
    Function::aggregate("duration", &[Param::boolean("condition")])
        .doc("The milliseconds for which the condition held. A row that cannot tell changes nothing.")
        .given(EACH_SECOND)
        .example("duration(v > 15)", "2000"),
];

//! The signatures, documentation and examples of the aggregates.

use crate::{Function, Param};

const NUMBER: &[Param] = &[Param::number("e")];
const ANY: &[Param] = &[Param::any("e")];
const NUMBER_AND_FRACTION: &[Param] = &[Param::number("e"), Param::number("p")];

const READINGS: &str = r#"{"v":1} {"v":2} {"v":null} {"v":6}"#;
const SPREAD: &str = r#"{"v":1} {"v":5}"#;
const SAMPLE: &str = r#"{"v":1} {"v":4} {"v":7}"#;

pub const FUNCTIONS: &[Function] = &[
    Function::aggregate("count", ANY)
        .doc("The number of values that are not null. `count(*)` is the number of rows.")
        .given(READINGS)
        .example("count(v)", "3"),
    Function::aggregate("sum", NUMBER)
        .doc("The total. Whole numbers add up exactly.")
        .given(READINGS)
        .example("sum(v)", "9"),
    Function::aggregate("avg", NUMBER)
        .doc("The mean. It keeps its fraction, also of a `BIGINT` column.")
        .given(READINGS)
        .example("avg(v)", "3"),
    Function::aggregate("min", ANY)
        .doc("The least number, string or datetime. Where there are numbers, only they count.")
        .given(READINGS)
        .example("min(v)", "1"),
    Function::aggregate("max", ANY)
        .doc("The greatest number, string or datetime. Where there are numbers, only they count.")
        .given(READINGS)
        .example("max(v)", "6"),
    Function::aggregate("median", NUMBER)
        .doc("The middle value, or the mean of the middle two.")
        .given(READINGS)
        .example("median(v)", "2"),
    Function::aggregate("stddev", NUMBER)
        .doc("The standard deviation of a population.")
        .given(SPREAD)
        .example("stddev(v)", "2"),
    Function::aggregate("stddevs", NUMBER)
        .doc("The standard deviation of a sample; null for fewer than two values.")
        .given(SAMPLE)
        .example("stddevs(v)", "3"),
    Function::aggregate("var", NUMBER).doc("The variance of a population.").given(SPREAD).example("var(v)", "4"),
    Function::aggregate("vars", NUMBER)
        .doc("The variance of a sample; null for fewer than two values.")
        .given(SAMPLE)
        .example("vars(v)", "9"),
    Function::aggregate("percentile_cont", NUMBER_AND_FRACTION)
        .doc("The value at rank `p` × (n − 1), interpolated. `p` is a constant from 0 to 1.")
        .given(READINGS)
        .example("percentile_cont(v, 0.75)", "4"),
    Function::aggregate("percentile_disc", NUMBER_AND_FRACTION)
        .doc("The least value that a share `p` of the values do not exceed. `p` is a constant from 0 to 1.")
        .given(READINGS)
        .example("percentile_disc(v, 0.75)", "6"),
    Function::aggregate("collect", ANY)
        .doc("An array of the values, nulls included. `collect(*)` gives the rows.")
        .given(READINGS)
        .example("collect(v)", "[1,2,null,6]"),
    Function::aggregate("last_value", &[Param::any("e"), Param::boolean("skipNull").optional()])
        .doc("The final value or, with `skipNull`, the final one that is not null.")
        .given(r#"{"v":1} {"v":2} {"v":null}"#)
        .example("last_value(v, true)", "2"),
    Function::aggregate("merge_agg", ANY)
        .doc("One object with the members of all the objects, where the later wins. Other values are skipped.")
        .given(r#"{"a":1,"b":1} {"b":2}"#)
        .example("merge_agg(*)", r#"{"a":1,"b":2}"#),
    Function::aggregate("deduplicate", &[Param::any("e"), Param::boolean("all")])
        .doc("With `all`, the first row for each value of `e`. Without, the newest row if its value is new, else null.")
        .given(r#"{"id":1,"v":5} {"id":1,"v":6} {"id":2,"v":7}"#)
        .example("deduplicate(id, true)", r#"[{"id":1,"v":5},{"id":2,"v":7}]"#),
];

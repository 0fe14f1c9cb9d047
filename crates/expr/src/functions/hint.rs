//! What to suggest in place of a function that does not exist.

use brooklet_core::data::nearest;

use super::Function;

/// Names from other dialects, each with the function that does its job here.
const EQUIVALENTS: [(&str, &str); 12] = [
    ("argmax", "arg_max"),
    ("argmin", "arg_min"),
    ("array_agg", "collect"),
    ("first", "first_value"),
    ("ifnull", "coalesce"),
    ("iif", "if"),
    ("last", "last_value"),
    ("len", "length"),
    ("mean", "avg"),
    ("nvl", "coalesce"),
    ("split_part", "split_value"),
    ("substr", "substring"),
];

/// "; did you mean `avg`?", or nothing: the end of the error for `name`.
pub(super) fn for_unknown(name: &str) -> String {
    let name = name.to_lowercase();
    let equivalent = EQUIVALENTS.iter().find(|(foreign, _)| *foreign == name).map(|(_, own)| *own);
    let near = || nearest(&name, Function::all().flat_map(Function::names)).filter(|near| is_slip(&name, near));
    equivalent.or_else(near).map_or_else(String::new, |known| format!("; did you mean `{known}`?"))
}

/// There are so many short names that two slips lead from almost any short word to one of them.
fn is_slip(written: &str, known: &str) -> bool {
    let allowed = match written.chars().count() {
        0..3 => 0,
        3..8 => 1,
        _ => 2,
    };
    strsim::osa_distance(written, known) <= allowed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_close_name_or_an_equivalent_is_suggested() {
        for (written, known) in
            [("AVGG", "avg"), ("cuont", "count"), ("formattime", "format_time"), ("ifnull", "coalesce")]
        {
            assert_eq!(for_unknown(written), format!("; did you mean `{known}`?"));
        }
        for written in ["week", "rate", "delta", "f", "quarter"] {
            assert_eq!(for_unknown(written), "", "{written}");
        }
        assert!(
            EQUIVALENTS.iter().all(|(foreign, own)| Function::find(foreign).is_err() && Function::find(own).is_ok())
        );
    }
}

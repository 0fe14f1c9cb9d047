//! Keeps `docs/functions.md` in step with the declarations.

use std::collections::HashSet;
use std::fmt::Write as _;

use expect_test::expect_file;

use super::{FAMILIES, Function};

const INTRODUCTION: &str = r#"# Functions

<!-- Generated from crates/expr. After a change there, run: UPDATE_EXPECT=1 cargo test --lib reference -->

- Names match in any case. `*` as an argument is the whole row, as an object.
- A null or missing argument gives null, unless the function says otherwise. An empty array or object is a value.
- Positions count from 0, and in text they count characters. Numbers compare by value: 7 equals 7.0, but not "7".
- A wrong number of arguments, a literal of a wrong type, or a bad constant pattern, path or zone is refused when the
  rule is created. A wrong value in a row fails only that row, as does a result that is infinite.
- No result may pass `limits.payload_bytes` or nest deeper than `limits.json_depth`.

Every example runs as a test: at 2024-02-29 12:34:56.789 in UTC, in the rule `rule1`, on the topic `demo`.
"#;

const NOTES: &[(&str, &str)] = &[
    ("Aggregate", "Each example is one [window](windows.md) of the rows shown."),
    (
        "Time series",
        "These aggregates [span windows](time-series.md#aggregates-that-span-windows). Each example is one window, in\n\
         which each row lasts a second.",
    ),
    (
        "Analytic",
        "These see every row in order, before windows, joins and `WHERE`. A call may end in\n\
         `OVER ([PARTITION BY e, …] [WHEN condition])`: each partition remembers its own rows, and a row that fails\n\
         `WHEN` gets a result but is not remembered. The rule option `stateTtl` forgets a partition that has had no\n\
         row for that long.",
    ),
    ("Rows and columns", "These stand only in the `SELECT` list. A query may have one `unnest` or `extract`."),
    ("Text", "A value from a row that is not text is printed first."),
    (
        "Regular expressions",
        "Patterns are RE2, as in Go: `\\d`, `\\w`, `\\s` and `\\b` are ASCII, and there are no backreferences.\n\
         Double each backslash in an SQL string. One pattern may take `limits.regex_bytes`.",
    ),
    ("Objects", "An array made from an object is in the order of its keys."),
    (
        "Dates and times",
        "A time is a datetime, epoch milliseconds, or text: ISO 8601, the same order with `/`, `.` or no separators,\n\
         `M/d/yyyy`, the date of an HTTP or mail header, a time of day, which means today, or epoch milliseconds in\n\
         digits. Text with an offset such as `+09:00` is shown on that offset's clock, and any other time in the\n\
         engine's zone. That includes text that ends in `Z`, `UTC` or `GMT`, which is an instant.",
    ),
];

const APPENDICES: &str = r#"
## Time patterns

`format_time` and the stream option `TIMESTAMP_FORMAT` take these letters, the name `ISO8601`, or a numeric Go layout
such as `2006-01-02 15:04:05`. `'text'` and `\c` quote. A timestamp that does not fit its pattern is still tried as
ISO 8601. A pattern that ends in a quoted `'Z'` reads and writes UTC.

| Letters | Meaning |
|---|---|
| `yyyy`, `yy` (or `Y`) | Year |
| `M`, `MM`, `MMM`, `MMMM` | Month: 2, 02, Feb, February |
| `d`, `dd` (or `D`) | Day of the month |
| `EEE`, `EEEE` | Day of the week: Thu, Thursday |
| `H`, `HH` | Hour, 0 to 23 |
| `h`, `hh`, `a` | Hour, 1 to 12; AM or PM |
| `m`, `mm`, `s`, `ss` | Minute, second |
| `S` to `SSSSSSSSS` | A dot and that many digits of a second. A dot just before it is the same dot |
| `X`, `XX` or `Z`, `XXX` | Offset: +01, +0100, +01:00 |
| `z` | The engine's zone by name, such as CET; any other as an offset |
| `G` | Era |

## JSON paths

| Step after `$` | Selects |
|---|---|
| `.name`, `["name"]` | A member |
| `[2]`, `[-1]` | An element |
| `[1:3]`, `[::2]` | A slice, with an optional step |
| `.*`, `[*]`, `[0, 2]` | Every member or element, or those listed |
| `..name`, `..[0]` | The same at every depth |
| `[? @.load > 70]` | The members or elements that pass a test |

A test compares paths from `@` or `$`, and constants, by `==`, `!=`, `<`, `<=`, `>` or `>=`, or matches a quoted regular
expression by `=~`. A path alone passes unless it is missing, null or false. Tests combine with `&&`, `||`, `!` and
parentheses.
"#;

fn table_row(function: &Function) -> String {
    let aliases: String = function.names().skip(1).map(|alias| format!(", `{alias}`")).collect();
    let cells = [format!("`{}`{aliases}", function.signature()), function.doc.to_owned(), function.example.to_string()];
    format!("| {} |", cells.map(|cell| cell.replace('|', r"\|")).join(" | "))
}

#[test]
fn the_reference_is_up_to_date() {
    let mut page = INTRODUCTION.to_owned();
    for (title, functions) in FAMILIES {
        writeln!(page, "\n## {title}\n").unwrap();
        for (_, note) in NOTES.iter().filter(|(family, _)| family == title) {
            writeln!(page, "{note}\n").unwrap();
        }
        page += "| Function | Meaning | Example |\n|---|---|---|\n";
        page.extend(functions.iter().map(|function| table_row(function) + "\n"));
    }
    expect_file!["../../../../docs/functions.md"].assert_eq(&(page + APPENDICES));
}

#[test]
fn every_function_has_its_own_names_a_doc_and_an_example() {
    let mut names = HashSet::new();
    for function in Function::all() {
        assert!(function.names().all(|name| names.insert(name)), "{} repeats a name", function.name);
        assert!(function.doc.ends_with('.'), "{} has no doc", function.name);
        assert!(function.example.call.contains(&format!("{}(", function.name)), "{} has no example", function.name);
    }
}

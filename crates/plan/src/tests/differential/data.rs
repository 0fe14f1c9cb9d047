//! Random rows for two streams, `a` and `b`, and a table, `t`.

use fastrand::Rng;
use serde_json::{Map, Value as Json, json};

use super::query::{Query, Shape, Window};

/// Each source with its columns. Only `k` and `ts` are in more than one.
const COLUMNS: [(&str, &[(&str, &str)]); 3] = [
    (
        "a",
        &[
            ("k", "STRING"),
            ("ts", "BIGINT"),
            ("v", "BIGINT"),
            ("x", "FLOAT"),
            ("tag", "STRING"),
            ("arr", "ARRAY(BIGINT)"),
        ],
    ),
    ("b", &[("k", "STRING"), ("ts", "BIGINT"), ("w", "BIGINT"), ("y", "FLOAT")]),
    ("t", &[("k", "STRING"), ("site", "STRING"), ("lim", "BIGINT")]),
];

/// Later than every window that holds a row.
const CLOSING_TIME: i64 = 30_000;

pub struct Data {
    pub is_typed: bool,
    is_scan_table: bool,
    /// Those of the table, and then those of the streams by rising time.
    rows: Vec<(&'static str, Map<String, Json>)>,
}

impl Data {
    pub fn random(rng: &mut Rng) -> Self {
        let mut rows = Vec::new();
        for key in ["p", "q", "r"] {
            let mut row = Map::from_iter([("k".to_owned(), key.into()), ("site".to_owned(), text(rng, ["n", "s"]))]);
            put_or_not(&mut row, "lim", rng.i64(-2..6).into(), rng);
            rows.extend((rng.u8(..5) > 0).then_some(("t", row)));
        }
        let mut time = 10_000;
        for _ in 0..rng.usize(6..18) {
            time += 250 * rng.i64(1..5);
            let (source, values) = match rng.u8(..5) {
                0..3 => {
                    let array: Vec<_> = (0..rng.usize(..4)).map(|_| rng.i64(0..5)).collect();
                    ("a", json!({"v": rng.i64(-3..7), "x": half(rng), "tag": text(rng, ["p", "N"]), "arr": array}))
                }
                _ => ("b", json!({"w": rng.i64(-3..7), "y": half(rng)})),
            };
            let mut row = Map::from_iter([("ts".to_owned(), time.into())]);
            put_or_not(&mut row, "k", text(rng, ["p", "p", "q", "q", "r", "z"]), rng);
            for (name, value) in values.as_object().unwrap() {
                put_or_not(&mut row, name, value.clone(), rng);
            }
            rows.push((source, row));
        }
        Self { is_typed: rng.bool(), is_scan_table: rng.u8(..3) == 0, rows }
    }

    pub fn ddl(&self) -> String {
        let [a, b, t] = COLUMNS.map(|(_, columns)| {
            let declared = columns.iter().filter(|_| self.is_typed).map(|(name, kind)| format!("{name} {kind}"));
            declared.collect::<Vec<_>>().join(", ")
        });
        let table =
            if self.is_scan_table { "TYPE='mqtt', RETAIN_SIZE='9', DATASOURCE='t'" } else { "TYPE='memory', KEY='k'" };
        format!(
            "CREATE STREAM a ({a}) WITH (TIMESTAMP='ts'); CREATE STREAM b ({b}) WITH (TIMESTAMP='ts'); \
             CREATE TABLE t ({t}) WITH ({table})"
        )
    }

    pub fn script(&self, query: &Query) -> String {
        let goes_by_time = matches!(query.window, Window::Tumbling | Window::Hopping);
        let mut lines = Vec::from_iter(goes_by_time.then(|| "option isEventTime".to_owned()));
        lines.extend(self.rows.iter().map(|(source, row)| format!("{source} {}", Json::from(row.clone()))));
        if goes_by_time {
            lines.extend(["a", "b"].map(|stream| format!("{stream} {}", json!({"ts": CLOSING_TIME}))));
        }
        lines.extend((query.shape == Shape::TimeJoin).then(|| "end streams".to_owned()));
        lines.join("\n")
    }

    pub fn sqlite_script(&self) -> String {
        let mut script = String::new();
        for (source, columns) in COLUMNS {
            let names: Vec<_> = columns.iter().map(|(name, _)| *name).collect();
            script += &format!("DROP TABLE IF EXISTS raw_{source}; CREATE TABLE raw_{source} ({});", names.join(", "));
            for (_, row) in self.rows.iter().filter(|(owner, _)| *owner == source) {
                let values: Vec<_> = names.iter().map(|name| literal(row.get(*name).unwrap_or(&Json::Null))).collect();
                script += &format!("INSERT INTO raw_{source} VALUES ({});", values.join(", "));
            }
        }
        script
    }
}

fn text<const N: usize>(rng: &mut Rng, choices: [&str; N]) -> Json {
    choices[rng.usize(..N)].into()
}

/// Halves add up exactly.
fn half(rng: &mut Rng) -> f64 {
    f64::from(rng.i8(-4..12)) / 2.0
}

/// A value is now and then null, and now and then missing.
fn put_or_not(row: &mut Map<String, Json>, name: &str, value: Json, rng: &mut Rng) {
    match rng.u8(..10) {
        0 => {}
        1 => _ = row.insert(name.to_owned(), Json::Null),
        _ => _ = row.insert(name.to_owned(), value),
    }
}

fn literal(value: &Json) -> String {
    match value {
        Json::String(text) => format!("'{text}'"),
        Json::Array(_) => format!("'{value}'"),
        other => other.to_string(),
    }
}

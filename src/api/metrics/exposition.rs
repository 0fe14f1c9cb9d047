//! Prometheus's text format, version 0.0.4.

use std::fmt::{Display, Write};

use indexmap::IndexMap;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Gathers samples in any order, since the format wants those of one metric together.
#[derive(Default)]
pub struct Exposition(IndexMap<String, String>);

impl Exposition {
    /// A metric is a counter if its name ends in `_total`, and otherwise a gauge.
    pub fn add(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: impl Display) {
        self.add_sample(name, help, labels, &value);
    }

    fn add_sample(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: &dyn Display) {
        let position = self.0.get_index_of(name).unwrap_or_else(|| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            self.0.insert_full(name.to_owned(), format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")).0
        });
        let text = &mut self.0[position];
        text.push_str(name);
        for (index, (label, value)) in labels.iter().enumerate() {
            _ = write!(text, "{}{label}=\"", if index == 0 { '{' } else { ',' });
            for character in value.chars() {
                match character {
                    '\\' | '"' => text.extend(['\\', character]),
                    '\n' => text.push_str("\\n"),
                    _ => text.push(character),
                }
            }
            text.push('"');
        }
        _ = writeln!(text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }

    pub fn into_text(self) -> String {
        self.0.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_are_grouped_and_labels_escaped() {
        let mut page = Exposition::default();
        page.add("rows_total", "Rows.", &[("queue", "a\"} 1\nb\\"), ("rule", "r")], 1);
        page.add("depth", "Depth.", &[], 0.5);
        page.add("rows_total", "Rows.", &[("queue", "é")], 2);
        expect_test::expect![[r#"
            # HELP rows_total Rows.
            # TYPE rows_total counter
            rows_total{queue="a\"} 1\nb\\",rule="r"} 1
            rows_total{queue="é"} 2
            # HELP depth Depth.
            # TYPE depth gauge
            depth 0.5
        "#]]
        .assert_eq(&page.into_text());
    }
}

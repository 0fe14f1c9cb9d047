//! Puts delimited lines in the order of the header that their file already has.
//!
//! Rows leave out their null columns, so one run of a rule may meet its columns in another order
//! than the last did. Invariant: a cell goes under its own name, or else after all the named ones.

/// For each cell of a line in the file, where it is in a line of the rule.
pub struct Realignment<'a> {
    sources: Vec<Option<usize>>,
    delimiter: &'a [u8],
    /// Whether the rule has columns that the file has no name for.
    pub has_unnamed: bool,
}

impl<'a> Realignment<'a> {
    /// `None` where the headers have no column in common.
    pub fn new(file_header: &str, rule_header: &str, delimiter: &'a str) -> Option<Self> {
        let delimiter = delimiter.as_bytes();
        let (of_file, of_rule) = (names(file_header, delimiter), names(rule_header, delimiter));
        let mut sources: Vec<_> = of_file.iter().map(|name| of_rule.iter().position(|own| own == name)).collect();
        sources.iter().flatten().next()?;
        sources.extend((0..of_rule.len()).filter(|&at| !of_file.contains(&of_rule[at])).map(Some));
        Some(Self { has_unnamed: sources.len() > of_file.len(), sources, delimiter })
    }

    pub fn apply(&self, lines: &[u8]) -> Vec<u8> {
        let realign = |line| {
            let cells = split(line, self.delimiter);
            let cell = |source: &Option<usize>| source.and_then(|at| cells.get(at).copied()).unwrap_or_default();
            self.sources.iter().map(cell).collect::<Vec<_>>().join(self.delimiter)
        };
        split(lines, b"\n").into_iter().map(realign).collect::<Vec<_>>().join(&b'\n')
    }
}

fn names<'a>(header: &'a str, delimiter: &[u8]) -> Vec<&'a [u8]> {
    let unquoted = |name: &'a [u8]| name.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\"")).unwrap_or(name);
    split(header.as_bytes(), delimiter).into_iter().map(<[u8]>::trim_ascii).map(unquoted).collect()
}

/// Splits outside quotes, which the pieces keep.
fn split<'a>(text: &'a [u8], separator: &[u8]) -> Vec<&'a [u8]> {
    let (mut pieces, mut start, mut in_quotes) = (Vec::new(), 0, false);
    for (at, &byte) in text.iter().enumerate() {
        in_quotes ^= byte == b'"';
        if !in_quotes && at >= start && text[at..].starts_with(separator) {
            pieces.push(&text[start..at]);
            start = at + separator.len();
        }
    }
    pieces.push(&text[start..]);
    pieces
}

//! Random expressions, each written for Brooklet and for SQLite.

use fastrand::Rng;

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Number,
    Text,
    Condition,
}

/// A bit for each of the sources, and one for the elements of `unnest`.
pub type Sources = u8;
pub const A: Sources = 1;
pub const B: Sources = 2;
pub const TABLE: Sources = 4;
pub const ELEMENT: Sources = 8;

#[derive(Clone)]
pub struct Term {
    pub sql: String,
    pub oracle: String,
    pub of: Type,
    pub reads: Sources,
}

/// `Term::oracle` and `Term::sql` with `$0`, `$1`, … for the operands.
struct Pattern {
    gives: Type,
    takes: &'static [Type],
    sql: &'static str,
    /// Empty where it is the same.
    oracle: &'static str,
}

const fn pattern(gives: Type, takes: &'static [Type], sql: &'static str, oracle: &'static str) -> Pattern {
    Pattern { gives, takes, sql, oracle }
}

use Type::{Condition, Number, Text};

const PATTERNS: &[Pattern] = &[
    pattern(Number, &[Number, Number], "($0 + $1)", ""),
    pattern(Number, &[Number, Number], "($0 - $1)", ""),
    pattern(Number, &[Number], "($0 * 2)", ""),
    pattern(Number, &[Number], "abs($0)", ""),
    pattern(Number, &[Number, Number], "coalesce($0, $1)", ""),
    pattern(Number, &[Condition, Number, Number], "CASE WHEN $0 THEN $1 ELSE $2 END", ""),
    pattern(Number, &[Condition, Number], "CASE WHEN $0 THEN $1 END", ""),
    pattern(Number, &[Number, Number], "least($0, $1)", "coalesce(min($0, $1), $0, $1)"),
    pattern(Number, &[Number, Number], "greatest($0, $1)", "coalesce(max($0, $1), $0, $1)"),
    pattern(Number, &[Number], "nullif($0, 0x02)", ""),
    pattern(Number, &[Condition, Number, Number], "if($0, $1, $2)", "iif($0, $1, $2)"),
    pattern(Number, &[Text], "(length($0) << 3 >> 1)", "(coalesce(length($0), 0) << 3 >> 1)"),
    pattern(Text, &[Text, Text], "($0 || $1)", ""),
    pattern(Text, &[Text], "replace($0, 'p', 'qq')", ""),
    pattern(Text, &[Text], "upper($0)", ""),
    pattern(Text, &[Text], "lower($0)", ""),
    pattern(Text, &[Text, Text], "coalesce($0, $1)", ""),
    pattern(Condition, &[Number, Number], "($0 < $1)", "coalesce($0 < $1, 0)"),
    pattern(Condition, &[Number, Number], "($0 >= $1)", "coalesce($0 >= $1, 0)"),
    pattern(Condition, &[Number, Number], "($0 != $1)", "coalesce($0 != $1, 0)"),
    pattern(Condition, &[Text, Text], "($0 = $1)", "coalesce($0 = $1, 0)"),
    pattern(Condition, &[Text, Text], "($0 != $1)", "coalesce($0 != $1, 0)"),
    pattern(Condition, &[Number], "($0 BETWEEN 0 AND 4)", "coalesce($0 BETWEEN 0 AND 4, 0)"),
    pattern(Condition, &[Number], "($0 NOT IN (1, 2, 3))", "coalesce($0 NOT IN (1, 2, 3), 0)"),
    pattern(Condition, &[Number], "($0 IS NOT NULL)", ""),
    pattern(Condition, &[Text], "($0 IS NULL)", ""),
    pattern(Condition, &[Condition], "(NOT $0)", ""),
    pattern(Condition, &[Condition, Condition], "($0 AND $1)", ""),
    pattern(Condition, &[Condition, Condition], "($0 OR $1)", ""),
    pattern(Condition, &[Condition, Condition], "($0 OR $1)", ""),
];

impl Term {
    pub fn new(sql: impl Into<String>, oracle: impl Into<String>, of: Type, reads: Sources) -> Self {
        Self { sql: sql.into(), oracle: oracle.into(), of, reads }
    }

    /// A random expression over `leaves`.
    pub fn random(rng: &mut Rng, of: Type, leaves: &[Self], depth: usize) -> Self {
        let fitting: Vec<_> = leaves.iter().filter(|leaf| leaf.of == of).collect();
        let stops = depth == 0 || rng.u8(..3) == 0;
        match (of, rng.choice(&fitting)) {
            (_, Some(&leaf)) if stops && rng.u8(..6) > 0 => return leaf.clone(),
            (Number, _) if stops => return Self::constant(rng.i8(0..5).to_string(), of),
            (Text, _) if stops => return Self::constant("'p'".to_owned(), of),
            _ => {}
        }
        let is_flat = |pattern: &Pattern| depth > 0 || !pattern.takes.contains(&Condition);
        let patterns: Vec<_> = PATTERNS.iter().filter(|pattern| pattern.gives == of && is_flat(pattern)).collect();
        let pattern = patterns[rng.usize(..patterns.len())];
        let oracle = if pattern.oracle.is_empty() { pattern.sql } else { pattern.oracle };
        let mut term = Self::new(pattern.sql, oracle, of, 0);
        for (position, &takes) in pattern.takes.iter().enumerate() {
            let operand = Self::random(rng, takes, leaves, depth.saturating_sub(1));
            term.sql = term.sql.replace(&format!("${position}"), &operand.sql);
            term.oracle = term.oracle.replace(&format!("${position}"), &operand.oracle);
            term.reads |= operand.reads;
        }
        term
    }

    fn constant(text: String, of: Type) -> Self {
        Self::new(text.clone(), text, of, 0)
    }
}

/// The terms of `leaves` that read only `sources`.
pub fn reading_only(leaves: &[Term], sources: Sources) -> Vec<Term> {
    leaves.iter().filter(|leaf| leaf.reads & !sources == 0).cloned().collect()
}

/// A random aggregate over `leaves`.
pub fn aggregate(rng: &mut Rng, leaves: &[Term]) -> Term {
    let function = ["count", "sum", "avg", "min", "max"][rng.usize(..5)];
    let argument = Term::random(rng, Number, leaves, 1);
    let distinct = if rng.u8(..4) == 0 { "DISTINCT " } else { "" };
    let call = |argument: &str| format!("{function}({distinct}{argument})");
    let mut term = Term::new(call(&argument.sql), call(&argument.oracle), Number, 0);
    if rng.u8(..4) == 0 {
        let filter = Term::random(rng, Condition, leaves, 1);
        term.sql += &format!(" FILTER (WHERE {})", filter.sql);
        term.oracle += &format!(" FILTER (WHERE {})", filter.oracle);
    }
    term
}

/// A random call of an analytic function. For SQLite it is a window function over rows that `order` sorts.
pub fn analytic(rng: &mut Rng, argument: &Term, partition: Option<&Term>, order: &str, may_count: bool) -> Term {
    let value = &argument.oracle;
    let keys = partition.map_or_else(String::new, |key| format!("PARTITION BY {}", key.oracle));
    let over = |end| format!("OVER ({keys} ORDER BY {order} ROWS BETWEEN UNBOUNDED PRECEDING AND {end})");
    // These pass over nulls, which SQLite's own `lag` does not.
    let last_of =
        |end| format!("(json_group_array({value}) FILTER (WHERE {value} IS NOT NULL) {} ->> '$[#-1]')", over(end));
    let (function, oracle) = match rng.u8(..if may_count { 4 } else { 2 }) {
        0 => ("lag", last_of("1 PRECEDING")),
        1 => ("latest", last_of("CURRENT ROW")),
        2 => ("acc_sum", format!("total({value}) {}", over("CURRENT ROW"))),
        _ => ("acc_count", format!("count({value}) {}", over("CURRENT ROW"))),
    };
    let over = partition.map_or_else(String::new, |key| format!(" OVER (PARTITION BY {})", key.sql));
    let reads = argument.reads | partition.map_or(0, |key| key.reads);
    Term::new(format!("{function}({}){over}", argument.sql), oracle, Number, reads)
}

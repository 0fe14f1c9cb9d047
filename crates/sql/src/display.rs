//! Expressions as text that parses back to the same tree.

use std::fmt::{self, Display, Formatter, Write as _};

use brooklet_core::data::Value;

use super::lexer::is_plain_name;
use super::parser::is_reserved;
use super::{Alert, AlertKind, Call, Case, Expr, ExprKind, Lasting, Logic, OrderKey, Over, Wildcard};

/// A name, in backticks if it needs them.
struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let is_plain = is_plain_name(self.0) && !is_reserved(self.0) && !self.0.eq_ignore_ascii_case("null");
        if is_plain { f.write_str(self.0) } else { write!(f, "`{}`", self.0) }
    }
}

fn separated(f: &mut Formatter<'_>, items: impl IntoIterator<Item = impl Display>, separator: &str) -> fmt::Result {
    let mut items = items.into_iter().enumerate();
    items.try_for_each(|(position, item)| write!(f, "{}{item}", if position == 0 { "" } else { separator }))
}

fn literal(f: &mut Formatter<'_>, value: &Value) -> fmt::Result {
    match value {
        Value::Null => f.write_str("NULL"),
        Value::Float(float) => write!(f, "{float:?}"),
        Value::Str(text) => {
            f.write_char('"')?;
            text.chars().try_for_each(|character| match character {
                '"' | '\\' => write!(f, "\\{character}"),
                _ if character.is_control() => write!(f, "\\u{:04x}", u32::from(character)),
                _ => f.write_char(character),
            })?;
            f.write_char('"')
        }
        _ => value.fmt(f),
    }
}

fn not(negated: &bool) -> &'static str {
    if *negated { "NOT " } else { "" }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        use ExprKind as K;
        match &self.kind {
            K::Literal(value) => literal(f, value),
            K::Interval(millis) if millis % 1000 == 0 => write!(f, "INTERVAL '{}' SECOND", millis / 1000),
            K::Interval(millis) => write!(f, "INTERVAL '{millis}' MILLISECOND"),
            K::Name(name) => Quoted(name).fmt(f),
            K::Member { base, name, dotted } => write!(f, "{base}{}{}", if *dotted { "." } else { "->" }, Quoted(name)),
            K::Index { base, index } => write!(f, "{base}[{index}]"),
            K::Slice { base, from, to } => {
                let bound = |bound: &Option<Box<Expr>>| bound.as_ref().map(ToString::to_string).unwrap_or_default();
                write!(f, "{base}[{}:{}]", bound(from), bound(to))
            }
            K::Wildcard(wildcard) => wildcard.fmt(f),
            K::Parenthesised(inner) => write!(f, "({inner})"),
            // Two minus signs in a row would open a comment.
            K::Negate(operand) if matches!(operand.kind, K::Negate(_) | K::Literal(_)) => write!(f, "- {operand}"),
            K::Negate(operand) => write!(f, "-{operand}"),
            K::Not(operand) => write!(f, "NOT {operand}"),
            K::Binary { op, left, right } => write!(f, "{left} {} {right}", op.symbol()),
            K::Logic { op, terms } => separated(f, terms, if *op == Logic::And { " AND " } else { " OR " }),
            K::IsNull { operand, negated } => write!(f, "{operand} IS {}NULL", not(negated)),
            K::Between { operand, low, high, negated } => {
                write!(f, "{operand} {}BETWEEN {low} AND {high}", not(negated))
            }
            K::InList { operand, list, negated } => {
                write!(f, "{operand} {}IN (", not(negated))?;
                separated(f, list, ", ")?;
                f.write_char(')')
            }
            K::InArray { operand, array, negated } => write!(f, "{operand} {}IN {array}", not(negated)),
            K::Like { operand, pattern, negated } => write!(f, "{operand} {}LIKE {pattern}", not(negated)),
            K::Case(case) => case.fmt(f),
            K::Call(call) => call.fmt(f),
        }
    }
}

impl Display for Wildcard {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.source.iter().try_for_each(|source| write!(f, "{}.", Quoted(&source.text)))?;
        f.write_char('*')?;
        if !self.except.is_empty() {
            f.write_str(" EXCEPT(")?;
            separated(f, self.except.iter().map(|name| Quoted(&name.text)), ", ")?;
            f.write_char(')')?;
        }
        if !self.replace.is_empty() {
            f.write_str(" REPLACE(")?;
            separated(f, self.replace.iter().map(|(name, value)| format!("{value} AS {}", Quoted(&name.text))), ", ")?;
            f.write_char(')')?;
        }
        Ok(())
    }
}

impl Display for Case {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("CASE")?;
        self.subject.iter().try_for_each(|subject| write!(f, " {subject}"))?;
        self.branches.iter().try_for_each(|(when, then)| write!(f, " WHEN {when} THEN {then}"))?;
        self.otherwise.iter().try_for_each(|otherwise| write!(f, " ELSE {otherwise}"))?;
        f.write_str(" END")
    }
}

impl Display for Call {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}(", Quoted(&self.function))?;
        f.write_str(if self.is_distinct { "DISTINCT " } else { "" })?;
        separated(f, &self.arguments, ", ")?;
        f.write_char(')')?;
        self.filter.iter().try_for_each(|filter| write!(f, " FILTER (WHERE {filter})"))?;
        self.over.iter().try_for_each(|over| write!(f, " {over}"))
    }
}

impl Display for Over {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut gap = "";
        f.write_str("OVER (")?;
        if !self.partition_by.is_empty() {
            f.write_str("PARTITION BY ")?;
            separated(f, &self.partition_by, ", ")?;
            gap = " ";
        }
        if let Some(when) = &self.when {
            write!(f, "{gap}WHEN {when}")?;
            gap = " ";
        }
        if !self.order_by.is_empty() {
            write!(f, "{gap}ORDER BY ")?;
            separated(f, &self.order_by, ", ")?;
        }
        f.write_char(')')
    }
}

impl Display for OrderKey {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.expr, if self.descending { " DESC" } else { "" })
    }
}

impl Display for Alert {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self.keys.iter().map(ToString::to_string).collect();
        write!(f, "ALERT{}{} WHEN ", if keys.is_empty() { "" } else { " BY " }, keys.join(", "))?;
        match &self.kind {
            AlertKind::Silence { millis } => write!(f, "SILENT FOR {millis}ms"),
            AlertKind::Threshold { raise, raise_after, clear, clear_after, clear_silence } => {
                write!(f, "{raise}{raise_after}")?;
                if let Some(millis) = clear_silence {
                    return write!(f, " CLEAR WHEN SILENT FOR {millis}ms");
                }
                match clear {
                    Some(clear) => write!(f, " CLEAR WHEN {clear}{clear_after}"),
                    None if *clear_after == Lasting::AT_ONCE => Ok(()),
                    None => write!(f, " CLEAR{clear_after}"),
                }
            }
        }
    }
}

/// With a space before it, or nothing.
impl Display for Lasting {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if *self == Self::AT_ONCE {
            return Ok(());
        }
        let amounts = [self.rows.map(|rows| format!("{rows} ROWS")), self.millis.map(|millis| format!("{millis}ms"))];
        write!(f, " FOR {}", amounts.into_iter().flatten().collect::<Vec<_>>().join(" OR "))
    }
}

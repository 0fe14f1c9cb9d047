//! What a planner may ask of an expression.

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Part, Text, Value};

use super::functions::Depends;
use super::node::{Among, Condition, Expr, Node};

/// The functions that can take long over one row, or make a large value of small ones.
const COSTLY_FUNCTIONS: &[&str] = &[
    "array_join",
    "decompress",
    "json_path_exists",
    "json_path_query",
    "json_path_query_first",
    "lpad",
    "regexp_matches",
    "regexp_replace",
    "regexp_substr",
    "repeat",
    "replace",
    "rpad",
    "sequence",
    "split",
];

/// The parts of an event that an expression looks at.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reads {
    pub columns: Vec<(Option<Part>, Text)>,
    pub whole_row: bool,
    pub meta: bool,
    pub event_time: bool,
}

impl Expr {
    pub fn as_constant(&self) -> Option<&Value> {
        match &self.0 {
            Node::Literal(value) | Node::Folded(value) => Some(value),
            _ => None,
        }
    }

    pub(super) fn as_literal(&self) -> Option<&Value> {
        match &self.0 {
            Node::Literal(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_column(&self) -> Option<(Option<Part>, &str)> {
        match &self.0 {
            Node::Column(column) => Some((column.part, &column.name)),
            _ => None,
        }
    }

    /// Whether it is `*`, perhaps with columns erased or replaced, as `EXCEPT` and `REPLACE` do.
    pub(super) fn is_whole_row(&self) -> bool {
        match &self.0 {
            Node::Call(site) if matches!(site.function.name, "erase" | "object_concat") => site.args[0].is_whole_row(),
            node => matches!(node, Node::Row(_)),
        }
    }

    /// Whether it reads the [`Hits`](super::Hits) of its context.
    pub fn is_stateful(&self) -> bool {
        self.depends_on(Depends::Hits)
    }

    /// Whether the same event always gives the same value.
    pub fn is_deterministic(&self) -> bool {
        !self.depends_on(Depends::Hits) && !self.depends_on(Depends::Moment)
    }

    /// Whether one small row can cost it much time or memory.
    pub fn is_costly(&self) -> bool {
        let mut found = false;
        self.visit(&mut |node| {
            found |= matches!(node, Node::Call(site) if site.is_from_catalog() || COSTLY_FUNCTIONS.contains(&site.function.name));
        });
        found
    }

    pub fn reads(&self) -> Reads {
        let mut reads = Reads { event_time: self.depends_on(Depends::EventTime), ..Reads::default() };
        self.visit(&mut |node| match node {
            Node::Column(column) => reads.columns.push((column.part, column.name.clone())),
            Node::Condition(Condition::Threshold(test)) => reads.columns.push((test.0.part, test.0.name.clone())),
            Node::Row(_) => reads.whole_row = true,
            Node::Meta(_) => reads.meta = true,
            _ => {}
        });
        reads.columns.compact_sort();
        reads.columns.dedup();
        reads
    }

    fn depends_on(&self, what: Depends) -> bool {
        let mut found = false;
        self.visit(&mut |node| found |= matches!(node, Node::Call(site) if site.function.depends == what));
        found
    }

    fn visit(&self, visitor: &mut impl FnMut(&Node)) {
        let mut pending = vec![self];
        while let Some(Self(node)) = pending.pop() {
            visitor(node);
            node.add_operands_to(&mut pending);
        }
    }
}

impl Node {
    fn add_operands_to<'a>(&'a self, list: &mut Vec<&'a Expr>) {
        match self {
            Self::Literal(_) | Self::Folded(_) | Self::Column(_) | Self::Row(_) | Self::Meta(_) => {}
            Self::Member(operand, _) | Self::Negate(operand) | Self::Failure(operand) => list.push(operand),
            Self::Index(operands) => list.extend(operands.iter()),
            Self::Slice(slice) => list.extend([&slice.array].into_iter().chain(&slice.from).chain(&slice.to)),
            Self::Arithmetic(operation) => list.extend(&operation.operands),
            Self::Case(case) => {
                list.extend(case.subject.iter().chain(&case.otherwise));
                list.extend(case.arms.iter().flat_map(|(when, then)| [when, then]));
            }
            Self::Coalesce(operands) => list.extend(operands),
            Self::Call(site) => list.extend(&site.args),
            Self::ReadTime(read) => list.push(&read.operand),
            Self::Condition(condition) => condition.add_operands_to(list),
        }
    }
}

impl Condition {
    fn add_operands_to<'a>(&'a self, list: &mut Vec<&'a Expr>) {
        match self {
            Self::Threshold(_) => {}
            Self::Compare(_, operands) => list.extend(operands.iter()),
            Self::All(terms) | Self::Any(terms) => list.extend(terms),
            Self::Not(operand) | Self::IsNull { operand, .. } => list.push(operand),
            Self::Between { operands, .. } => list.extend(operands.iter()),
            Self::In(membership) => {
                list.push(&membership.sought);
                match &membership.among {
                    Among::List(items) => list.extend(items),
                    Among::Array(array) => list.push(array),
                    Among::Set { .. } => {}
                }
            }
            Self::Like(like) => list.extend([&like.text, &like.pattern]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::COSTLY_FUNCTIONS;
    use crate::Function;

    #[test]
    fn each_costly_function_is_listed_under_its_declared_name() {
        for &name in COSTLY_FUNCTIONS {
            assert_eq!(Function::find(name).unwrap().name, name);
        }
    }
}

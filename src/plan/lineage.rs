//! What each piece of a rule's state was made by, so that an edited rule keeps the pieces that still
//! mean the same.
//!
//! Invariant: two pieces have one digest only if the same rows reach them in the same form and are
//! treated alike. The one exception is the number in a threshold: what a window holds was judged by
//! the threshold of its time.

use std::fmt::Write;

use sha2::{Digest as _, Sha256};

use super::PlanOptions;
use super::scope::{Scope, Source};
use crate::data::{Part, Text};
use crate::sql::{BinaryOp, Expr, ExprKind, Select};

pub(super) type Digest = u128;

/// One piece of state.
pub(super) struct Lineage {
    pub holder: Holder,
    pub digest: Digest,
    /// The columns that its rows must have.
    pub needs: Vec<Text>,
    /// The pieces that feed it. It is not kept without them.
    pub after: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum Holder {
    Stage(usize),
    Project,
    /// The rows that wait for a remote lookup.
    Waiting,
}

/// What a stage does, where its kind and its line in `EXPLAIN` say too much or too little.
#[derive(Clone, Default)]
pub(super) struct Traits {
    /// What determines its own state.
    pub own: String,
    /// What more determines the rows that it passes on.
    pub onward: String,
    pub applies_where: bool,
    pub is_grouped: bool,
    pub keeps_no_rows: bool,
}

/// An input or a stage.
pub(super) struct Outline<'a> {
    /// `None` for an input.
    pub kind: Option<&'static str>,
    pub info: &'a str,
    pub traits: Option<&'a Traits>,
    pub is_stateful: bool,
    pub reads_table: bool,
    pub from: Vec<usize>,
}

/// The parts of a query that state can depend on, as text.
pub(super) struct Determinants<'a> {
    select: &'a Select,
    sources: String,
    aggregates: String,
    columns: Vec<Text>,
}

fn joined(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    items.into_iter().fold(String::new(), |mut text, item| {
        _ = write!(text, "{item};");
        text
    })
}

/// The condition without the numbers that it compares by size.
pub(super) fn without_thresholds(condition: Option<&Expr>) -> String {
    let is_number = |expr: &Expr| {
        let unsigned = if let ExprKind::Negate(inner) = &expr.kind { inner } else { expr };
        matches!(&unsigned.kind, ExprKind::Literal(value) if !value.is_null() && value.as_str().is_none())
    };
    let text = |expr: &Expr| if is_number(expr) { "?".to_owned() } else { without_thresholds(Some(expr)) };
    let Some(condition) = condition else { return String::new() };
    let outline = match &condition.kind {
        ExprKind::Binary {
            op: op @ (BinaryOp::Less | BinaryOp::LessOrEqual | BinaryOp::Greater | BinaryOp::GreaterOrEqual),
            ..
        } => format!("{op:?}"),
        ExprKind::Between { negated, .. } => format!("Between {negated}"),
        ExprKind::Logic { op, .. } => format!("{op:?}"),
        ExprKind::Not(_) => "Not".to_owned(),
        ExprKind::Parenthesised(inner) => return text(inner),
        _ => return condition.to_string(),
    };
    format!("{outline}({})", joined(condition.children().into_iter().map(text)))
}

/// A source that is not conformed keeps its rows whole.
fn kept_columns(source: &Source, is_typed: bool, is_whole: bool) -> Vec<Text> {
    let Part(part) = source.part;
    if is_whole {
        return vec![format!("{part} whole").into()];
    }
    let typed = source.used_fields().into_iter().filter(|_| is_typed);
    let typed = typed.map(|field| format!("{part} typed {} {}", field.name, field.data_type));
    let named = source.used_columns().unwrap_or_else(|| vec!["*".into()]);
    let meta = source.uses_meta.then(|| format!("{part} meta"));
    named.iter().map(|name| format!("{part} column {name}")).chain(typed).chain(meta).map(Text::from).collect()
}

impl Lineage {
    /// Whether a piece that was saved with this digest and these columns can stand for this one.
    pub fn accepts(&self, digest: Digest, columns: &[Text]) -> bool {
        let has = |need: &Text| {
            let all = need.split_once(" column ").map(|(part, _)| format!("{part} column *"));
            columns.iter().any(|column| column == need || all.as_deref() == Some(column))
        };
        digest == self.digest && self.needs.iter().all(has)
    }
}

impl<'a> Determinants<'a> {
    /// `form` tells of a source whether it is converted to its types, and whether it stays whole.
    pub fn new(
        select: &'a Select,
        scope: &Scope,
        options: &PlanOptions,
        aggregates: &[String],
        form: impl Fn(&Source) -> (bool, bool),
    ) -> Self {
        let sources = joined(scope.sources.iter().map(|it| format!("{} {}", it.label.text, it.relation.describe())));
        let with = joined(select.with.iter().map(|option| format!("{}={}", option.name.text, option.value)));
        let keeps_meta = scope.joins_by_time && (scope.reads_meta || options.send_meta_to_sink);
        let columns = scope.sources.iter().flat_map(|source| {
            let (is_typed, is_whole) = form(source);
            kept_columns(source, is_typed, is_whole)
        });
        Self {
            select,
            sources: format!("{sources}{with}{:?}", (options.is_event_time, options.join_encoding, keeps_meta)),
            aggregates: joined(aggregates),
            columns: columns.collect(),
        }
    }

    /// `nodes` come after those that feed them, and the last feeds the projection.
    pub fn trace(&self, nodes: &[Outline<'_>], last: usize, is_project_stateful: bool) -> Vec<Lineage> {
        let reads_table = nodes.iter().any(|node| node.reads_table);
        if !(is_project_stateful || reads_table || nodes.iter().any(|node| node.is_stateful)) {
            return Vec::new();
        }
        let (mut pieces, mut stage) = (Vec::new(), 0);
        // For each node, the digest of the rows that leave it, and the nearest pieces up to it.
        let mut outputs: Vec<(Digest, Vec<usize>)> = Vec::new();
        for node in nodes {
            let inputs: Vec<_> = node.from.iter().map(|&from| outputs[from].0).collect();
            let mut after: Vec<_> = node.from.iter().flat_map(|&from| outputs[from].1.clone()).collect();
            let plain = Traits { own: node.info.to_owned(), ..Traits::default() };
            let traits = node.traits.unwrap_or(&plain);
            let digest = match node.kind {
                None => hash(&self.sources, &[outputs.len() as Digest - stage as Digest]),
                Some("preprocessor") => inputs[0],
                Some(kind) => self.digest(&self.describe(kind, traits), &inputs),
            };
            if node.is_stateful {
                let needs = if traits.keeps_no_rows { Vec::new() } else { self.columns.clone() };
                let after = std::mem::replace(&mut after, vec![pieces.len()]);
                pieces.push(Lineage { holder: Holder::Stage(stage), digest, needs, after });
            }
            stage += usize::from(node.kind.is_some());
            outputs
                .push((if traits.onward.is_empty() { digest } else { self.digest(&traits.onward, &[digest]) }, after));
        }
        let (rows, after) = outputs.swap_remove(last);
        let condition = without_thresholds(self.select.condition.as_ref());
        if is_project_stateful {
            let items = joined(self.select.items.iter().map(|item| &item.expr));
            let digest = self.digest(&format!("project {items}{condition}"), &[rows]);
            pieces.push(Lineage { holder: Holder::Project, digest, needs: Vec::new(), after: after.clone() });
        }
        if reads_table {
            let digest = self.digest(&format!("waiting {stage} {}", self.aggregates), &[rows]);
            pieces.push(Lineage { holder: Holder::Waiting, digest, needs: self.columns.clone(), after });
        }
        pieces
    }

    fn describe(&self, kind: &str, traits: &Traits) -> String {
        let Select { joins, condition, having, window, group_by, .. } = self.select;
        let window = || joined(window.iter().flat_map(|window| window.expressions()));
        let join = |it: &crate::sql::Join| format!("{} {}", it.kind.keyword(), joined(it.on.iter().chain(&it.within)));
        let clause = match kind {
            "filter" => without_thresholds(condition.as_ref()),
            "having" => without_thresholds(having.as_ref()),
            "join" => traits.own.clone() + &joined(joins.iter().map(join)),
            "window" | "windowFilter" => traits.own.clone() + &window(),
            _ => traits.own.clone(),
        };
        let condition = without_thresholds(condition.as_ref().filter(|_| traits.applies_where));
        let grouping = if traits.is_grouped { joined(group_by) + &self.aggregates } else { String::new() };
        format!("{kind};{clause};{condition};{grouping}")
    }

    /// Takes in the definition of each alias that `text` may name.
    fn digest(&self, text: &str, inputs: &[Digest]) -> Digest {
        let mut text = text.to_owned();
        let mut aliases: Vec<_> =
            self.select.items.iter().filter_map(|item| Some((&item.alias.as_ref()?.text, &item.expr))).collect();
        while let Some(position) = aliases.iter().position(|(name, _)| mentions(&text, name)) {
            let (name, expr) = aliases.remove(position);
            _ = write!(text, ";{name}={expr}");
        }
        hash(&text, inputs)
    }
}

/// A word before a parenthesis names a function.
fn mentions(text: &str, name: &str) -> bool {
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    text.match_indices(name).any(|(at, _)| {
        !text[..at].ends_with(is_word) && !text[at + name.len()..].starts_with(|next| is_word(next) || next == '(')
    })
}

pub(super) fn hash(text: &str, inputs: &[Digest]) -> Digest {
    let hasher = inputs.iter().fold(Sha256::new(), |hasher, input| hasher.chain_update(input.to_le_bytes()));
    hasher.chain_update(text).finalize().iter().take(16).fold(0, |digest, &byte| digest << 8 | Digest::from(byte))
}

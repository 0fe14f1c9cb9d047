//! Rewrites of a rule's JSON: its SQL or graph, its options and its actions.

use brooklet_core::settings::{Props, Subject};
use brooklet_plan::{Catalog, Graph, Relation};
use serde_json::Value as Json;

use super::properties::{SetUsage, describe_removal, elements, member, remove_refused};
use super::{Context, Rewrite, query};
use crate::rule::{RuleDefinition, RuleOptions};

/// Where a graph's operators hold expressions, by the path of names within their properties.
const EXPRESSION_PATHS: [&[&str]; 6] =
    [&["expr"], &["fields"], &["cases"], &["dimensions"], &["joins", "on"], &["sorts", "field"]];

struct RuleRewriter<'a> {
    id: &'a str,
    context: &'a Context<'a>,
    usage: &'a mut SetUsage,
    changes: Vec<String>,
}

pub fn rewrite(id: &str, rewrite: &mut Rewrite, context: &Context<'_>, usage: &mut SetUsage) {
    let Ok(body) = RuleDefinition::parse(&rewrite.text, Some(id)).and_then(|definition| definition.body()) else {
        return;
    };
    let Ok(mut rule) = serde_json::from_str::<Json>(&rewrite.text) else { return };
    let changes = remove_refused(&mut rule, &body.review.refusals);
    let mut rewriter = RuleRewriter { id, context, usage, changes };
    if let Some(Json::String(sql)) = member(&mut rule, "sql") {
        let inner = context.rewrite_select(sql);
        *sql = inner.text;
        rewriter.changes.extend(inner.changes);
    }
    if let Some(options) = member(&mut rule, "options") {
        rewriter.options(options);
    }
    for action in member(&mut rule, "actions").into_iter().flat_map(elements) {
        rewriter.action(action);
    }
    if let Some(graph) = &body.graph
        && let Some(nodes) = member(&mut rule, "graph").and_then(|graph| member(graph, "nodes"))
    {
        rewriter.graph(graph, nodes);
    }
    if !rewriter.changes.is_empty() {
        rewrite.text = rule.to_string();
        rewrite.changes = rewriter.changes;
    }
}

impl RuleRewriter<'_> {
    fn options(&mut self, options: &mut Json) {
        let Some(members) = options.as_object() else { return };
        let planner = self.context.planner;
        let mut props = planner.presets().options_under(members);
        if RuleOptions::read(self.id, &mut props, planner).is_ok() {
            self.changes.extend(remove_refused(options, &props.review().refusals));
        }
        if let Some(action) = member(options, "deadLetter") {
            self.action(action);
        }
    }

    fn action(&mut self, action: &mut Json) {
        for (sink_type, properties) in action.as_object_mut().into_iter().flatten() {
            self.sink(sink_type, properties);
        }
    }

    fn sink(&mut self, sink_type: &str, properties: &mut Json) {
        let Some(members) = properties.as_object() else { return };
        let catalog: &dyn Catalog = self.context;
        let checked = self.context.planner.sink(self.id, sink_type, members, false, (catalog, &catalog.schemas()));
        let review = checked.map(|(_, review)| review).unwrap_or_default();
        self.usage.note_connection(sink_type, &Props::new(members), &review);
        self.changes.extend(remove_refused(properties, &review.refusals));
    }

    /// `nodes` is the JSON from which those of `graph` were read.
    fn graph(&mut self, graph: &Graph, nodes: &mut Json) {
        for sink in graph.sinks() {
            if let Some(properties) = properties_of(nodes, &sink.name) {
                self.sink(&sink.node_type, properties);
            }
        }
        for node in graph.review_nodes(self.context, &self.context.options.limits) {
            let Some(properties) = properties_of(nodes, &node.name) else { continue };
            self.changes.extend(remove_refused(properties, &node.review.refusals));
            match node.own_stream {
                Some(stream) => self.own_stream(&stream, properties),
                None => self.operator(properties),
            }
        }
    }

    fn own_stream(&mut self, stream: &Relation, properties: &mut Json) {
        let planner = self.context.planner;
        let review = planner.review_relation(stream, self.context).unwrap_or_default();
        self.usage.note_relation(stream, &review, planner);
        if let Some(refusal) = review.refusals.iter().find(|refusal| refusal.subject == Subject::ConfKey)
            && let Some(members) = properties.as_object_mut()
        {
            members.retain(|name, _| !name.replace('_', "").eq_ignore_ascii_case("confKey"));
            self.changes.push(describe_removal(refusal));
        }
        let mut extra = Json::Object(stream.options.extra.clone());
        let changes = remove_refused(&mut extra, &review.refusals);
        if !changes.is_empty()
            && let Some(written) = member(properties, "extra")
        {
            *written = extra;
            self.changes.extend(changes);
        }
    }

    fn operator(&mut self, properties: &mut Json) {
        for path in EXPRESSION_PATHS {
            for text in strings_at(properties, path) {
                self.expression(text);
            }
        }
        for key in strings_at(properties, &["dimensions"]) {
            let select = query::parse(&format!("SELECT {key}\nFROM input"), &self.context.options.limits);
            if let Some(select) = select.filter(|select| select.items[0].expr.as_literal().is_some()) {
                *key = query::constant_key(&select.items[0].expr.to_string());
                self.changes.push("a literal in `dimensions` is now a constant expression".to_owned());
            }
        }
        for join in member(properties, "joins").into_iter().flat_map(elements) {
            let name = member(join, "name").and_then(|name| name.as_str()).unwrap_or_default().to_owned();
            if let Some(Json::String(kind)) = member(join, "type")
                && ["right", "full"].contains(&kind.to_lowercase().as_str())
                && query::is_lookup_table(&name, self.context)
            {
                self.changes.push(format!("the {kind} join of `{name}` is now an inner one"));
                *kind = "inner".to_owned();
            }
        }
    }

    fn expression(&mut self, text: &mut String) {
        const BEFORE: &str = "SELECT ";
        const AFTER: &str = "\nFROM input";
        let inner = self.context.rewrite_select(&format!("{BEFORE}{text}{AFTER}"));
        if !inner.changes.is_empty() {
            *text = inner.text[BEFORE.len()..inner.text.len() - AFTER.len()].trim().to_owned();
            self.changes.extend(inner.changes);
        }
    }
}

fn properties_of<'a>(nodes: &'a mut Json, name: &str) -> Option<&'a mut Json> {
    member(nodes.get_mut(name)?, "props")
}

/// The strings at `path`, through any arrays on the way.
fn strings_at<'a>(value: &'a mut Json, path: &[&str]) -> Vec<&'a mut String> {
    let strings_of = |element: &'a mut Json| match (path, element) {
        ([], Json::String(text)) => vec![text],
        ([name, inner @ ..], object) => member(object, name).map(|value| strings_at(value, inner)).unwrap_or_default(),
        ([], _) => Vec::new(),
    };
    elements(value).iter_mut().flat_map(strings_of).collect()
}

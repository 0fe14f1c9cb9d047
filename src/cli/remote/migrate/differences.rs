//! The ways in which a rule that is accepted may still give other results than it did in eKuiper.
//!
//! These are the entries of the page on compatibility that can be told from a rule's text.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use brooklet_plan::Relation;
use regex::RegexSet;
use serde_json::Value as Json;

/// Patterns of SQL, each with what differs.
const IN_SQL: &[(&str, &str)] = &[
    (r"\btrunc\s*\(", "`trunc` truncates, and does not round"),
    (r"\bchr\s*\(", "`chr` gives the character, not its number"),
    (r"\bpercentile_cont\s*\(", "`percentile_cont` interpolates at rank p × (n − 1), as SQL does"),
    (r"\b(stddevs|vars)\s*\(", "`stddevs` and `vars` of one value are null"),
    (r"\bnewuuid\s*\(", "`newuuid` gives a random UUID, of version 4"),
    (r"\bdelay\s*\(", "`delay` does not block the rule, so the delays of successive rows do not add up"),
    (r"\brow_number\s*\(\s*\)\s*over\b", "the OVER of `row_number` is honoured"),
    (r"\b(indexof|substring)\s*\(", "positions in text count characters, not bytes"),
    (r"\blimit\s+\d", "LIMIT drops the further rows"),
    (r"\bcount\s*\(.*\b(tumbling|hopping)window\b", "`count` over an empty window is 0"),
    (
        r"\bwindow_(start|end)\s*\(.*\bcountwindow\b",
        "a count window's bounds are the times of its first and last events",
    ),
    (r"\bjoin\b.*window\s*\(", "a table is read when the event arrives, not when the window closes"),
];

/// The sinks whose `batchSize` is not the common property.
const BATCH_THEMSELVES: [&str; 4] = ["edgex", "influx", "influx2", "kafka"];

static PATTERNS: LazyLock<RegexSet> =
    LazyLock::new(|| RegexSet::new(IN_SQL.iter().map(|(it, _)| format!("(?is){it}"))).expect("they are fixed"));

pub fn member<'a>(object: &'a Json, name: &str) -> &'a Json {
    let found = object.as_object().and_then(|it| it.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)));
    found.map_or(&Json::Null, |(_, value)| value)
}

/// The type and properties of each action, or sink node.
pub fn sinks(rule: &Json) -> Vec<(&str, &Json)> {
    let actions = member(rule, "actions").as_array().into_iter().flatten().filter_map(Json::as_object).flatten();
    actions.map(|(sink, props)| (sink.as_str(), props)).chain(nodes(rule, "sink")).collect()
}

/// The type and properties of each node of a graph that has this role.
pub fn nodes<'a>(rule: &'a Json, role: &str) -> impl Iterator<Item = (&'a str, &'a Json)> {
    let all = member(rule, "graph")["nodes"].as_object().into_iter().flatten().map(|(_, node)| node);
    all.filter(move |node| node["type"] == role).filter_map(|node| Some((node["nodeType"].as_str()?, &node["props"])))
}

/// `relations` are those that it reads.
pub fn of_rule(rule: &Json, relations: &[&Relation]) -> Vec<String> {
    let logic = member(rule, "sql").as_str().map_or_else(|| member(rule, "graph").to_string(), str::to_owned);
    let has_table = relations.iter().any(|it| it.kind != brooklet_plan::RelationKind::Stream);
    let in_sql = PATTERNS.matches(&logic).into_iter().map(|index| IN_SQL[index]);
    let mut found: Vec<_> =
        in_sql.filter(|(pattern, _)| has_table || !pattern.contains("join")).map(|it| it.1).collect();

    let sinks = sinks(rule);
    let is_wild = |it: &&Relation| it.options.source_type == "memory" && it.options.datasource.contains(['+', '#']);
    let others = [
        (
            sinks.iter().any(|(sink, it)| !BATCH_THEMSELVES.contains(sink) && is_set(member(it, "batchSize"))),
            "`batchSize` counts rows, not results, and gives a flat array",
        ),
        (sinks.iter().any(|(sink, _)| *sink == "file"), "the file sink appends, where eKuiper truncates at each start"),
        (relations.iter().any(is_wild), "a wildcard in a memory topic matches whole levels, as in MQTT"),
        (
            is_set(member(member(rule, "options"), "qos")),
            "with `qos`, input waits for a full backlog or a failing disk, also that of the rules that feed this one",
        ),
        (!member(rule, "graph").is_null(), "its status names the steps as for an SQL rule, not by the graph's nodes"),
    ];
    found.extend(others.into_iter().filter(|(applies, _)| *applies).map(|(_, difference)| difference));
    let source_types = relations.iter().map(|it| it.options.source_type.as_str());
    found.extend(source_types.chain(nodes(rule, "source").map(|(source, _)| source)).filter_map(of_source));
    found.extend(sinks.iter().flat_map(|(sink, props)| of_sink(sink, props)));
    let mut seen = BTreeSet::new();
    found.into_iter().filter(|difference| seen.insert(*difference)).map(str::to_owned).collect()
}

fn is_set(number: &Json) -> bool {
    number.as_f64().is_some_and(|it| it > 0.0)
}

fn of_source(source_type: &str) -> Option<&'static str> {
    match source_type {
        "edgex" => Some("an EdgeX Float32 is read as it is written, so 21.3 is not 21.299999237060547"),
        "kafka" => Some(
            "a kafka stream goes on where it stopped, reads every partition unless `partition` is set, \
             and gives each of its rules all of a group's records",
        ),
        _ => None,
    }
}

fn of_sink(sink_type: &str, props: &Json) -> Vec<&'static str> {
    let has = |name: &str| !member(props, name).is_null() && member(props, name) != "";
    let batches = member(props, "batchSize").as_f64().is_some_and(|size| size > 1.0);
    let candidates = match sink_type {
        "influx" | "influx2" => vec![
            (
                !has("tsFieldName") && !has("precision"),
                "without `tsFieldName` and `precision`, InfluxDB gets times in nanoseconds, not milliseconds",
            ),
            (batches, "the influx sinks' `batchSize` holds no row back"),
            (
                member(props, "useLineProtocol") == true,
                "with `useLineProtocol`, names and values are escaped too, so tags in `measurement` belong in `tags`",
            ),
        ],
        "kafka" => vec![
            (!has("requiredACKs"), "the kafka sink waits for all replicas in sync, unless `requiredACKs` is 1"),
            (batches || has("lingerInterval"), "the kafka sink's `batchSize` and `lingerInterval` hold no record back"),
        ],
        "edgex" => vec![
            (
                has("metadata"),
                "the edgex sink keeps the `origin` in `metadata`, and a value that does not fit the type there keeps its own",
            ),
            (
                !has("base64Payload") && member(props, "contentType") != "application/cbor",
                "the edgex sink writes for EdgeX 4; EdgeX 2 and 3 cannot read that, and need `\"base64Payload\": true`",
            ),
        ],
        _ => Vec::new(),
    };
    candidates.into_iter().filter(|(applies, _)| *applies).map(|(_, difference)| difference).collect()
}

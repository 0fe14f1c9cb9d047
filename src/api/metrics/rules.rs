//! The metrics of rules. Those that eKuiper has go by its names and labels.

use brooklet_engine::{Engine, Health, HealthState, MetricsSnapshot, Node};

use super::exposition::Exposition;
use super::readings::{self, RuleReading};

const SET_ASIDE_HELP: &str = "Messages and rows that are kept, to be sent again or dropped.";

pub fn add(engine: &Engine, page: &mut Exposition) {
    let mut running = 0;
    let mut stopped = 0;
    for RuleReading { id, is_running, has_failed, health, failed_rows, metrics_snapshot } in readings::of_rules(engine)
    {
        *(if is_running { &mut running } else { &mut stopped }) += 1;
        let rule = &[("rule", id.as_str())];
        let status = i8::from(is_running) - i8::from(has_failed);
        page.add("kuiper_rule_status", "1 running, 0 stopped, -1 stopped by an error.", rule, status);
        page.add("brooklet_rule_errors_total", "Rows that failed.", rule, failed_rows);
        add_health(page, &id, &health);
        let Some(metrics_snapshot) = metrics_snapshot else { continue };
        for (position, node) in metrics_snapshot.nodes.iter().enumerate() {
            // A stream or table that is joined twice is two nodes of one name.
            let twins =
                metrics_snapshot.nodes[..position].iter().filter(|it| (it.role, &it.name) == (node.role, &node.name));
            add_node(page, &id, (node, twins.count()), &metrics_snapshot);
        }
        add_overall(page, &id, &metrics_snapshot);
    }
    // A rule whose file is gone has no health, and may still hold messages.
    let catalog = engine.catalog();
    for (rule, totals) in engine.set_aside().rules() {
        if catalog.find_rule(&rule).is_none() {
            let count = totals.refused + totals.orphaned + totals.failed + totals.late;
            page.add("brooklet_rule_set_aside_messages", SET_ASIDE_HELP, &[("rule", rule.as_str())], count);
        }
    }
    for (status, count) in [("running", running), ("stop", stopped)] {
        page.add("kuiper_rule_count", "Rules, by whether they run.", &[("status", status)], count);
    }
}

fn add_health(page: &mut Exposition, rule: &str, health: &Health) {
    for state in HealthState::ALL {
        let labels = &[("rule", rule), ("health", state.name())];
        page.add("brooklet_rule_health", "1 for the rule's health.", labels, u8::from(state == health.state));
    }
    let counts = [
        ("sent_messages_total", "Messages that receivers have taken, over all runs.", health.sent),
        ("waiting_messages", "Messages that receivers have yet to take.", health.waiting),
        ("set_aside_messages", SET_ASIDE_HELP, health.set_aside),
        ("lost_messages_total", "Messages and rows that are gone, over all runs.", health.lost),
    ];
    for (name, help, count) in counts {
        page.add(&format!("brooklet_rule_{name}"), help, &[("rule", rule)], count);
    }
    if let Some(time) = health.oldest_waiting {
        let name = "brooklet_rule_oldest_waiting_timestamp_seconds";
        page.add(
            name,
            "When the input of the oldest waiting message arrived.",
            &[("rule", rule)],
            time as f64 / 1000.0,
        );
    }
}

fn add_node(page: &mut Exposition, rule: &str, (node, instance): (&Node, usize), metrics_snapshot: &MetricsSnapshot) {
    let role = node.role.name();
    let counts = &node.counts;
    let instance = instance.to_string();
    let labels = &[("rule", rule), ("type", role), ("op", &node.name), ("op_instance", &instance)];
    let common = [
        ("records_in_total", "Rows that came in.", counts.records_in),
        ("records_out_total", "Rows that went out; from a sink, messages.", counts.records_out),
        ("messages_processed_total", "Rows that were processed.", counts.records_in),
        ("exceptions_total", "Rows that failed here.", counts.exceptions),
        ("process_latency_us", "How long the rule's last round took.", metrics_snapshot.last_round.as_micros() as u64),
        ("buffer_length", "What waits: rows after a source, batches before a sink.", counts.waiting as u64),
    ];
    for (name, help, value) in common {
        page.add(&format!("kuiper_{role}_{name}"), help, labels, value);
    }
    if let Some(status) = node.connection_status() {
        page.add(&format!("kuiper_{role}_connection_status"), "1 up, 0 connecting, -1 down.", labels, status);
    }
    for (name, value) in &node.own {
        page.add(&format!("brooklet_{role}_{name}"), "The figure of this name in the rule's status.", labels, value);
    }
}

fn add_overall(page: &mut Exposition, rule: &str, metrics_snapshot: &MetricsSnapshot) {
    let overall = [
        ("backlog_rows", "Rows that wait for the rule in memory.", metrics_snapshot.waiting_rows as u64),
        ("spilled_batches", "Batches that wait for the rule behind those.", metrics_snapshot.spilled_batches as u64),
        ("held_up", "1 while the rule waits for another rule.", metrics_snapshot.held_up_by.is_some().into()),
        (
            "waiting_for_dictionary",
            "1 while the rule waits for a dictionary.",
            metrics_snapshot.waiting_for.is_some().into(),
        ),
    ];
    for (name, help, value) in overall {
        page.add(&format!("brooklet_rule_{name}"), help, &[("rule", rule)], value);
    }
    for (reason, rows) in [("behind", metrics_snapshot.dropped_input), ("cycle", metrics_snapshot.dropped_on_cycle)] {
        let labels = &[("rule", rule), ("reason", reason)];
        page.add("brooklet_rule_dropped_rows_total", "Rows that were dropped unprocessed.", labels, rows);
    }
    if let Some(time) = metrics_snapshot.last_result {
        let name = "brooklet_rule_last_result_timestamp_seconds";
        let help = "When a row last reached the sinks.";
        page.add(name, help, &[("rule", rule)], time as f64 / 1000.0);
    }
}

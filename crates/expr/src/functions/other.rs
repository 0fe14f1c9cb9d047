//! Nulls, and what a rule knows of its event, its window and itself.

use brooklet_core::data::DataType;
use brooklet_core::settings::process_property;

use super::declare::OnNull;
use super::{Depends, Function, Param, Role};

/// Stands in for a bug, in tests of what a panic costs.
#[cfg(any(test, feature = "testing"))]
pub(super) static PANIC_IF: Function = Function::scalar("panic_if", &[Param::any("v")], |call| {
    assert!(*call.get(0) != true.into(), "poison");
    Ok(false.into())
});

pub(super) const FUNCTIONS: &[Function] = &[
    Function::scalar("isnull", &[Param::any("v")], |call| Ok(call.get(0).is_null().into()))
        .on_null(OnNull::Run)
        .doc("Whether the value is null or missing.")
        .given(r#"{"v":0}"#)
        .example("isnull(v)", "false"),
    Function::first_non_null("coalesce", &[Param::any("v").repeated()])
        .doc("The first value that is not null. Later ones are not evaluated.")
        .given(r#"{"a":null,"b":2}"#)
        .example("coalesce(a, b, 3)", "2"),
    Function::planned("meta", &[Param::any("key")], Role::Meta)
        .aliases(&["mqtt"])
        .doc(
            "The event's metadata, by an unquoted key. `*` gives all of it. The keys depend on the source. \
             MQTT: `topic`, `qos`, `messageId`, `properties`, `retain`. File: `file`. Redis: `channel`. \
             NATS: `subject`, `topic`, `offset`, `timestamp`. Queue: `queue`, `offset`, `timestamp`. \
             Kafka: `topic`, `partition`, `offset`, `timestamp`, `key`, `headers`. Modbus: `server`, `unit`. \
             Sparkplug: `group`, `node`, `device`, `type`, `seq`, `historical`, `timestamp`, `topic`. \
             EdgeX: `id`, `deviceName`, `profileName`, `sourceName`, `origin`, `tags`, `correlationid`.",
        )
        .example("meta(topic)", r#""demo""#),
    Function::scalar("tstamp", &[], |call| Ok(call.cx.now.into()))
        .depends_on(Depends::Moment)
        .doc("The clock, in epoch milliseconds.")
        .example("tstamp()", "1709210096789"),
    Function::scalar("event_time", &[], |call| Ok(call.event_time.into()))
        .depends_on(Depends::EventTime)
        .doc("When the event arrived or, under `isEventTime`, its own time. In an aggregate, when the window fired.")
        .example("event_time()", "1709210096789"),
    Function::planned("window_start", &[], Role::WindowStart)
        .doc("The start of the window in epoch milliseconds, or null without a window.")
        .example("window_start()", "null"),
    Function::planned("window_end", &[], Role::WindowEnd)
        .doc("The end of the window in epoch milliseconds, or null without a window.")
        .example("window_end()", "null"),
    Function::planned("window_trigger", &[], Role::WindowTrigger)
        .doc("When the window fired in epoch milliseconds, or null without a window.")
        .example("window_trigger()", "null"),
    Function::planned("alert_state", &[], Role::AlertValue)
        .doc("`raised`, `cleared` or `withdrawn`, or null without an [`ALERT`](alerts.md).")
        .example("alert_state()", "null"),
    Function::planned("alert_since", &[], Role::AlertValue)
        .doc("When the trouble behind an alert began in epoch milliseconds, or null without an `ALERT`.")
        .example("alert_since()", "null"),
    Function::scalar("rule_id", &[], |call| Ok(call.cx.env.rule_id.clone().into()))
        .depends_on(Depends::Setting)
        .doc("The rule's id.")
        .example("rule_id()", r#""rule1""#),
    Function::scalar("rule_start", &[], |call| Ok(call.cx.env.rule_start.into()))
        .depends_on(Depends::Setting)
        .doc("When the rule started, in epoch milliseconds.")
        .example("rule_start() <= tstamp()", "true"),
    Function::scalar("last_hit_count", &[], |call| Ok(call.cx.hits.count.into()))
        .depends_on(Depends::Hits)
        .doc("How many earlier rows passed the condition that it stands in or, in the SELECT list, were output.")
        .given("{} {}")
        .example("last_hit_count()", "0, then 1"),
    Function::scalar("last_hit_time", &[], |call| Ok(call.cx.hits.time.into()))
        .depends_on(Depends::Hits)
        .doc("The event time of the latest such hit, or 0 before any.")
        .given("{} {}")
        .example("last_hit_time()", "0, then 1709210096789"),
    Function::scalar("last_agg_hit_count", &[], |call| Ok(call.cx.hits.count.into()))
        .depends_on(Depends::Hits)
        .doc(
            "In HAVING, how many earlier windows passed, in one group or in many. In the SELECT list it is an \
             aggregate: how many groups were output.",
        )
        .given("{} {}")
        .example("last_agg_hit_count()", "0, then 1"),
    Function::scalar("last_agg_hit_time", &[], |call| Ok(call.cx.hits.time.into()))
        .depends_on(Depends::Hits)
        .doc("The end of the latest such window, or 0 before any.")
        .given("{} {}")
        .example("last_agg_hit_time()", "0, then 1709210096789"),
    Function::scalar("newuuid", &[], |_| Ok(uuid::Uuid::new_v4().to_string().into()))
        .depends_on(Depends::Moment)
        .doc("A random UUID.")
        .example("length(newuuid())", "36"),
    Function::scalar("props", &[Param::text("name")], |call| Ok(process_property(call.string(0)?, call.cx.now).into()))
        .depends_on(Depends::Moment)
        .doc(
            "The environment variable `KUIPER_PROPS_<NAME>`, or null. As text, `et` gives the clock, and `snowflake` \
             an id that starts with it.",
        )
        .example(r#"props("et")"#, r#""1709210096789""#),
    Function::scalar(
        "get_keyed_state",
        &[Param::text("key"), Param::compiled::<DataType>("type"), Param::any("default")],
        |call| Ok(call.get(2).clone()),
    )
    .doc(
        "The value of `key` in [eKuiper's external state store](ekuiper.md#external-state), cast to `type`. Without \
         such a key or store, `default`.",
    )
    .example(r#"get_keyed_state("offset", "float", 1.5)"#, "1.5"),
    Function::scalar("delay", &[Param::number("ms"), Param::any("v")], |call| {
        call.number(0).map(|_| call.get(1).clone())
    })
    .doc(
        "`v`. In the SELECT list it holds the result back for `ms` milliseconds. Results keep their order, and the \
         rule goes on meanwhile.",
    )
    .example(r#"delay(0, "on")"#, r#""on""#),
];

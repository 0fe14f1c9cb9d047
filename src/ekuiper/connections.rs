//! Named connections, as eKuiper's `/connections` shows them: the sets of properties that
//! `connectionSelector` names, with their users and their state.
//!
//! Invariant: a name holds no socket open by itself. Its state is that of the running rules that use
//! it, and where there are none it is found by a try.

use std::time::Duration;

use brooklet_connector::{ConnectivityState, ConnectivityStatus, MEMORY, Medium, QUEUE, Role};
use brooklet_core::secrets::{HIDDEN, KnownSecrets, Secrets, references};
use brooklet_core::settings::Props;
use brooklet_engine::{
    ConfKind, Endpoint, Engine, EngineError, MetricsSource, Phase, Result, Rule, RuleStatusState, check_name,
    without_connector,
};
use brooklet_plan::RelationKind;
use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value as Json};

/// After this long, a connection that is being tried shows as connecting.
const TRY_TIMEOUT: Duration = Duration::from_secs(2);
const TRIES_AT_ONCE: usize = 16;

type Members = Map<String, Json>;

/// A type of connector, and the properties that a connection is to have under it. `None` deletes them.
type Edit = (&'static str, Option<Members>);

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Connection {
    id: String,
    typ: String,
    props: Json,
    is_named: bool,
    #[serde(flatten)]
    state: State,
    #[serde(skip_serializing_if = "is_zero")]
    ref_count: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(tag = "status", content = "err", rename_all = "lowercase")]
#[schemars(rename = "ConnectionState")]
enum State {
    Connected,
    Connecting,
    Disconnected(String),
}

impl State {
    fn redacted(self, secrets: &KnownSecrets) -> Self {
        if let Self::Disconnected(reason) = self { Self::Disconnected(secrets.redact(&reason)) } else { self }
    }

    fn of(status: &ConnectivityStatus) -> Self {
        match status.state {
            ConnectivityState::Up => Self::Connected,
            ConnectivityState::Connecting => Self::Connecting,
            ConnectivityState::Down => Self::Disconnected(status.last_failure.clone()),
        }
    }
}

/// A source, lookup table or sink of a running rule.
struct User {
    rule: String,
    connector: String,
    selector: Option<String>,
    /// With the name of its node. A lookup table has none.
    connectivity: Option<(String, ConnectivityStatus)>,
}

impl User {
    fn uses(&self, connector: &str, id: &str) -> bool {
        let names_it = |selector: &String| {
            let key = without_connector(selector, connector);
            key == id || key.to_lowercase() == id
        };
        self.connector.eq_ignore_ascii_case(connector) && self.selector.as_ref().is_some_and(names_it)
    }
}

/// With `all`, also the connections that running rules have without a name.
pub async fn connections(engine: &Engine, all: bool, secrets: Secrets) -> Vec<Connection> {
    let users = connection_users(engine);
    let mut views = Vec::new();
    for connector in connection_types(engine) {
        let named = engine.catalog().conf_keys().shown(ConfKind::Connections, connector, secrets);
        views.extend(named.into_iter().map(|(id, props)| view(engine, connector, id, props, &users)));
    }
    let mut listed: Vec<_> = futures_util::stream::iter(views).buffered(TRIES_AT_ONCE).collect().await;
    let unnamed = users.iter().filter(|it| all && it.selector.is_none());
    listed.extend(unnamed.filter_map(|User { rule, connector, connectivity, .. }| {
        let (node, connectivity) = connectivity.as_ref()?;
        let typ = connection_types(engine).find(|known| known.eq_ignore_ascii_case(connector))?;
        Some(Connection {
            id: format!("{rule}/{node}"),
            typ: typ.to_owned(),
            props: Members::new().into(),
            is_named: false,
            state: State::of(connectivity).redacted(engine.secrets()),
            ref_count: 1,
        })
    }));
    listed
}

pub async fn connection(engine: &Engine, id: &str, secrets: Secrets) -> Result<Connection> {
    let (connector, props) = find_connection(engine, id, secrets).ok_or_else(|| missing(id))?;
    Ok(view(engine, connector, id.to_owned(), props, &connection_users(engine)).await)
}

pub async fn create_connection(engine: &Engine, id: &str, connector: &str, members: Members) -> Result<()> {
    check_name("a connection's id", id).map_err(EngineError::invalid)?;
    let connector = connector.to_owned();
    change_connection(engine, id, move |engine, id| {
        if find_connection(engine, id, Secrets::Hidden).is_some() {
            return Err(EngineError::invalid(format!(
                "connection {id} already been created; PUT /connections/{id} changes it"
            )));
        }
        Ok(vec![(check_connection(engine, &connector, &members)?, Some(members))])
    })
    .await
}

/// Without `connector`, it keeps its type.
pub async fn update_connection(engine: &Engine, id: &str, connector: Option<&str>, members: Members) -> Result<()> {
    let connector = connector.map(str::to_owned);
    change_connection(engine, id, move |engine, id| {
        let (old, _) = find_connection(engine, id, Secrets::Hidden).ok_or_else(|| missing(id))?;
        let new = check_connection(engine, connector.as_deref().unwrap_or(old), &members)?;
        refuse_if_in_use(engine, old, id)?;
        let mut edits = vec![(new, Some(members))];
        edits.extend((new != old).then_some((old, None)));
        Ok(edits)
    })
    .await
}

/// As in eKuiper, one that is not there counts as dropped.
pub async fn drop_connection(engine: &Engine, id: &str) -> Result<()> {
    change_connection(engine, id, |engine, id| {
        let Some((connector, _)) = find_connection(engine, id, Secrets::Hidden) else { return Ok(Vec::new()) };
        refuse_if_in_use(engine, connector, id)?;
        Ok(vec![(connector, None)])
    })
    .await
}

/// Decides on edits and makes them in one transaction, so that what `decide` saw still holds.
async fn change_connection(
    engine: &Engine,
    id: &str,
    decide: impl FnOnce(&Engine, &str) -> Result<Vec<Edit>> + Send + 'static,
) -> Result<()> {
    let reader = engine.clone();
    let id = id.to_owned();
    engine
        .in_transaction(move |controller| {
            Box::pin(async move {
                for (connector, members) in decide(&reader, &id)? {
                    controller.set_conf_key(ConfKind::Connections, connector, &id, members).await?;
                }
                Ok(())
            })
        })
        .await
}

/// Tries to reach the system that `members` describe.
pub async fn test_connection(engine: &Engine, connector: &str, members: &Members) -> Result<()> {
    let sent = KnownSecrets::default();
    sent.add_props(&members.clone().into());
    try_connection(engine, connector, members)
        .await
        .map_err(|error| EngineError::invalid(sent.redact(&error.to_string())))
}

async fn try_connection(engine: &Engine, connector: &str, members: &Members) -> Result<()> {
    let connectors = &engine.planner().connectors();
    // These have nothing to reach.
    let is_local = connectors.get(connector).is_some_and(|it| it.descriptor().medium == Medium::Local);
    if is_local || [MEMORY, QUEUE].contains(&connector) {
        return Ok(());
    }
    let connector = connectors.find(Role::Connection, connector).map_err(EngineError::invalid)?;
    let zone = engine.planner().zone();
    connector.probe(engine.planner().connector_context(&zone), Props::new(members)).await.map_err(EngineError::invalid)
}

fn connection_types(engine: &Engine) -> impl Iterator<Item = &'static str> {
    let names: Vec<_> =
        engine.planner().connectors().with_role(Role::Connection).map(|it| it.descriptor().name).collect();
    names.into_iter()
}

fn find_connection(engine: &Engine, id: &str, secrets: Secrets) -> Option<(&'static str, Json)> {
    let of_type =
        |name| Some((name, engine.catalog().conf_keys().shown(ConfKind::Connections, name, secrets).remove(id)?));
    connection_types(engine).find_map(of_type)
}

/// Returns the type as its descriptor spells it.
fn check_connection(engine: &Engine, connector: &str, members: &Members) -> Result<&'static str> {
    let connector = engine.planner().connectors().find(Role::Connection, connector).map_err(EngineError::invalid)?;
    let text = Json::from(members.clone()).to_string();
    // Masks and variables get their values only when the set is stored.
    let is_complete = !text.contains(HIDDEN) && references(&text).next().is_none();
    if is_complete {
        connector.check_connection(&mut Props::new(members)).map_err(EngineError::invalid)?;
    }
    Ok(connector.descriptor().name)
}

fn refuse_if_in_use(engine: &Engine, connector: &str, id: &str) -> Result<()> {
    let users = connection_users(engine).into_iter().filter(|user| user.uses(connector, id));
    let mut rules: Vec<_> = users.map(|user| user.rule).collect();
    rules.dedup();
    match rules.is_empty() {
        true => Ok(()),
        false => Err(EngineError::invalid(format!(
            "connection {id} can't be dropped due to rule references [{}]; stop those rules first",
            rules.join(" ")
        ))),
    }
}

async fn view(engine: &Engine, connector: &str, id: String, props: Json, users: &[User]) -> Connection {
    let own = || users.iter().filter(|user| user.uses(connector, &id));
    let worst = own().filter_map(|user| Some(State::of(&user.connectivity.as_ref()?.1))).max();
    let ref_count = own().count();
    let state = match worst {
        Some(state) => state,
        None => {
            let members = engine.planner().conf_keys().get(ConfKind::Connections, connector, &id).unwrap_or_default();
            match tokio::time::timeout(TRY_TIMEOUT, test_connection(engine, connector, &members)).await {
                Ok(Ok(())) => State::Connected,
                Ok(Err(error)) => State::Disconnected(error.to_string()),
                Err(_) => State::Connecting,
            }
        }
    };
    Connection {
        id,
        typ: connector.to_owned(),
        props,
        is_named: true,
        state: state.redacted(engine.secrets()),
        ref_count,
    }
}

/// In the order of the rules.
fn connection_users(engine: &Engine) -> Vec<User> {
    engine.catalog().rules().filter_map(|rule| users_in(engine, rule)).flatten().collect()
}

fn users_in(engine: &Engine, rule: &Rule) -> Option<Vec<User>> {
    let (metrics, endpoints) = match &*rule.status.state() {
        RuleStatusState { phase: Phase::Running, metrics_source: MetricsSource::Live(metrics), endpoints, .. } => {
            (metrics.clone(), endpoints.clone())
        }
        _ => return None,
    };
    let user = |Endpoint { connector, selector }, connectivity| User {
        rule: rule.definition.id.clone(),
        connector: connector.to_string(),
        selector: selector.map(|name| name.to_string()),
        connectivity,
    };
    let nodes = metrics.metrics_snapshot().nodes.into_iter();
    let mut connectivities = nodes.filter_map(|node| Some((node.role.full_name(&node.name), node.connectivity?)));
    let mut users: Vec<_> = endpoints.nodes.into_iter().map(|node| user(node, connectivities.next())).collect();
    for table in endpoints.lookups {
        // A join follows a new definition of its table, unless the table is a node of the rule's own graph.
        let current = engine.catalog().relation(&table.name).filter(|it| it.kind == RelationKind::LookupTable);
        let table = current.unwrap_or(table);
        users.push(user(Endpoint::new(table.connector(), &engine.planner().own_source_props(&table)), None));
    }
    Some(users)
}

/// eKuiper answers 400 for this, and not 404.
fn missing(id: &str) -> EngineError {
    EngineError::invalid(format!("connection {id} not existed; POST it to /connections"))
}

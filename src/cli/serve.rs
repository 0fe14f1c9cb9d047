//! `brooklet serve`.
//!
//! Start-up restores and attaches every table and rule before anything listens. Shutdown goes the
//! other way: input stops, the rules drain, and only then do the broker's subscribers go.

use std::time::Duration;

use brooklet_broker::Broker;
use brooklet_connectors::Setup;
use brooklet_connectors::mqtt::DefaultBroker;
use brooklet_core::clock::Clock;
use brooklet_core::settings::LogControl;
use brooklet_engine::{Engine, Settings};
use brooklet_store::Store;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::config::{Config, Flags, mistyped_variables};
use super::default_broker::{self, Choice};
use super::reload::{Access, ReloadSignals};
use super::rest::Rest;
use super::security::secure_broker;
use super::{Failure, free_memory, logging, resources};
use crate::rule_files::RuleFolder;

/// How long requests in progress may take once the rules have stopped.
const LAST_REQUESTS: Duration = Duration::from_secs(1);

pub fn run(flags: &Flags) -> Result<(), Failure> {
    let mut config = Config::load(flags)?;
    let log = logging::start(config.log_level()?, config.log_format, config.ekuiper_config.presets.secrets.clone());
    mistyped_variables(&config.variables)
        .iter()
        .chain(&config.ekuiper_config.warnings)
        .for_each(|warning| tracing::warn!("{warning}"));
    resources::fit_allocator();
    resources::share_descriptors(&mut config)?;
    let runtime = resources::runtime()?;
    let outcome = runtime.block_on(serve(flags, config, log));
    runtime.shutdown_timeout(LAST_REQUESTS);
    outcome
}

async fn serve(flags: &Flags, config: Config, log: LogControl) -> Result<(), Failure> {
    let stop_signal = stop_signal()?;
    let reload_signals = ReloadSignals::catch()?;
    let zone = config.zone()?;
    let rest = Rest::new(&config, log)?;
    let mqtt_tls = secure_broker(&config)?;
    let access = Access::new(&config, rest.access.clone(), mqtt_tls.as_ref().map(|(_, tls)| tls.clone()));
    let store = Store::open(&config.data)?;
    let push = rest.push.clone();
    let rest = rest.bind()?;
    let cannot_listen_tls =
        |error| format!("the MQTT broker cannot listen on `mqtt_tls.listen`: {error}; free the port, or give another");
    let mqtt_tls = mqtt_tls.map(|(address, tls)| default_broker::bind(address).map(|socket| (socket, tls)));
    let mqtt_tls = mqtt_tls.transpose().map_err(cannot_listen_tls)?;
    let (default_broker, built_in) = match default_broker::choose(&config, &store, default_broker::USUAL_ADDRESS)? {
        Choice::Outside(url) => (DefaultBroker::Outside(url), None),
        Choice::BuiltIn(listener) => {
            let broker = Broker::open(config.mqtt.clone(), &config.limits, &store, Clock::Wall)?;
            (
                DefaultBroker::BuiltIn { broker: broker.clone(), address: Some(listener.local_addr()?) },
                Some((broker, listener)),
            )
        }
    };
    let mut file_roots = config.file_roots.clone();
    file_roots.push(config.rules.clone());
    let settings = Settings {
        limits: config.limits,
        zone,
        clock: Clock::Wall,
        data: config.data.clone(),
        file_roots,
        processors: Default::default(),
        interpreter: crate::ekuiper::scripts::INTERPRETER,
        assignment: config.assignment()?,
        history: config.history,
    };
    let setup = Setup { store: store.clone(), clock: settings.clock, limits: settings.limits, default_broker, push };
    let connectors = brooklet_connectors::registry(setup)?;
    let engine = Engine::open_with(config.ekuiper_config.presets.clone(), settings, store.clone(), connectors).await?;
    engine.release_memory_with(free_memory::release_everywhere);
    let folder = RuleFolder::new(&engine, &config.rules).with_variables(config.variables.clone());
    // A rule that could write one of these could change what the rule files say.
    for path in flags.env_files.paths() {
        engine.planner().file_roots().protect(path, &[]);
    }
    if config.rules != Config::default().rules && !config.rules.exists() {
        tracing::warn!("there is no rules folder {}; it is read once it appears", config.rules.display());
    }
    folder.load().await?;

    let broker = built_in.as_ref().map(|(broker, _)| broker.clone());
    let counting = broker.clone().map(|broker| resources::count_broker(broker, engine.memory().clone()));
    let _counting = JoinSet::from_iter(counting);
    let stopping = CancellationToken::new();
    let served = async {
        engine.start().await?;
        if let Some((broker, listener)) = built_in {
            tracing::info!("the built-in MQTT broker listens on {}", listener.local_addr()?);
            broker.serve(listener);
            if let Some((socket, tls)) = mqtt_tls {
                let listener = default_broker::listen(socket).map_err(cannot_listen_tls)?;
                tracing::info!("the built-in MQTT broker takes TLS on {}", listener.local_addr()?);
                broker.serve_with(listener, Some(tls));
            }
        }
        let _watching = JoinSet::from_iter([folder.clone().watch()]);
        let http = rest.serve(&engine, folder.clone(), broker.clone(), stopping.clone())?;
        tokio::select! {
            () = stop_signal => {}
            () = access.keep_current(reload_signals, flags, broker.as_ref(), &folder) => {}
        }
        Ok::<_, Failure>(http)
    };
    let http = served.await;

    tracing::info!("stopping");
    resources::bound_shutdown();
    stopping.cancel();
    if let Some(broker) = &broker {
        broker.stop_reading().await;
    }
    let stopped = engine.shutdown().await;
    if let Some(broker) = &broker {
        broker.shutdown().await;
        broker.sync()?;
    }
    _ = tokio::time::timeout(LAST_REQUESTS, http?).await;
    Ok(stopped?)
}

/// Signals are caught from this call on, so one that comes during start-up is a clean stop too.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

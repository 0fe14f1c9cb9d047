//! Fits the server to its machine: memory, descriptors and threads.

use std::time::Duration;

use brooklet_broker::{Broker, BrokerConfig};
use brooklet_core::memory::MemoryBudget;
use brooklet_core::settings::Limits;
use figment::Figment;
use figment::providers::Serialized;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::runtime::Runtime;

use super::config::Config;
use super::{free_memory, gathering};

/// The rest is for the program, the allocator's slack, rows on their way, and the copy that saves a rule's state.
const BUDGET_SHARE: u64 = 3;
/// The process's own limits also count what is mapped and not in use.
const RLIMIT_BUDGET_SHARE: u64 = 4;

const MIN_RESERVED_DESCRIPTORS: usize = 64;
const MIN_HTTP_CONNECTIONS: usize = 8;
/// REST, and the push listener.
const HTTP_LISTENERS: usize = 2;

/// How long work that turns out to be long can keep the sockets from being served.
const NUDGE_PERIOD: Duration = Duration::from_millis(100);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(60);
const BROKER_COUNT_PERIOD: Duration = Duration::from_millis(250);

/// The default of `limits.memory_bytes`: a share of the least that the machine, the cgroup and the process's own
/// limits allow.
pub fn default_memory_budget() -> Option<usize> {
    let shares = [
        installed_memory().map(|bytes| bytes / BUDGET_SHARE),
        memory_rlimit().map(|bytes| bytes / RLIMIT_BUDGET_SHARE),
    ];
    shares.into_iter().flatten().min()?.try_into().ok()
}

fn installed_memory() -> Option<u64> {
    let mut system = System::new().ok()?;
    let own = sysinfo::get_current_pid().ok()?;
    system.refresh_memory();
    _ = system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, ProcessRefreshKind::nothing());
    let cgroup = system.process(own).and_then(|process| process.cgroup_limits());
    Some(cgroup.map_or(system.total_memory(), |limits| limits.total_memory)).filter(|&bytes| bytes > 0)
}

#[cfg(target_os = "linux")]
fn memory_rlimit() -> Option<u64> {
    let limits = [rlimit::Resource::DATA, rlimit::Resource::AS].into_iter().filter_map(|limit| limit.get_soft().ok());
    limits.min().filter(|&bytes| bytes != rlimit::INFINITY)
}

#[cfg(not(target_os = "linux"))]
fn memory_rlimit() -> Option<u64> {
    None
}

/// The process's own limits count memory that is mapped, whether or not it is in use, and the allocator never unmaps an
/// arena. So under such a limit arenas are kept small, and large blocks are mapped one by one.
pub fn fit_allocator() {
    const ARENA_KIB: std::ffi::c_long = 32 << 10;
    const MAX_BLOCK_KIB: std::ffi::c_long = 4 << 10;
    if memory_rlimit().is_some() {
        mimalloc::option_set(mimalloc::sys::mi_option_arena_reserve, ARENA_KIB);
        mimalloc::option_set(mimalloc::sys::mi_option_arena_max_object_size, MAX_BLOCK_KIB);
    }
}

/// The defaults of the settings that must fit within a memory budget.
pub fn defaults_within(budget: usize) -> Figment {
    let limits = Limits::default();
    let mqtt = BrokerConfig::default();
    let shares = [
        ("limits.memory_bytes", budget),
        ("limits.document_bytes", limits.document_bytes.min((budget / 4).max(limits.payload_bytes))),
        ("limits.table_cache_bytes", limits.table_cache_bytes.min(budget / 32)),
        ("mqtt.subscription_bytes", mqtt.subscription_bytes.min(budget / 16)),
        ("mqtt.retained_bytes", mqtt.retained_bytes.min(budget / 8)),
        ("mqtt.client_queue_bytes", mqtt.client_queue_bytes.min(budget / 8)),
        ("mqtt.offline_queue_bytes", mqtt.offline_queue_bytes.min(budget / 8)),
        ("mqtt.total_queue_bytes", mqtt.total_queue_bytes.min(budget / 4)),
    ];
    // A bare pair would go into figment's global profile, which overrides what the user has set.
    let defaults = shares.into_iter().map(|(key, bytes)| Serialized::default(key, bytes));
    defaults.fold(Figment::new(), Figment::merge)
}

/// The task that counts what the broker holds. The broker's own settings bound that.
pub async fn count_broker(broker: Broker, budget: MemoryBudget) {
    let account = budget.account();
    loop {
        account.set(broker.held_bytes());
        tokio::time::sleep(BROKER_COUNT_PERIOD).await;
    }
}

/// Raises the soft limit on descriptors, and lowers the limits on clients to what is then there for them.
pub fn share_descriptors(config: &mut Config) -> std::io::Result<()> {
    let descriptors = rlimit::increase_nofile_limit(u64::MAX)?.try_into().unwrap_or(usize::MAX);
    let shares = DescriptorShares::of(descriptors, config.limits.http_connections);
    if shares.http_connections < config.limits.http_connections || shares.mqtt_clients < config.mqtt.clients {
        config.limits.http_connections = shares.http_connections;
        config.mqtt.clients = config.mqtt.clients.min(shares.mqtt_clients);
        tracing::warn!(
            "only {descriptors} files may be open, so `mqtt.clients` is {} and `limits.http_connections` is {}; \
             for more, raise the hard limit (LimitNOFILE, or ulimit -Hn)",
            config.mqtt.clients,
            config.limits.http_connections
        );
    }
    Ok(())
}

/// What clients may take of the descriptors. An eighth stays for the data folder and for outgoing connections.
#[derive(Debug, PartialEq, Eq)]
struct DescriptorShares {
    /// On each listener.
    http_connections: usize,
    mqtt_clients: usize,
}

impl DescriptorShares {
    fn of(descriptors: usize, wanted_http_connections: usize) -> Self {
        let for_clients = descriptors.saturating_sub((descriptors / 8).max(MIN_RESERVED_DESCRIPTORS));
        let http_connections = wanted_http_connections.min((for_clients / 12).max(MIN_HTTP_CONNECTIONS));
        let mqtt_sockets = for_clients.saturating_sub(HTTP_LISTENERS * http_connections);
        Self { http_connections, mqtt_clients: BrokerConfig::clients_within(mqtt_sockets) }
    }
}

/// The server's runtime.
///
/// Only one of tokio's idle workers waits for sockets. If that one takes up long work, the others sleep on until a task
/// is spawned. Rules move aside for the long work that they foresee; for the rest, a thread keeps spawning an empty task.
pub fn runtime() -> std::io::Result<Runtime> {
    let workers = std::thread::available_parallelism()?.get().max(2);
    let gather = gathering::before_parking();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers)
        .on_thread_park(move || {
            free_memory::release_if_asked();
            gather();
        })
        .thread_keep_alive(free_memory::IDLE_THREAD_TIMEOUT)
        .on_thread_stop(free_memory::release)
        .enable_all()
        .build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name("nudge".to_owned()).spawn(move || {
        loop {
            std::thread::sleep(NUDGE_PERIOD);
            handle.spawn(async {});
        }
    })?;
    Ok(runtime)
}

/// Ends the process if the shutdown that begins now is stuck, as on a disk that does not answer.
pub fn bound_shutdown() {
    std::thread::spawn(|| {
        std::thread::sleep(SHUTDOWN_TIMEOUT);
        tracing::error!("the shutdown has taken {SHUTDOWN_TIMEOUT:?} and is cut short, as by a crash");
        std::process::exit(1);
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_never_get_all_the_descriptors() {
        for descriptors in [128, 256, 1024, 4096, 1 << 20] {
            let shares = DescriptorShares::of(descriptors, 1024);
            let mqtt = BrokerConfig { clients: shares.mqtt_clients, ..BrokerConfig::default() };
            let taken = mqtt.sockets() + HTTP_LISTENERS * shares.http_connections;
            assert!(descriptors - taken >= MIN_RESERVED_DESCRIPTORS, "{descriptors}: {shares:?}");
            assert!(shares.mqtt_clients > descriptors / 5, "{descriptors}: {shares:?}");
        }
    }

    #[test]
    fn a_setting_overrides_the_default_of_the_budget() {
        let settings = serde_json::json!({"limits": {"document_bytes": 1000}, "mqtt": {"retained_bytes": 1 << 30}});
        let merged = Figment::from(Serialized::defaults(settings)).join(defaults_within(64 << 20));
        let Config { mqtt, limits, .. } = merged.extract().unwrap();
        assert_eq!(limits.document_bytes, 1000);
        assert_eq!(mqtt.retained_bytes, 1 << 30);
        assert_eq!(mqtt.total_queue_bytes, 16 << 20);
    }

    #[test]
    fn the_defaults_of_a_small_machine_add_up_to_less_than_its_budget() {
        let budget = 170 << 20;
        let Config { mqtt, limits, .. } = defaults_within(budget).extract().unwrap();
        assert_eq!(limits.memory_bytes, Some(budget));
        assert!(mqtt.subscription_bytes + mqtt.retained_bytes + 2 * mqtt.total_queue_bytes < budget);
    }
}

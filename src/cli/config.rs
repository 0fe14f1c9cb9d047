//! The server's configuration: defaults, then a TOML file, `BROOKLET_*` variables and flags, each
//! over the one before.

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use brooklet_broker::BrokerConfig;
use brooklet_broker::access::Token;
use brooklet_core::data::{Assignment, nearest, no_break_space_hint};
use brooklet_core::settings::{Limits, SettingError, time_zone};
use brooklet_engine::history::HistorySettings;
use figment::Figment;
use figment::error::Kind;
use figment::providers::{Format, Serialized, Toml};
use figment::value::{Dict, Value};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use tracing::level_filters::LevelFilter;

use super::default_broker::USUAL_ADDRESS;
use super::ekuiper_config::{EkuiperConfig, Variables};
use super::env_files::EnvFiles;
use super::logging::LogFormat;
use super::security::{HttpTls, Listener, MqttTls};
use super::{Failure, resources};
use crate::rule_files::{SiteVariables, read_text};
use brooklet_connectors::mqtt::check_server;

const DEFAULT_FILE: &str = "etc/brooklet.toml";
/// The addresses that nobody chose: our own, and those that the image sets. eKuiper's settings may replace them.
const USUAL_HTTP: [&str; 2] = ["127.0.0.1:9081", "0.0.0.0:9081"];
const USUAL_PUSH: [&str; 2] = ["127.0.0.1:10081", "0.0.0.0:10081"];
const IMAGE_LISTENER: &str = "0.0.0.0:1883";
const PREFIX: &str = "BROOKLET_";
const SETTINGS: &[&str] = &[
    "data",
    "rules",
    "http",
    "http_hosts",
    "push_listen",
    "mqtt_listen",
    "broker",
    "partition",
    "log",
    "log_format",
    "timezone",
    "file_roots",
    "mqtt",
    "limits",
    "history",
    "allow_anonymous",
    "api_tokens",
    "jwt_keys",
    "http_tls",
    "mqtt_tls",
    "push_tls",
];

/// A build without the cargo feature `server` refuses these.
const SERVER_SETTINGS: &[&str] = &[
    "http",
    "http_hosts",
    "push_listen",
    "api_tokens",
    "jwt_keys",
    "http_tls",
    "push_tls",
    "limits.watchers",
    "limits.http_connections",
    "limits.http_header_seconds",
    "limits.http_idle_seconds",
];
const LACKS_SERVER: bool = !cfg!(feature = "server");

/// By the last part of their names.
const LISTS: &[&str] = &["http_hosts", "file_roots", "allow_anonymous", "refused_filters", "publish", "subscribe"];

#[derive(clap::Args, Default, Serialize)]
pub struct Flags {
    /// Where `etc` is, if not in the current folder.
    #[arg(skip)]
    #[serde(skip)]
    folder: PathBuf,
    /// Where definitions, tables and queued messages are kept [default: data]
    #[arg(long, value_name = "DIR")]
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<PathBuf>,
    /// The folder of *.sql, *.json and *.js rule files [default: rules]
    #[arg(long, value_name = "DIR")]
    #[serde(skip_serializing_if = "Option::is_none")]
    rules: Option<PathBuf>,
    /// The configuration file [default: etc/brooklet.toml, if it is there]
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    #[command(flatten)]
    #[serde(skip)]
    pub env_files: EnvFiles,
    /// The address of the REST interface [default: 127.0.0.1:9081]
    #[arg(long, value_name = "ADDR", hide = LACKS_SERVER)]
    #[serde(skip_serializing_if = "Option::is_none")]
    http: Option<String>,
    /// The address for httppush and websocket paths, open while a rule has one [default: 127.0.0.1:10081]
    #[arg(long, value_name = "ADDR", hide = LACKS_SERVER)]
    #[serde(skip_serializing_if = "Option::is_none")]
    push_listen: Option<String>,
    /// The address of the built-in MQTT broker [default: 127.0.0.1:1883]
    #[arg(long, value_name = "ADDR", conflicts_with = "broker")]
    #[serde(skip_serializing_if = "Option::is_none")]
    mqtt_listen: Option<String>,
    /// Use this MQTT broker, such as tcp://10.0.0.5:1883, and start none
    #[arg(long, value_name = "URL")]
    #[serde(skip_serializing_if = "Option::is_none")]
    broker: Option<String>,
    /// This node's share of each stream that has a PARTITION_KEY, as 2/4 is the second of four [default: 1/1]
    #[arg(long, value_name = "N/M")]
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<String>,
}

impl Flags {
    pub fn in_folder(folder: PathBuf, config: Option<PathBuf>, env_files: EnvFiles) -> Self {
        Self { folder, config, env_files, ..Self::default() }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub data: PathBuf,
    pub rules: PathBuf,
    pub http: String,
    pub http_hosts: Vec<String>,
    pub push_listen: String,
    pub mqtt_listen: Option<String>,
    pub broker: Option<String>,
    partition: Option<String>,
    log: String,
    pub log_format: LogFormat,
    timezone: Option<String>,
    pub file_roots: Vec<PathBuf>,
    pub mqtt: BrokerConfig,
    pub limits: Limits,
    pub history: HistorySettings,
    #[serde(skip)]
    pub ekuiper_config: EkuiperConfig,
    #[serde(skip)]
    pub variables: SiteVariables,
    pub allow_anonymous: Vec<Listener>,
    pub api_tokens: BTreeMap<String, Token>,
    pub jwt_keys: Option<PathBuf>,
    pub http_tls: HttpTls,
    pub mqtt_tls: MqttTls,
    pub push_tls: HttpTls,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data: "data".into(),
            rules: "rules".into(),
            http: "127.0.0.1:9081".to_owned(),
            http_hosts: Vec::new(),
            push_listen: USUAL_PUSH[0].to_owned(),
            mqtt_listen: None,
            broker: None,
            partition: None,
            log: "info".to_owned(),
            log_format: LogFormat::default(),
            timezone: None,
            file_roots: Vec::new(),
            mqtt: BrokerConfig::default(),
            limits: Limits::default(),
            history: HistorySettings::default(),
            ekuiper_config: EkuiperConfig::default(),
            variables: SiteVariables::default(),
            allow_anonymous: Vec::new(),
            api_tokens: BTreeMap::new(),
            jwt_keys: None,
            http_tls: HttpTls::default(),
            mqtt_tls: MqttTls::default(),
            push_tls: HttpTls::default(),
        }
    }
}

impl Config {
    pub fn load(flags: &Flags) -> Result<Self, Failure> {
        let variables = flags.env_files.read()?;
        if let Some(name) = variables.overriding().find(|name| is_read_from_process(name)) {
            return Err(format!("{name} can have no effect in `--env-file`; set it in the environment instead").into());
        }
        Self::load_with(flags, variables)
    }

    /// For a caller that has read the site's variables already.
    pub fn load_with(flags: &Flags, variables: SiteVariables) -> Result<Self, Failure> {
        let all_variables = variables.all();
        let variable = variables.get("BROOKLET_CONFIG").filter(|name| !name.is_empty());
        let named = flags.config.clone().or(variable.map(PathBuf::from));
        let usual = flags.folder.join(DEFAULT_FILE);
        let path = named.or_else(|| Some(usual.clone()).filter(|path| path.exists()));
        let read = |path: &Path| {
            read_text(path, Limits::default().document_bytes).map_err(|it| format!("{}: {it}", path.display()))
        };
        let text = path.as_deref().map(read).transpose()?.unwrap_or_default();
        let etc = path.as_deref().unwrap_or(&usual).parent().unwrap_or(".".as_ref());
        let mut ekuiper_config = EkuiperConfig::read(etc, &all_variables)?;
        if LACKS_SERVER && [&ekuiper_config.rest, &ekuiper_config.push].iter().any(|it| it.is_chosen()) {
            let unsupported = SettingError::unsupported("the HTTP server", "server");
            ekuiper_config.warnings.push(format!("eKuiper's HTTP addresses have no effect: {unsupported}"));
        }
        let theirs = ekuiper_config.settings.iter().fold(Figment::new(), |all, (key, it)| all.merge((key, it)));
        let layers = [
            ("eKuiper's configuration".to_owned(), theirs),
            (path.map_or_else(String::new, |path| path.display().to_string()), Figment::from(Toml::string(&text))),
            (format!("the {PREFIX}* variables"), settings_in(&all_variables)),
            ("the flags".to_owned(), Figment::from(Serialized::defaults(flags))),
        ];
        // The two ways to name a broker are one choice, which the last layer to make it decides.
        let mut merged = Figment::new();
        let mut choice = (None, None);
        for (place, layer) in layers {
            let layer = without_empty_settings(&layer)
                .map_err(|error| explain(&error, &format!("{place}{}", no_break_space_hint(&text))))?;
            let alone: Self = layer.extract().map_err(|error| explain(&error, &place))?;
            if LACKS_SERVER && let Some(setting) = server_setting(&layer, &alone) {
                let unsupported = SettingError::unsupported("the HTTP server", "server");
                return Err(
                    format!("{place}: {setting} can have no effect: {unsupported}, or remove the setting").into()
                );
            }
            match (alone.mqtt_listen.filter(|it| !it.is_empty()), alone.broker.filter(|it| !it.is_empty())) {
                // An image sets the listener's variable, and its user adds the broker's.
                (Some(_), broker @ Some(_)) if place.contains(PREFIX) => choice = (None, broker),
                (Some(_), Some(_)) => {
                    return Err(format!("{place}: `mqtt_listen` and `broker` exclude each other; keep one").into());
                }
                (None, None) => {}
                chosen => choice = chosen,
            }
            merged = merged.merge(layer);
        }
        let budget = merged.extract_inner("limits.memory_bytes").ok().or_else(resources::default_memory_budget);
        let merged = merged.join(budget.map(resources::defaults_within).unwrap_or_default());
        let mut config: Self = merged.extract().map_err(|error| explain(&error, "the configuration"))?;
        config.limits.check()?;
        config.history.check()?;
        if flags.http.is_none() && USUAL_HTTP.contains(&config.http.as_str()) {
            config.http = ekuiper_config.rest.address(&config.http);
        }
        if flags.push_listen.is_none() && USUAL_PUSH.contains(&config.push_listen.as_str()) {
            config.push_listen = ekuiper_config.push.address(&config.push_listen);
        }
        let has_chosen = flags.mqtt_listen.is_some() || choice.0.as_ref().is_some_and(|it| it != IMAGE_LISTENER);
        if ekuiper_config.broker.is_some() && choice.1.is_none() && !has_chosen {
            choice = (None, ekuiper_config.broker.clone());
        }
        if let Some(url) = &choice.1 {
            check_server("broker", url)?;
        }
        if choice == (None, None) && config.secures_broker() {
            choice.0 = Some(USUAL_ADDRESS.to_string());
        }
        Ok(Self { mqtt_listen: choice.0, broker: choice.1, ekuiper_config, variables, ..config })
    }

    /// Such settings ask for the built-in broker: one that happened to have its port would not heed them.
    pub fn secures_broker(&self) -> bool {
        !self.mqtt.users.is_empty() || self.mqtt_tls != MqttTls::default()
    }

    pub fn log_level(&self) -> Result<LevelFilter, Failure> {
        self.log
            .parse()
            .map_err(|_| format!("`log` must be off, error, warn, info, debug or trace, not {:?}", self.log).into())
    }

    pub fn assignment(&self) -> Result<Assignment, Failure> {
        Ok(self.partition.as_deref().map_or(Ok(Assignment::default()), str::parse)?)
    }

    pub fn has_zone(&self) -> bool {
        self.timezone.as_ref().is_some_and(|name| !name.is_empty())
    }

    pub fn zone(&self) -> Result<TimeZone, Failure> {
        Ok(time_zone(self.timezone.as_deref().unwrap_or_default())?)
    }
}

/// An empty setting is unset, as a template leaves one that it has no value for.
fn without_empty_settings(layer: &Figment) -> Result<Figment, Box<figment::Error>> {
    fn prune(settings: &mut Dict) {
        // An empty password is a mistake to report. Unset, it would let the user in by a certificate.
        settings.retain(|name, value| name == "password" || value.as_str().is_none_or(|text| !text.trim().is_empty()));
        for value in settings.values_mut() {
            if let Value::Dict(_, section) = value {
                prune(section);
            }
        }
    }
    let mut settings: Dict = layer.extract()?;
    prune(&mut settings);
    Ok(Figment::from(Serialized::defaults(settings)))
}

fn server_setting(layer: &Figment, alone: &Config) -> Option<String> {
    let waiver = alone.allow_anonymous.iter().any(|it| *it != Listener::Mqtt);
    let named = SERVER_SETTINGS.iter().find(|name| layer.contains(name)).map(|name| format!("`{name}`"));
    named.or(waiver.then(|| "`allow_anonymous` for http or push".to_owned()))
}

/// Each is read as its setting needs, not as it looks: `2024` may name a folder. An empty one is
/// unset, since that is how a compose file passes on a variable that has no value.
fn settings_in(variables: &Variables) -> Figment {
    let given = variables.iter().filter_map(|(name, text)| Some((setting_key(name)?, text.clone())));
    given.filter(|(_, text)| !text.is_empty()).fold(Figment::new(), |all, (key, text)| {
        let is_list = key.as_str().rsplit('.').next().is_some_and(|name| LISTS.contains(&name));
        let value = if is_list && !text.starts_with('[') {
            Value::from(text.split(',').map(str::trim).collect::<Vec<_>>())
        } else if is_list || key.as_str().contains('.') {
            text.parse().unwrap_or_else(|never| match never {})
        } else {
            Value::from(text)
        };
        all.merge(Serialized::default(key.as_str(), value))
    })
}

/// The setting that a variable is for, as `limits.payload_bytes`.
fn setting_key(variable: &str) -> Option<String> {
    let (prefix, name) = variable.split_at_checked(PREFIX.len())?;
    let key = name.to_ascii_lowercase().replace("__", ".");
    let is_whole = !key.split('.').any(str::is_empty);
    (prefix.eq_ignore_ascii_case(PREFIX) && is_setting(name) && is_whole).then_some(key)
}

/// Whether a variable is read where it is used, straight from the environment.
fn is_read_from_process(variable: &str) -> bool {
    variable.starts_with("KUIPER_PROPS_") || ["EDGEX_MSG_BASE64_PAYLOAD", "TZ"].contains(&variable)
}

/// Other `BROOKLET_*` variables are the user's own, for rule files.
fn is_setting(variable: &str) -> bool {
    SETTINGS.contains(&variable.split("__").next().unwrap_or_default().to_lowercase().as_str())
}

/// A warning for each variable that is probably a mistyped setting.
pub fn mistyped_variables(variables: &SiteVariables) -> Vec<String> {
    let names = variables.all().into_keys().filter_map(|name| name.strip_prefix(PREFIX).map(str::to_owned));
    let warn = |name: String| {
        let lower = name.to_lowercase();
        let in_section = ["limits", "history", "http_tls", "push_tls", "mqtt_tls", "api_tokens", "mqtt"]
            .iter()
            .find_map(|it| Some(format!("{it}__{}", lower.strip_prefix(it)?.strip_prefix('_')?)));
        let meant = nearest(&lower, SETTINGS.iter().copied()).map(str::to_owned).or(in_section)?;
        Some(format!("{PREFIX}{name} is not a setting; did you mean {PREFIX}{}?", meant.to_uppercase()))
    };
    names.filter(|name| !is_setting(name)).filter_map(warn).collect()
}

fn explain(error: &figment::Error, place: &str) -> String {
    let cause = match &error.kind {
        Kind::UnknownField(name, known) => {
            let hint = brooklet_core::data::did_you_mean(name, known.iter().copied());
            format!("there is no such setting; the choices are {}{hint}", known.join(", "))
        }
        Kind::InvalidType(found, wanted) | Kind::InvalidValue(found, wanted)
            if ["usize", "u64", "u32", "u16"].contains(&wanted.as_str()) =>
        {
            format!("it must be a whole number within its range, with no unit, not {found}")
        }
        other => other.to_string(),
    };
    let setting = if error.path.is_empty() { String::new() } else { format!("`{}`: ", error.path.join(".")) };
    format!("{place}: {setting}{cause}")
}

/// `setting` names the address in an error.
pub fn socket_address(text: &str, setting: &str) -> Result<SocketAddr, Failure> {
    let found = text.to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| format!("`{setting}` must be a host and a port, such as 127.0.0.1:9081, not {text:?}").into())
}

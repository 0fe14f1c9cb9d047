//! `kuiper.yaml`, and the `KUIPER__…` variables.
//!
//! Most copies of that file are as eKuiper ships it, and say nothing of what their user wants. So a
//! value in it counts only where it differs from the shipped one.

use std::collections::BTreeMap;
use std::path::Path;

use brooklet_core::diagnostic::Diagnostic;
use brooklet_core::settings::{FromProp, level_name};
use brooklet_engine::KeyedStateStore;
use serde_json::Value as Json;
use tracing::level_filters::LevelFilter;

use super::document::{Members, Variables, overlay, read_file};
use super::{Bound, EkuiperConfig};

/// As they are spelled in any release.
const SHIPPED: &[(&str, &[&str])] = &[
    ("basic.restip", &["0.0.0.0"]),
    ("basic.restport", &["9081"]),
    ("basic.loglevel", &["info"]),
    ("basic.timezone", &["Local"]),
    ("rule.qos", &["0"]),
    ("rule.checkpointinterval", &["300s", "300000", "5m"]),
    ("sink.memorycachethreshold", &["1024"]),
    ("sink.maxdiskcache", &["1024000"]),
    ("sink.bufferpagesize", &["256"]),
    ("sink.resendinterval", &["0s", "0"]),
    ("source.httpserverip", &["0.0.0.0"]),
    ("source.httpserverport", &["10081"]),
    ("store.type", &["sqlite"]),
    ("store.redis.host", &["localhost"]),
    ("store.redis.port", &["6379"]),
    // The rest have no effect here. They are listed so that a warning names only what someone has changed.
    ("basic.allowexternalfileaccess", &["true"]),
    ("basic.connection.backoffmaxelapsedduration", &["3m"]),
    ("basic.gracefulshutdowntimeout", &["10s"]),
    ("basic.ip", &["0.0.0.0"]),
    ("basic.maxage", &["72"]),
    ("basic.metricsdumpconfig.retainedduration", &["6h"]),
    ("basic.pluginhosts", &["https://packages.emqx.io"]),
    ("basic.port", &["20498"]),
    ("basic.pprof", &["true"]),
    ("basic.pprofip", &["127.0.0.1"]),
    ("basic.pprofport", &["6060"]),
    ("basic.prometheusport", &["20499"]),
    ("basic.resourceprofileconfig.interval", &["5s"]),
    ("basic.rotatecount", &["3"]),
    ("basic.rotatesize", &["10485760"]),
    ("basic.rotatetime", &["24"]),
    ("basic.rulepatrolinterval", &["10s"]),
    ("basic.sql.maxconnections", &["0"]),
    ("basic.syslog.address", &["localhost:514"]),
    ("basic.syslog.level", &["info"]),
    ("basic.syslog.network", &["udp"]),
    ("basic.syslog.tag", &["kuiper"]),
    ("opentelemetry.localtracecapacity", &["2048"]),
    ("opentelemetry.remoteendpoint", &["localhost:4318"]),
    ("opentelemetry.servicename", &["kuiperd-service"]),
    ("portable.inittimeout", &["60s"]),
    ("portable.pythonbin", &["python"]),
    ("portable.recvtimeout", &["5s"]),
    ("portable.sendtimeout", &["5s"]),
    ("store.pebble.name", &["pebble"]),
    ("store.redis.timeout", &["1s"]),
];

const REFUSED: &[(&str, &str)] =
    &[("basic.ignoreCase", "names match in their own case; spell them as the devices do, and switch it off")];

/// eKuiper's name, and ours.
const TLS_FILES: &[(&str, &str)] = &[
    ("basic.restTls.certfile", "http_tls.cert"),
    ("basic.restTls.keyfile", "http_tls.key"),
    ("source.httpServerTls.certfile", "push_tls.cert"),
    ("source.httpServerTls.keyfile", "push_tls.key"),
];

/// Each asks for what always holds.
const IMPLIED: &[&str] = &["basic.consolelog", "basic.enableprivatenet", "sink.enablecache"];

const WITHOUT_EFFECT: &[(&str, &str)] = &[
    ("basic.filelog", "the log goes to standard output"),
    ("basic.prometheus", "/metrics is always served, on the REST port"),
    ("store.type", "everything is kept in the data folder"),
];

/// The values that are chosen, by their paths in lower case.
#[derive(Default)]
struct Choices(BTreeMap<String, Json>);

fn text_of(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Choices {
    fn add(&mut self, prefix: &str, members: Members, counts: fn(&str, &Json) -> bool) {
        for (name, value) in members {
            let path = format!("{prefix}{}", name.to_lowercase());
            match value {
                Json::Object(inner) => self.add(&format!("{path}."), inner, counts),
                value if !value.is_null() && value != false && value != "" && counts(&path, &value) => {
                    self.0.insert(path, value);
                }
                _ => _ = self.0.remove(&path),
            }
        }
    }

    fn take<T: FromProp>(&mut self, path: &str) -> Result<Option<T>, Diagnostic> {
        let read = |value| {
            T::from_prop(&value)
                .ok_or_else(|| Diagnostic::new(format!("`{path}` must be {}, not {value}", T::EXPECTED)))
        };
        self.0.remove(&path.to_lowercase()).map(read).transpose()
    }

    fn take_port(&mut self, path: &str) -> Result<Option<u16>, Diagnostic> {
        self.take::<u64>(path)?
            .map(|it| it.try_into().map_err(|_| Diagnostic::new(format!("`{path}` must be below 65536"))))
            .transpose()
    }

    /// The settings of a store that is not the one named are left, to be warned of.
    fn take_keyed_state(&mut self) -> Result<Option<KeyedStateStore>, Diagnostic> {
        let Some(kind) = self.take::<String>("store.extStateType")? else { return Ok(None) };
        Ok(Some(match kind.to_lowercase().as_str() {
            "redis" => KeyedStateStore::Redis {
                host: self.take("store.redis.host")?.unwrap_or_else(|| "localhost".to_owned()),
                port: self.take_port("store.redis.port")?.unwrap_or(6379),
                password: self.take("store.redis.password")?,
            },
            "sqlite" => KeyedStateStore::Sqlite { file: self.take("store.sqlite.name")? },
            _ => KeyedStateStore::Unsupported(kind),
        }))
    }

    fn take_section(&mut self, name: &str) -> Members {
        let prefix = format!("{name}.");
        let mut section = Members::new();
        for (path, value) in self.0.extract_if(.., |path, _| path.starts_with(&prefix)) {
            match path[prefix.len()..].split_once('.') {
                Some((outer, inner)) => {
                    let outer = section.entry(outer).or_insert_with(|| Members::new().into()).as_object_mut();
                    outer.map(|outer| outer.insert(inner.to_owned(), value))
                }
                None => Some(section.insert(path[prefix.len()..].to_owned(), value)),
            };
        }
        section
    }
}

fn is_not_shipped(path: &str, value: &Json) -> bool {
    !SHIPPED.iter().any(|(known, spellings)| *known == path && spellings.contains(&text_of(value).as_str()))
}

impl EkuiperConfig {
    pub(super) fn read_server(&mut self, file: &Path, variables: &Variables) -> Result<(), Diagnostic> {
        let mut choices = Choices::default();
        let mut set = Members::new();
        choices.add("", read_file(file, variables)?, is_not_shipped);
        overlay(&mut set, "kuiper", variables)?;
        // Listening on every address is asked for only by a variable.
        choices.add("", set, |path, value| path.ends_with("ip") || is_not_shipped(path, value));
        self.follow(choices, file)
            .map_err(|reason| Diagnostic::new(format!("{}, or its KUIPER__ variable: {reason}", file.display())))
    }

    fn follow(&mut self, mut choices: Choices, file: &Path) -> Result<(), Diagnostic> {
        for (path, remedy) in REFUSED {
            if choices.take::<Json>(path)?.is_some() {
                return Err(Diagnostic::new(format!("`{path}` is not supported")).with_help(remedy));
            }
        }
        IMPLIED.iter().for_each(|path| _ = choices.0.remove(*path));
        self.rest = Bound { ip: choices.take("basic.restIp")?, port: choices.take_port("basic.restPort")? };
        self.push =
            Bound { ip: choices.take("source.httpServerIp")?, port: choices.take_port("source.httpServerPort")? };
        let level = choices.take::<String>("basic.logLevel")?;
        if let Some(name) = level.as_ref().filter(|name| level_name(name).parse::<LevelFilter>().is_err()) {
            return Err(Diagnostic::new(format!(
                "`basic.logLevel` must be debug, info, warn, error or fatal, not {name:?}"
            )));
        }
        let level = if choices.take("basic.debug")? == Some(true) { Some("debug".to_owned()) } else { level };
        let ours = [("log", level.as_deref().map(level_name)), ("timezone", choices.take("basic.timezone")?)];
        self.settings.extend(ours.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.into()))));
        if choices.take("basic.authentication")? == Some(true) {
            self.settings.insert("jwt_keys".to_owned(), file.with_file_name("mgmt").to_string_lossy().into());
        }
        for (theirs, ours) in TLS_FILES {
            self.settings.extend(choices.take::<String>(theirs)?.map(|path| ((*ours).to_owned(), path.into())));
        }
        self.presets.options = choices.take_section("rule");
        self.presets.sink = choices.take_section("sink");
        self.presets.keyed_state = choices.take_keyed_state()?;

        for (path, why) in WITHOUT_EFFECT {
            self.warnings.extend(choices.0.remove(*path).map(|_| format!("eKuiper's `{path}` has no effect: {why}")));
        }
        if !choices.0.is_empty() {
            let paths: Vec<_> = choices.0.into_keys().collect();
            self.warnings.push(format!("these settings of eKuiper's have no effect: {}", paths.join(", ")));
        }
        Ok(())
    }
}

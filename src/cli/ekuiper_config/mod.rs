//! eKuiper's configuration: the YAML files in its etc folder, and the variables that override them.
//!
//! Invariant: a setting that would change results or weaken access is followed or refused. Any other
//! that is not followed gives a warning.

mod document;
mod server;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use brooklet_connector::{MEMORY, Role, unsupported};
use brooklet_core::compact::CompactCollect;
use brooklet_core::diagnostic::Diagnostic;
use brooklet_core::settings::Props;
use brooklet_engine::variables::Written;
use brooklet_engine::{ConfKind, Presets};
pub use document::Variables;
use document::{Members, overlay, read_as_written, read_file};
use serde_json::Value as Json;

const SHIPPED_BROKER: &str = "tcp://127.0.0.1:1883";

#[derive(Clone, Debug, Default)]
pub struct EkuiperConfig {
    pub presets: Presets,
    /// Under Brooklet's names, with dots between sections.
    pub settings: Members,
    pub warnings: Vec<String>,
    /// The broker that streams read from, unless that is left as eKuiper ships it.
    pub broker: Option<String>,
    /// Whether they name the usual address, as eKuiper ships them. That gives way to any other choice.
    pub names_usual_broker: bool,
    pub rest: Bound,
    pub push: Bound,
}

/// Where the sets of a type of source are, within the etc folder.
pub fn source_file(source_type: &str) -> PathBuf {
    if source_type == "mqtt" { "mqtt_source.yaml".into() } else { format!("sources/{source_type}.yaml").into() }
}

pub const CONNECTION_FILE: &str = "connections/connection.yaml";

/// The members that are sections. One with nothing in it but comments is empty.
fn sections(members: Members, file: &Path) -> Result<Vec<(String, Members)>, Diagnostic> {
    let section = |(name, value): (String, Json)| match value {
        Json::Object(members) => Ok((name, members)),
        Json::Null => Ok((name, Members::new())),
        _ => Err(Diagnostic::new(format!(
            "{}, or a variable for it: `{name}` must be a section; properties go under a key, such as `default`",
            file.display()
        ))),
    };
    members.into_iter().map(section).collect()
}

/// The sections of a file that has these `members`, with the variables that belong to it laid over them.
fn overlaid_sections(
    mut members: Members,
    file: &Path,
    variables: &Variables,
) -> Result<Vec<(String, Members)>, Diagnostic> {
    overlay(&mut members, &file.file_stem().unwrap_or_default().to_string_lossy(), variables)?;
    sections(members, file)
}

fn written_set(members: Members, variables: &Variables) -> Option<Arc<Written>> {
    Written::new(Json::from(members).to_string(), &|name| variables.get(name).cloned())
}

impl EkuiperConfig {
    pub fn read(etc: &Path, variables: &Variables) -> Result<Self, Diagnostic> {
        let mut ekuiper_config = Self::default();
        ekuiper_config.presets.folder = Some(etc.to_owned());
        ekuiper_config.read_sources(etc, variables)?;
        let file = etc.join(CONNECTION_FILE);
        for (connector, connections) in overlaid_sections(read_file(&file, variables)?, &file, variables)? {
            for (key, members) in sections(connections, &file)? {
                ekuiper_config.presets.insert(ConfKind::Connections, &connector, &key, members);
            }
        }
        for (connector, connections) in overlaid_sections(read_as_written(&file)?, &file, variables)? {
            for (key, members) in sections(connections, &file)? {
                if let Some(written) = written_set(members, variables) {
                    ekuiper_config.presets.insert_written(ConfKind::Connections, &connector, &key, written);
                }
            }
        }
        let props = variables.iter().filter(|(name, _)| name.starts_with("KUIPER_PROPS_"));
        props.for_each(|(_, value)| ekuiper_config.presets.secrets.add_if_key(value));
        ekuiper_config.read_server(&etc.join("kuiper.yaml"), variables)?;

        let connector_of = |name: &String| {
            let mut words = name.split("__").skip_while(|word| *word == "CONNECTION");
            Some((words.next().filter(|_| name.contains("__")).and_then(unsupported::connector)?, name.clone()))
        };
        let in_vain = variables.keys().filter_map(connector_of);
        ekuiper_config.warnings.extend(in_vain.map(|(why, name)| format!("the variable {name} has no effect: {why}")));
        Ok(ekuiper_config)
    }

    fn read_sources(&mut self, etc: &Path, variables: &Variables) -> Result<(), Diagnostic> {
        let folder = etc.join("sources");
        let entries = folder.exists().then(|| std::fs::read_dir(&folder)).transpose();
        let entries = entries.map_err(|error| Diagnostic::new(format!("cannot list {}: {error}", folder.display())))?;
        let stem = |entry: std::fs::DirEntry| Some(entry.file_name().to_str()?.strip_suffix(".yaml")?.to_owned());
        let listed = entries.into_iter().flatten().flatten().filter_map(stem);
        // eKuiper ships files for the types that we lack. A stream that has one of them is refused.
        let mut types =
            listed.filter(|name| !name.starts_with('.') && unsupported::connector(name).is_none()).collect_set();
        // The variables of our own types count even where there is no file for them.
        let readers =
            brooklet_connectors::descriptors().filter(|it| it.has_role(Role::Source) || it.has_role(Role::Lookup));
        let is_unlisted = |name: &&str| !types.iter().any(|listed| listed.eq_ignore_ascii_case(name));
        let unlisted: Vec<_> =
            readers.map(|it| it.name).chain([MEMORY]).filter(is_unlisted).map(str::to_lowercase).collect();
        types.extend(unlisted);
        for source_type in types {
            let file = etc.join(source_file(&source_type));
            for (key, members) in overlaid_sections(read_file(&file, variables)?, &file, variables)? {
                self.presets.insert(ConfKind::Sources, &source_type, &key, members);
            }
            for (key, members) in overlaid_sections(read_as_written(&file)?, &file, variables)? {
                if let Some(written) = written_set(members, variables) {
                    self.presets.insert_written(ConfKind::Sources, &source_type, &key, written);
                }
            }
        }
        let default = self.presets.get(ConfKind::Sources, "mqtt", "default");
        let server = default.and_then(|members| Props::new(members).take::<String>("server").ok()?);
        self.names_usual_broker = server.as_deref() == Some(SHIPPED_BROKER);
        self.broker =
            server.filter(|it| it != SHIPPED_BROKER || variables.contains_key("MQTT_SOURCE__DEFAULT__SERVER"));
        Ok(())
    }
}

/// What eKuiper's settings say of a listener's address.
#[derive(Clone, Debug, Default)]
pub struct Bound {
    ip: Option<String>,
    port: Option<u16>,
}

impl Bound {
    pub fn is_chosen(&self) -> bool {
        self.ip.is_some() || self.port.is_some()
    }

    /// `usual` is what the address would be otherwise.
    pub fn address(&self, usual: &str) -> String {
        let (host, port) = usual.rsplit_once(':').unwrap_or((usual, ""));
        let bracketed = |ip: &String| if ip.contains(':') { format!("[{ip}]") } else { ip.clone() };
        let host = self.ip.as_ref().map_or_else(|| host.to_owned(), bracketed);
        format!("{host}:{}", self.port.map_or_else(|| port.to_owned(), |port| port.to_string()))
    }
}

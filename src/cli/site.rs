//! Which rules and which configuration an offline command is about.

use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;

use super::Failure;
use super::config::{Config, Flags};
use super::default_broker::USUAL_ADDRESS;
use super::env_files::EnvFiles;
use crate::offline::Site;

#[derive(clap::Args)]
pub struct SiteArguments {
    /// The rules folder, a file in it, or a gateway's folder that has `rules` [default: rules]
    #[arg(value_name = "DIR")]
    path: Option<PathBuf>,
    /// Where the relative paths of files in rules start; nothing is written there [default: data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The configuration file [default: etc/brooklet.toml, if it is there]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    env_files: EnvFiles,
}

impl SiteArguments {
    /// The one file that was named, if it was not a folder.
    pub fn file(&self) -> Option<&Path> {
        self.path.as_deref().filter(|path| path.is_file())
    }

    pub fn site(&self) -> Result<Site, Failure> {
        let named = self.path.as_deref().map(|path| if self.file().is_some() { parent(path) } else { path });
        let (base, named) = match named {
            Some(folder) if ["rules", "etc"].iter().any(|it| folder.join(it).is_dir()) => (folder, None),
            Some(folder) => match folder.ancestors().find(|it| it.ends_with("rules")) {
                Some(rules) if self.file().is_some() || rules == folder => (parent(rules), Some(rules)),
                _ => (Path::new("."), Some(folder)),
            },
            None => (Path::new("."), None),
        };
        let within = |path: &Path| if base == Path::new(".") { path.to_owned() } else { base.join(path) };
        let flags = Flags::in_folder(within(Path::new("")), self.config.clone(), self.env_files.clone());
        let config = Config::load(&flags)?;
        let rules = named.map_or_else(|| within(&config.rules), Path::to_owned);
        // eKuiper keeps its rules in `etc` or `data`.
        let needed = self.path.as_ref().or(Some(&rules).filter(|_| !Path::new("etc").is_dir()));
        if let Some(missing) = needed.filter(|path| !path.exists()) {
            return Err(
                format!("there is no {}; name the rules folder, or run `brooklet init`", missing.display()).into()
            );
        }
        // Port 0 is whichever is free, which no rule can name.
        let named_broker = config.broker.clone().or(config.mqtt_listen.clone().filter(|it| !it.ends_with(":0")));
        Ok(Site {
            data: self.data.clone().unwrap_or_else(|| within(&config.data)),
            file_roots: config.file_roots.iter().map(|root| within(root)).chain([rules.clone()]).collect(),
            rules,
            limits: config.limits,
            // The machine's own zone would make a test pass here and fail there.
            zone: if config.has_zone() { config.zone()? } else { TimeZone::UTC },
            broker: named_broker.unwrap_or_else(|| USUAL_ADDRESS.to_string()),
            has_own_broker: config.broker.is_none(),
            presets: config.ekuiper_config.presets,
            variables: config.variables,
        })
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

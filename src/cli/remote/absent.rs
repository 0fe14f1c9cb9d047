//! Stands in for this folder in a build without the cargo feature `server`.

use std::ffi::OsString;
use std::io::Read;

use brooklet_core::settings::SettingError;
use brooklet_store::BackupScope;

use super::Failure;
use super::config::Config;

const NAMES: &str =
    "migrate token ping rules explain apply backtest sql topics tail pub clients why record errors retry history
    import export create show describe drop start stop restart getstatus gettopo validate query register";

#[derive(clap::Subcommand)]
pub enum Command {}

/// Those of this process. It exits if they name one of the missing commands, which clap would call unknown.
pub fn arguments() -> Vec<OsString> {
    let arguments: Vec<_> = std::env::args_os().collect();
    let word = arguments.iter().skip(1).find(|word| *word != "help");
    if let Some(name) = NAMES.split_whitespace().find(|name| word.is_some_and(|word| word == name)) {
        let unsupported = SettingError::unsupported(format!("`brooklet {name}`"), "server");
        clap::Error::raw(clap::error::ErrorKind::InvalidSubcommand, format!("{unsupported}\n")).exit();
    }
    arguments
}

pub fn run(command: Command) -> Result<(), Failure> {
    match command {}
}

pub fn backup(config: &Config, _: BackupScope) -> Result<Box<dyn Read>, Failure> {
    let unsupported = SettingError::unsupported("the backup of a running gateway", "server");
    Err(format!("{} is in use, and {unsupported}, or stop the gateway first", config.data.display()).into())
}

//! The `brooklet` command.

mod backup;
mod check;
mod completions;
mod config;
mod credentials;
mod default_broker;
mod ekuiper_config;
mod env_files;
mod free_memory;
mod gathering;
mod init;
mod logging;
mod output;
mod reload;
#[cfg_attr(not(feature = "server"), path = "remote/absent.rs")]
mod remote;
mod resources;
#[cfg_attr(not(feature = "server"), path = "rest/absent.rs")]
mod rest;
mod rows;
mod run;
mod saved;
mod security;
mod serve;
mod site;
mod test;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Why a command failed, in words for its user.
type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A streaming SQL rule engine for MQTT edge gateways.
#[derive(Parser)]
#[command(name = "brooklet", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway: the rules, the MQTT broker and the REST interface
    Serve(config::Flags),
    /// Write an example into DIR/rules and DIR/etc
    Init {
        #[arg(value_name = "DIR", default_value = ".")]
        folder: PathBuf,
    },
    /// Find errors and likely mistakes in the rule files, with no server
    Check(check::Arguments),
    /// Run the *.test files beside the rules, with no server
    Test(test::Arguments),
    /// Run one query over a file or standard input, with no server
    Run(run::Arguments),
    /// Print the JSON Schema of rule files, by which editors complete and check them
    Schema,
    /// Print the script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the data folder's store to an archive, whether or not its server is running
    Backup(backup::BackupArguments),
    /// Make an empty data folder what an archive holds
    Restore(backup::Arguments),
    /// Hash an MQTT user's password, and print its table for the configuration
    User(credentials::UserArguments),
    #[command(flatten)]
    Remote(remote::Command),
}

/// Runs the `brooklet` command with the arguments of this process.
pub fn main() -> ExitCode {
    let outcome = match Arguments::parse_from(remote::arguments()).command {
        Command::Serve(flags) => serve::run(&flags),
        Command::Init { folder } => init::run(&folder),
        Command::Check(arguments) => return check::run(&arguments),
        Command::Run(arguments) => run::run(&arguments),
        Command::Schema => output::bytes(crate::rule_schema::text().as_bytes()),
        Command::Completions { shell } => completions::run(shell),
        Command::Test(arguments) => return test::run(&arguments),
        Command::Backup(arguments) => backup::backup(&arguments),
        Command::Restore(arguments) => backup::restore(&arguments),
        Command::User(arguments) => credentials::user(&arguments),
        Command::Remote(command) => remote::run(command),
    };
    match outcome {
        Err(failure) if !failure.is::<output::ClosedPipe>() => {
            output::failure(&failure);
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

//! The `brooklet` command.

mod apply;
mod backup;
mod check;
mod client;
mod completions;
mod config;
mod credentials;
mod definitions;
mod events;
mod home;
mod inherited;
mod init;
mod kuiper;
mod logging;
mod migrate;
mod output;
mod ping;
mod rows;
mod rules;
mod run;
mod security;
mod serve;
mod site;
mod sql;
mod test;
mod topics;
mod transfer;
mod why;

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
    /// Print the script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Exit with 0 if the server that this configuration describes answers
    Ping(config::Flags),
    /// Write the data folder's store to an archive, whether or not its server is running
    Backup(backup::Arguments),
    /// Make an empty data folder what an archive holds
    Restore(backup::Arguments),
    /// Turn an eKuiper's rules into rule files and configuration, and report on each
    Migrate(migrate::Arguments),
    /// Make an API token, and print its table for the configuration
    Token(credentials::TokenArguments),
    /// Hash an MQTT user's password, and print its table for the configuration
    User(credentials::UserArguments),
    /// List, inspect, start, stop, create and drop a server's rules
    Rules(rules::Arguments),
    /// Show the plan of a rule
    Explain(rules::Explain),
    /// Make a server's rules, streams and tables those of a folder of rule files, all or none
    Apply(apply::Arguments),
    /// Run SQL on a server, or open a prompt; a query on a stream prints its rows as they come
    Sql(sql::Arguments),
    /// List the memory and MQTT topics that have had traffic
    Topics(topics::List),
    /// Print what is published on memory and MQTT topics
    Tail(topics::Tail),
    /// Publish on a memory or MQTT topic
    Pub(topics::Publish),
    /// Follow rows through a rule, and say where they stop
    Why(why::Arguments),
    /// List a rule's latest failed rows, with the reasons
    Errors(why::Arguments),
    /// Write all the rows of a CSV or JSON file to a table, or none
    ///
    /// For definitions, as with `kuiper`, see `import ruleset --help` and `import data --help`.
    Import(transfer::Import),
    /// Write a table's rows as CSV, JSON or JSON Lines
    ///
    /// For definitions, as with `kuiper`, see `export ruleset --help` and `export data --help`.
    Export(transfer::Export),
    #[command(flatten)]
    Kuiper(kuiper::Verb),
}

/// Runs the `brooklet` command with the arguments of this process.
pub fn main() -> ExitCode {
    let outcome = match Arguments::parse_from(kuiper::arguments()).command {
        Command::Serve(flags) => serve::run(&flags),
        Command::Init { folder } => init::run(&folder),
        Command::Check(arguments) => return check::run(&arguments),
        Command::Run(arguments) => run::run(&arguments),
        Command::Completions { shell } => completions::run(shell),
        Command::Test(arguments) => return test::run(&arguments),
        Command::Ping(flags) => ping::run(&flags),
        Command::Backup(arguments) => backup::backup(&arguments),
        Command::Migrate(arguments) => migrate::run(&arguments),
        Command::Restore(arguments) => backup::restore(&arguments),
        Command::Token(arguments) => credentials::token(&arguments),
        Command::User(arguments) => credentials::user(&arguments),
        Command::Rules(arguments) => rules::run(&arguments),
        Command::Import(arguments) => transfer::import(&arguments),
        Command::Export(arguments) => transfer::export(&arguments),
        Command::Explain(arguments) => rules::explain(&arguments),
        Command::Apply(arguments) => apply::run(&arguments),
        Command::Sql(arguments) => sql::run(&arguments, sql::Terminator::Semicolon),
        Command::Topics(arguments) => topics::list(&arguments),
        Command::Tail(arguments) => topics::tail(&arguments),
        Command::Pub(arguments) => topics::publish(&arguments),
        Command::Kuiper(verb) => kuiper::run(&verb),
        Command::Why(arguments) => why::why(&arguments),
        Command::Errors(arguments) => why::errors(&arguments),
    };
    match outcome {
        Err(failure) if !failure.is::<output::ClosedPipe>() => {
            output::note(format!("error: {}", crate::secrets::hide_secrets(&failure.to_string())));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

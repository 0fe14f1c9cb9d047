//! The commands that are of use only with a REST interface, ours or an eKuiper's.

mod apply;
mod backtest;
mod backup;
mod causes;
mod client;
mod clients;
mod definitions;
mod errors;
mod events;
mod history;
mod kuiper;
mod lenient;
mod migrate;
mod ping;
mod rules;
mod sql;
mod topics;
mod transfer;
mod transport;
mod why;

pub use backup::backup;
use jiff::tz::TimeZone;
pub use kuiper::arguments;

use super::{Failure, credentials, output};
use crate::api::ZONE_HEADER;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Turn an eKuiper's rules into rule files and configuration, and report on each
    Migrate(migrate::Arguments),
    /// Make an API token, and print its table for the configuration
    Token(credentials::TokenArguments),
    /// Exit with 0 if the server that this configuration describes answers
    Ping(ping::Arguments),
    /// List, inspect, start, stop, create and drop a server's rules
    Rules(rules::Arguments),
    /// Show the plan of a rule
    Explain(rules::Explain),
    /// Make a server's rules, streams and tables those of a folder of rule files, all or none
    Apply(apply::Arguments),
    /// Show what a folder of rule files would have made of a server's history, beside what its own rules did
    Backtest(backtest::Arguments),
    /// Run SQL on a server, or open a prompt; a query on a stream prints its rows as they come
    Sql(sql::Arguments),
    /// List the memory and MQTT topics that have had traffic
    Topics(topics::List),
    /// Print what is published on memory and MQTT topics
    Tail(topics::Tail),
    /// Publish on a memory or MQTT topic
    Pub(topics::Publish),
    /// List the clients that are connected to the built-in broker
    Clients(clients::Arguments),
    /// Follow rows through a rule, and say where they stop; or with --at, show the rows that led to a result
    Why(why::Arguments),
    /// Write a rule's result from history, and the rows that led to it, as a case for `brooklet test`
    Record(causes::Record),
    /// List, export or drop what a rule has set aside: refused messages, failed rows and late rows
    Errors(errors::Errors),
    /// Send again what a rule has set aside
    Retry(errors::Retry),
    /// Show how far the history of streams and results reaches, or delete it
    History(history::Arguments),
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

pub fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Ping(arguments) => ping::run(&arguments),
        Command::Migrate(arguments) => migrate::run(&arguments),
        Command::Token(arguments) => credentials::token(&arguments),
        Command::Rules(arguments) => rules::run(&arguments),
        Command::Import(arguments) => transfer::import(&arguments),
        Command::Export(arguments) => transfer::export(&arguments),
        Command::Explain(arguments) => rules::explain(&arguments),
        Command::Apply(arguments) => apply::run(&arguments),
        Command::Backtest(arguments) => backtest::run(&arguments),
        Command::Record(arguments) => causes::record(&arguments),
        Command::Sql(arguments) => sql::run(&arguments, sql::Terminator::Semicolon),
        Command::Topics(arguments) => topics::list(&arguments),
        Command::Tail(arguments) => topics::tail(&arguments),
        Command::Pub(arguments) => topics::publish(&arguments),
        Command::Clients(arguments) => clients::run(&arguments),
        Command::Kuiper(verb) => kuiper::run(&verb),
        Command::Why(arguments) => why::why(&arguments),
        Command::Errors(arguments) => errors::errors(&arguments),
        Command::Retry(arguments) => errors::retry(&arguments),
        Command::History(arguments) => history::run(&arguments),
    }
}

#[cfg(test)]
#[test]
fn a_build_without_these_commands_knows_their_names() {
    let all = <Command as clap::Subcommand>::augment_subcommands(clap::Command::new("brooklet"));
    let listed = include_str!("absent.rs").split('"').nth(1).unwrap();
    let names = all.get_subcommands().map(clap::Command::get_name).filter(|name| !name.contains('-'));
    assert_eq!(Vec::from_iter(names), Vec::from_iter(listed.split_whitespace()));
}

/// The time zone of the server that sent `reply`. Every command shows times in it.
fn server_zone(reply: &client::Reply) -> TimeZone {
    output::zone(reply.header(ZONE_HEADER))
}

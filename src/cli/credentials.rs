//! `brooklet token` and `brooklet user`.
//!
//! Each prints a table for the configuration file, and nothing else, on standard output, so that it
//! can be appended. Neither touches a file or a server.

use std::io::{BufRead, IsTerminal, Read};
use std::num::NonZeroU32;

use brooklet_broker::access::{PasswordHash, Pattern, Role, new_token};
use serde_json::json;

use super::{Failure, output};

/// MQTT writes its length in two bytes.
const MAX_PASSWORD_LENGTH: usize = u16::MAX as usize;

#[derive(clap::Args)]
pub struct TokenArguments {
    /// Whose it is
    #[arg(value_parser = name)]
    name: String,
    /// Let it read and run queries, but change nothing
    #[arg(long)]
    read_only: bool,
    /// Let it use the push listener, and nothing else
    #[arg(long, conflicts_with = "read_only")]
    push: bool,
    /// Print the token and its hash as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct UserArguments {
    /// The MQTT user name
    #[arg(value_parser = name)]
    name: String,
    /// Topics that it may publish to; %u stands for its name, and %c for its client id
    #[arg(long, value_name = "FILTER", value_parser = pattern, required_unless_present = "subscribe")]
    publish: Vec<Pattern>,
    /// Topics that it may subscribe to
    #[arg(long, value_name = "FILTER", value_parser = pattern)]
    subscribe: Vec<Pattern>,
    /// The cost of checking the password. A long random one needs few
    #[arg(long, value_name = "N", default_value_t = PasswordHash::ROUNDS)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(PasswordHash::MAX_ROUNDS)))]
    rounds: u32,
}

fn name(text: &str) -> Result<String, &'static str> {
    match text.is_empty() || text.contains(char::is_control) {
        true => Err("it must have at least one character, and no control characters"),
        false => Ok(text.to_owned()),
    }
}

fn pattern(text: &str) -> Result<Pattern, Failure> {
    Ok(name(text)?.try_into()?)
}

/// Without control characters, a string is the same in JSON and in TOML.
fn table(section: &str, name: &str) -> String {
    let is_bare = name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_' || it == '-');
    format!("\n[{section}.{}]", if is_bare { name.to_owned() } else { json!(name).to_string() })
}

pub fn token(TokenArguments { name, read_only, push, json }: &TokenArguments) -> Result<(), Failure> {
    let role = json!(match (read_only, push) {
        (true, _) => Role::ReadOnly,
        (_, true) => Role::Push,
        _ => Role::Admin,
    });
    let (token, hash) = new_token()?;
    if *json {
        return output::line(json!({"name": name, "role": role, "token": token, "hash": hash}));
    }
    output::line(format!("{}\nrole = {role}\nhash = \"{hash}\"", table("api_tokens", name)))?;
    output::note(
        "\nThe token works once its table is in etc/brooklet.toml and the server has had SIGHUP, or restarted.",
    );
    output::note(format!("It is shown only now:\n\n  {token}"));
    Ok(())
}

pub fn user(UserArguments { name, publish, subscribe, rounds }: &UserArguments) -> Result<(), Failure> {
    let hash = PasswordHash::new(&read_password()?, NonZeroU32::try_from(*rounds)?)?.to_text();
    let [publish, subscribe] =
        [publish, subscribe].map(|all| json!(all.iter().map(Pattern::as_str).collect::<Vec<_>>()));
    output::line(format!(
        "{}\npassword = \"{hash}\"\npublish = {publish}\nsubscribe = {subscribe}",
        table("mqtt.users", name)
    ))
}

/// Never from an argument, which other users of the machine can see.
fn read_password() -> Result<Vec<u8>, Failure> {
    let mut line = Vec::new();
    if std::io::stdin().is_terminal() {
        let terminal = console::Term::stderr();
        let ask = |prompt| terminal.write_str(prompt).and_then(|()| terminal.read_secure_line());
        line = ask("Password: ")?.into_bytes();
        if line != ask("Again: ")?.as_bytes() {
            return Err("the two passwords differ; try again".into());
        }
    } else {
        std::io::stdin().lock().take(2 * MAX_PASSWORD_LENGTH as u64).read_until(b'\n', &mut line)?;
    }
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    match line.strip_suffix(b"\r").unwrap_or(line) {
        password if (1..=MAX_PASSWORD_LENGTH).contains(&password.len()) => Ok(password.to_vec()),
        _ => {
            Err(format!("give a password of 1 to {MAX_PASSWORD_LENGTH} bytes, at the prompt or on standard input")
                .into())
        }
    }
}

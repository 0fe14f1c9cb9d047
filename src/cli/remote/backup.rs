//! The backup of a data folder that a server has open.

use std::io::Read;

use brooklet_store::{BackupScope, Ticket};

use super::client::{Refused, Remote};
use crate::api::TICKET_HEADER;
use crate::cli::Failure;
use crate::cli::config::Config;

/// The body of the answer of the server that has the data folder open.
pub fn backup(config: &Config, scope: BackupScope) -> Result<Box<dyn Read>, Failure> {
    let ticket = Ticket::new(&config.data)?;
    let client = Remote::default().local_client(config)?.with_header(TICKET_HEADER, &ticket.code)?;
    let call = match scope {
        BackupScope::All => "POST /backup",
        BackupScope::WithoutHistory => "POST /backup?history=false",
    };
    let reply = client.call(call, ()).map_err(|failure| {
        let data = config.data.display();
        let what = match failure.downcast_ref::<Refused>().map(|refused| refused.status.as_u16()) {
            Some(400 | 401 | 503) => return format!("the server gives no backup: {failure}"),
            Some(_) => format!("the server at {} is not the one ({failure})", config.http),
            None => failure.to_string(),
        };
        format!("{data} is in use, and {what}; give `--http` the address of the server that uses it, or stop that")
    })?;
    Ok(Box::new(reply))
}

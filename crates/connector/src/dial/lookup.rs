//! Looks names up, and remembers the answers for times when the name server is slow.
//!
//! Invariant: a name has one lookup under way at most, and that runs to its end even if its caller gives up. So a
//! caller with a short time limit gets the answer at its next attempt.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::tasks;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{DialError, within};

/// By default the system's resolver gives each of three name servers two tries of 5 s.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(40);
/// How long a lookup may take before the addresses of an earlier one are used instead.
const SLOW_LOOKUP: Duration = Duration::from_secs(1);
const MAX_NAMES: usize = 1_024;

static LOOKUPS: Mutex<BTreeMap<String, Lookup>> = Mutex::new(BTreeMap::new());

type Answer = Result<Vec<SocketAddr>, Arc<io::Error>>;

/// The latest lookup of one name.
#[derive(Clone)]
struct Lookup {
    /// Its sender is dropped when the lookup ends.
    answer: watch::Receiver<Option<Answer>>,
    /// What the last successful lookup before this one gave.
    earlier: Option<Vec<SocketAddr>>,
}

/// The addresses of `host`, which may itself be an address, in the order in which to try them.
pub async fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>, DialError> {
    if let Ok(address) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok(vec![(address, port).into()]);
    }
    let lookup = Lookup::join(host, |host| Ok((host, 0).to_socket_addrs()?.collect()));
    let mut addresses = lookup.addresses().await.map_err(DialError::Lookup)?;
    addresses.iter_mut().for_each(|address| address.set_port(port));
    Ok(alternate_families(addresses))
}

impl Lookup {
    /// The lookup of `host` that is under way, or else a new one by `ask`, which blocks.
    fn join(host: &str, ask: impl FnOnce(&str) -> io::Result<Vec<SocketAddr>> + Send + 'static) -> Self {
        let mut lookups = LOOKUPS.lock();
        if let Some(lookup) = lookups.get(host).filter(|lookup| lookup.is_under_way()) {
            return lookup.clone();
        }
        let earlier = lookups.remove(host).and_then(Self::last_known);
        if lookups.len() >= MAX_NAMES {
            lookups.pop_first();
        }
        let (sender, answer) = watch::channel(None);
        let name = host.to_owned();
        tasks::spawn_blocking(move || sender.send_replace(Some(ask(&name).map_err(Arc::new))));
        let lookup = Self { answer, earlier };
        lookups.insert(host.to_owned(), lookup.clone());
        lookup
    }

    fn is_under_way(&self) -> bool {
        self.answer.has_changed().is_ok() && self.answer.borrow().is_none()
    }

    fn last_known(self) -> Option<Vec<SocketAddr>> {
        let answer = self.answer.borrow().clone();
        answer.and_then(Result::ok).or(self.earlier)
    }

    async fn addresses(mut self) -> Answer {
        let limit = if self.earlier.is_some() { SLOW_LOOKUP } else { LOOKUP_TIMEOUT };
        let answered = async {
            let answer = self.answer.wait_for(Option::is_some).await.ok().and_then(|answer| answer.clone());
            answer.ok_or_else(|| io::Error::other("the lookup was cancelled"))
        };
        match within(limit, answered).await {
            Ok(answer) => answer,
            Err(error) => self.earlier.ok_or_else(|| Arc::new(error)),
        }
    }
}

/// Puts IPv6 and IPv4 addresses in turn, so that a family with no route delays the other by one attempt only.
fn alternate_families(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let prefers_v6 = addresses.first().is_some_and(SocketAddr::is_ipv6);
    let (preferred, others): (Vec<_>, Vec<_>) = addresses.into_iter().partition(|it| it.is_ipv6() == prefers_v6);
    let mut others = others.into_iter();
    let mut ordered = Vec::new();
    for address in preferred {
        ordered.push(address);
        ordered.extend(others.next());
    }
    ordered.extend(others);
    ordered
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn addresses(list: &str) -> Vec<SocketAddr> {
        list.split(' ').map(|address| address.parse().unwrap()).collect()
    }

    #[tokio::test]
    async fn a_lookup_outlives_its_caller_and_serves_while_a_later_one_is_slow() {
        const NAME: &str = "slow.invalid";
        let slow_server = || {
            let (reply, replies) = mpsc::channel();
            (reply, move |_: &str| replies.recv().map_err(io::Error::other))
        };
        let (reply, ask) = slow_server();
        drop(Lookup::join(NAME, ask));
        let second_caller = Lookup::join(NAME, |_| Err(io::Error::other("asked twice")));
        reply.send(addresses("127.0.0.1:0")).unwrap();
        assert_eq!(second_caller.addresses().await.unwrap(), addresses("127.0.0.1:0"));

        let (_silent, ask) = slow_server();
        assert_eq!(Lookup::join(NAME, ask).addresses().await.unwrap(), addresses("127.0.0.1:0"));
    }

    #[test]
    fn the_families_take_turns() {
        let found = addresses("[::1]:1 [::1]:2 [::1]:3 127.0.0.1:4");
        assert_eq!(alternate_families(found), addresses("[::1]:1 127.0.0.1:4 [::1]:2 [::1]:3"));
    }
}

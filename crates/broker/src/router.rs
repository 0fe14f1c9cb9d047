//! Who is subscribed to what.
//!
//! Invariant: the remembered matches are those of the remembered topic in the present tree. Every
//! change to the tree forgets them.

use brooklet_core::data::Text;
use brooklet_core::topic::{TopicError, TopicFilter, TopicTree, check_topic};
use foldhash::HashMap;

use super::packet::Options;

/// Names a session or a local subscription, and is never used again.
pub type Id = u64;

/// About what a level of a filter costs in the tree.
const LEVEL_BYTES: usize = 256;

/// A client's filter, with its group if it is written `$share/GROUP/FILTER`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClientFilter {
    pub group: Option<Text>,
    pub filter: TopicFilter,
}

impl ClientFilter {
    pub fn parse(text: &str) -> Option<Self> {
        let (group, filter) = match text.strip_prefix("$share/") {
            Some(rest) => rest
                .split_once('/')
                .filter(|(group, _)| check_topic(group).is_ok())
                .map(|(group, filter)| (Some(group.into()), filter))?,
            None => (None, text),
        };
        Some(Self { group, filter: TopicFilter::parse(filter).ok()? })
    }

    pub fn weight(&self) -> usize {
        let text = self.filter.as_str();
        text.split('/').count() * LEVEL_BYTES + 2 * (text.len() + self.group.as_ref().map_or(0, Text::len))
    }
}

impl std::fmt::Display for ClientFilter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(group) = &self.group {
            write!(f, "$share/{group}/")?;
        }
        f.write_str(self.filter.as_str())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Subscriber {
    pub session: Id,
    pub options: Options,
}

#[derive(Clone, Copy, Debug)]
enum Target {
    Local(Id),
    Client(Subscriber),
    Group(Id),
}

/// The members of a shared subscription, who take turns.
#[derive(Debug, Default)]
pub struct Group {
    pub members: Vec<Subscriber>,
    turn: usize,
}

impl Group {
    /// The next member in turn among those of the lowest rank.
    pub fn choose(&mut self, rank: impl Fn(&Subscriber) -> u8) -> Option<Subscriber> {
        let count = self.members.len();
        let in_turn = (0..count).map(|offset| (self.turn + offset) % count);
        let best = in_turn.clone().find(|&index| rank(&self.members[index]) == 0);
        let index = best.or_else(|| in_turn.min_by_key(|&index| rank(&self.members[index])))?;
        self.turn = index + 1;
        Some(self.members[index])
    }
}

#[derive(Debug, Default)]
pub struct Matches {
    /// Each once.
    pub locals: Vec<Id>,
    /// Those of one session are together.
    pub clients: Vec<Subscriber>,
    pub groups: Vec<Id>,
}

impl Matches {
    pub fn is_empty(&self) -> bool {
        self.locals.is_empty() && self.clients.is_empty() && self.groups.is_empty()
    }
}

#[derive(Debug, Default)]
pub struct Router {
    tree: TopicTree<Target>,
    pub groups: HashMap<Id, Group>,
    group_ids: HashMap<ClientFilter, Id>,
    last_group: Id,
    /// Empty while nothing is remembered.
    topic: String,
    pub matches: Matches,
    /// The number and weight of clients' subscriptions.
    pub count: usize,
    pub bytes: usize,
}

impl Router {
    /// Checks a topic and sets `matches` to its subscribers. A run of one topic costs a comparison each.
    #[inline]
    pub fn aim(&mut self, topic: &str) -> Result<(), TopicError> {
        if topic == self.topic && !topic.is_empty() { Ok(()) } else { self.search(topic) }
    }

    fn search(&mut self, topic: &str) -> Result<(), TopicError> {
        check_topic(topic)?;
        topic.clone_into(&mut self.topic);
        let Matches { locals, clients, groups } = &mut self.matches;
        locals.clear();
        clients.clear();
        groups.clear();
        self.tree.for_each_match(topic, |target| match *target {
            Target::Local(id) => locals.push(id),
            Target::Client(subscriber) => clients.push(subscriber),
            Target::Group(id) => groups.push(id),
        });
        locals.sort_unstable();
        locals.dedup();
        clients.sort_unstable_by_key(|subscriber| subscriber.session);
        Ok(())
    }

    fn tree_mut(&mut self) -> &mut TopicTree<Target> {
        self.topic.clear();
        &mut self.tree
    }

    pub fn add_local(&mut self, filter: &TopicFilter, id: Id) {
        self.tree_mut().insert(filter, Target::Local(id));
    }

    pub fn remove_local(&mut self, filter: &TopicFilter, id: Id) {
        self.tree_mut().remove(filter, |target| matches!(target, Target::Local(local) if *local == id));
    }

    pub fn add_client(&mut self, key: &ClientFilter, subscriber: Subscriber) {
        self.count += 1;
        self.bytes += key.weight();
        if key.group.is_none() {
            return self.tree_mut().insert(&key.filter, Target::Client(subscriber));
        }
        let id = self.group_ids.get(key).copied().unwrap_or_else(|| {
            self.last_group += 1;
            let id = self.last_group;
            self.group_ids.insert(key.clone(), id);
            self.tree_mut().insert(&key.filter, Target::Group(id));
            id
        });
        self.groups.entry(id).or_default().members.push(subscriber);
    }

    /// The session must hold this subscription.
    pub fn remove_client(&mut self, key: &ClientFilter, session: Id) {
        self.count -= 1;
        self.bytes -= key.weight();
        let Some(&id) = self.group_ids.get(key) else {
            let is_ours = |target: &Target| matches!(target, Target::Client(client) if client.session == session);
            return self.tree_mut().remove(&key.filter, is_ours);
        };
        let members = &mut self.groups.entry(id).or_default().members;
        members.retain(|member| member.session != session);
        if members.is_empty() {
            self.groups.remove(&id);
            self.group_ids.remove(key);
            self.tree_mut().remove(&key.filter, |target| matches!(target, Target::Group(group) if *group == id));
        }
    }
}

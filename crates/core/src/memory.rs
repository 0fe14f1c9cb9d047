//! One budget for the memory of rules, tables, the broker and requests.
//!
//! Each user keeps an [`Account`] of what it holds. Some can be stopped, as a rule can. The others ask before they grow,
//! and can be refused.
//!
//! Invariant: those that ask never take the last eighth of the budget, unless they are small. So a table that has
//! filled up stops no small rule, and a small user is never the one to give way to a large one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;

/// A change of less than this is booked later, so that most cost no lock.
const MAX_UNBOOKED: usize = 16 << 10;

/// A refusal, or the reason why a rule was stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the server is out of memory: this needs {needed} bytes and the rest hold {others}, \
     but `limits.memory_bytes` is {limit}; keep fewer rows or keys, or raise the limit"
)]
pub struct OutOfMemory {
    pub needed: usize,
    pub others: usize,
    pub limit: usize,
}

type Stop = Box<dyn FnOnce(OutOfMemory) + Send>;

/// A handle on the budget, which is cheap to clone.
#[derive(Clone)]
pub struct MemoryBudget(Arc<Budget>);

struct Budget {
    limit: usize,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    users: HashMap<u64, User>,
    next_id: u64,
    total: usize,
}

struct User {
    bytes: usize,
    role: Role,
}

enum Role {
    Asks,
    Stoppable(Stop),
    /// It has been told to stop, so what it holds is about to be free.
    Stopping,
}

/// What one user holds of a [`MemoryBudget`], until this is dropped.
pub struct Account {
    budget: MemoryBudget,
    id: u64,
    booked: AtomicUsize,
}

impl Default for MemoryBudget {
    fn default() -> Self {
        Self::new(None)
    }
}

impl MemoryBudget {
    /// With no limit it only counts.
    pub fn new(limit: Option<usize>) -> Self {
        Self(Arc::new(Budget { limit: limit.unwrap_or(usize::MAX), books: Mutex::default() }))
    }

    /// What all the accounts hold.
    pub fn used(&self) -> usize {
        self.0.books.lock().total
    }

    /// For a user that asks before it grows.
    pub fn account(&self) -> Account {
        self.open(Role::Asks)
    }

    /// For a user that can be stopped. `stop` is called at most once, and must not use the budget.
    pub fn stoppable_account(&self, stop: impl FnOnce(OutOfMemory) + Send + 'static) -> Account {
        self.open(Role::Stoppable(Box::new(stop)))
    }

    /// Whether saved state of this size may be taken up. What was stopped just past the limit may come back, since
    /// it may have a window to close.
    pub fn admit(&self, bytes: usize) -> Result<(), OutOfMemory> {
        let limit = self.0.limit;
        let others = self.used();
        let fits = others.saturating_add(bytes) <= limit.saturating_add(limit / 8);
        if fits || self.is_small(bytes) { Ok(()) } else { Err(OutOfMemory { needed: bytes, others, limit }) }
    }

    fn is_small(&self, bytes: usize) -> bool {
        bytes <= self.0.limit / 256
    }

    fn open(&self, role: Role) -> Account {
        let mut books = self.0.books.lock();
        books.next_id += 1;
        let id = books.next_id;
        books.users.insert(id, User { bytes: 0, role });
        Account { budget: self.clone(), id, booked: AtomicUsize::new(0) }
    }
}

impl Books {
    fn book(&mut self, id: u64, bytes: usize) {
        if let Some(user) = self.users.get_mut(&id) {
            self.total = (self.total - user.bytes).saturating_add(bytes);
            user.bytes = bytes;
        }
    }

    fn stoppable(&self) -> impl Iterator<Item = (u64, usize)> {
        let users = self.users.iter().filter(|(_, user)| matches!(user.role, Role::Stoppable(_)));
        users.map(|(&id, user)| (id, user.bytes))
    }

    /// What will be held once those that were told to stop have gone.
    fn staying(&self) -> usize {
        self.users.values().filter(|user| !matches!(user.role, Role::Stopping)).map(|user| user.bytes).sum()
    }

    /// Stops the largest user that can be stopped, unless all such users together hold too little to matter.
    fn enforce(&mut self, limit: usize) {
        if self.total <= limit || self.staying() <= limit {
            return;
        }
        let stoppable: usize = self.stoppable().map(|(_, bytes)| bytes).sum();
        let largest = self.stoppable().max_by_key(|&(id, bytes)| (bytes, id)).filter(|_| stoppable > limit / 8);
        let Some(user) = largest.and_then(|(id, _)| self.users.get_mut(&id)) else { return };
        if let Role::Stoppable(stop) = std::mem::replace(&mut user.role, Role::Stopping) {
            stop(OutOfMemory { needed: user.bytes, others: self.total - user.bytes, limit });
        }
    }
}

impl Account {
    /// Says what the user holds now. If that is more than before and the budget is spent, the largest user is stopped.
    #[inline]
    pub fn set(&self, bytes: usize) {
        let booked = self.booked.load(Ordering::Relaxed);
        if bytes.abs_diff(booked) >= self.unbooked_limit() {
            let mut books = self.budget.0.books.lock();
            self.book(&mut books, bytes);
            if bytes > booked {
                books.enforce(self.budget.0.limit);
            }
        }
    }

    /// Says what the user starts with, which stops nobody.
    pub fn start_with(&self, bytes: usize) {
        self.book(&mut self.budget.0.books.lock(), bytes);
    }

    /// Asks to hold `bytes` in all. A larger user that can be stopped gives way, if it must.
    #[inline]
    pub fn grow_to(&self, bytes: usize) -> Result<(), OutOfMemory> {
        if bytes < self.booked.load(Ordering::Relaxed).saturating_add(self.unbooked_limit()) {
            self.set(bytes);
            return Ok(());
        }
        self.ask(bytes)
    }

    fn ask(&self, bytes: usize) -> Result<(), OutOfMemory> {
        let limit = self.budget.0.limit;
        let mut books = self.budget.0.books.lock();
        let others = books.total - self.booked.load(Ordering::Relaxed);
        let total = others.saturating_add(bytes);
        let is_granted = total <= limit - limit / 8
            || (self.budget.is_small(bytes) && total <= limit.saturating_add(limit / 4))
            || books.stoppable().any(|(_, held)| held > bytes.max(limit / 8));
        if !is_granted {
            return Err(OutOfMemory { needed: bytes, others, limit });
        }
        self.book(&mut books, bytes);
        books.enforce(limit);
        Ok(())
    }

    #[inline]
    fn unbooked_limit(&self) -> usize {
        MAX_UNBOOKED.min(self.budget.0.limit >> 14).max(1)
    }

    fn book(&self, books: &mut Books, bytes: usize) {
        books.book(self.id, bytes);
        self.booked.store(bytes, Ordering::Relaxed);
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let mut books = self.budget.0.books.lock();
        books.book(self.id, 0);
        books.users.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::OnceLock;

    use super::*;

    const MIB: usize = 1 << 20;

    fn rule(budget: &MemoryBudget) -> (Account, Arc<OnceLock<OutOfMemory>>) {
        let reason = Arc::new(OnceLock::new());
        let noted = reason.clone();
        (budget.stoppable_account(move |why| noted.set(why).unwrap()), reason)
    }

    #[test]
    fn only_the_largest_rule_is_stopped_whichever_one_grows() {
        let budget = MemoryBudget::new(Some(100 * MIB));
        let (large, large_stop) = rule(&budget);
        let (small, small_stop) = rule(&budget);
        large.set(70 * MIB);
        small.set(30 * MIB);
        assert_eq!(large_stop.get(), None);
        small.set(31 * MIB);
        small.set(32 * MIB);
        assert_eq!(large_stop.get(), Some(&OutOfMemory { needed: 70 * MIB, others: 31 * MIB, limit: 100 * MIB }));
        assert_eq!(small_stop.get(), None);
        drop(large);
        assert_eq!(budget.used(), 32 * MIB);
    }

    #[test]
    fn a_full_table_is_refused_and_leaves_room_for_small_users() {
        let budget = MemoryBudget::new(Some(80 * MIB));
        let table = budget.account();
        let (alarm, alarm_stop) = rule(&budget);
        table.grow_to(70 * MIB).unwrap();
        assert!(table.grow_to(71 * MIB).unwrap_err().to_string().contains("`limits.memory_bytes`"));
        alarm.set(9 * MIB);
        budget.account().grow_to(100_000).unwrap();
        assert_eq!(alarm_stop.get(), None);
    }

    #[test]
    fn a_larger_rule_gives_way_to_a_table() {
        let budget = MemoryBudget::new(Some(100 * MIB));
        let (large, large_stop) = rule(&budget);
        large.set(90 * MIB);
        let table = budget.account();
        table.grow_to(9 * MIB).unwrap();
        assert_eq!(large_stop.get(), None);
        table.grow_to(11 * MIB).unwrap();
        assert!(large_stop.get().is_some());
    }

    #[test]
    fn saved_state_is_admitted_only_where_there_is_room() {
        let budget = MemoryBudget::new(Some(100 * MIB));
        budget.admit(101 * MIB).unwrap();
        let (first, first_stop) = rule(&budget);
        first.start_with(101 * MIB);
        assert!(budget.admit(101 * MIB).is_err());
        budget.admit(1000).unwrap();
        assert_eq!(first_stop.get(), None);
    }
}

//! The rows for which a join found nothing: how many, and a few of the latest.

use brooklet_core::data::{Event, EventRef, Key, Part, Timestamp};
use brooklet_expr::{Context, Expr, eval_key};

use crate::operator::insight::{Insight, JoinInsight};
use crate::operator::meter::Drops;

/// How many are kept, and how many are copied in a second.
const KEPT: usize = 4;
const SECOND: u64 = 1000;

#[derive(Default)]
pub struct Misses {
    pub count: Drops,
    latest: Vec<Event>,
    second_began: Timestamp,
    copied: usize,
}

impl Misses {
    #[inline]
    pub fn note(&mut self, event: EventRef<'_>, now: Timestamp) {
        self.count.note();
        if self.copied < KEPT || now.abs_diff(self.second_began) >= SECOND {
            self.keep(event, now);
        }
    }

    #[cold]
    fn keep(&mut self, event: EventRef<'_>, now: Timestamp) {
        if now.abs_diff(self.second_began) >= SECOND {
            self.second_began = now;
            self.copied = 0;
        }
        if self.latest.len() == KEPT {
            self.latest.remove(0);
        }
        self.latest.push(EventRef { row: event.row.abridged().view(), ..event }.to_event());
        self.copied += 1;
    }

    /// The keys are worked out only now, so that a miss costs next to nothing.
    pub fn insight(&self, table: Part, is_outer: bool, exprs: &mut [Expr], cx: &Context<'_>) -> Insight {
        let key = |event: &Event| {
            let mut key = Key::new();
            eval_key(exprs, event.view(), cx, &mut key).ok().map(|()| key)
        };
        let keys = self.latest.iter().filter_map(key).collect();
        Insight::Join(JoinInsight { table, misses: self.count, last_miss: self.second_began, keys, is_outer })
    }
}

//! The clock by which the rows of mutable streams age.
//!
//! Invariant: setting the wall clock does not move it. Rows keep its times on disk, so it goes on over a restart from
//! where it was, by as much as the wall clock has gone forward meanwhile.

use brooklet_core::clock::Clock;
use brooklet_core::data::Timestamp;
use brooklet_store::{Section, Store, StoreError};
use serde::{Deserialize, Serialize};

use crate::blocking;

const RECORD: &str = "ttl clock";
/// A gateway whose wall clock starts from 1970 at each boot loses no more than this of its rows' age.
const SAVE_PERIOD_MILLIS: Timestamp = 3_600_000;

/// What the two clocks showed at one moment.
#[derive(Serialize, Deserialize)]
struct Record {
    wall: Timestamp,
    ttl: Timestamp,
}

#[derive(Clone)]
pub struct TtlClock {
    pub clock: Clock,
    wall: Clock,
    store: Store,
}

impl TtlClock {
    pub fn open(store: Store, wall: Clock) -> Result<Self, StoreError> {
        let saved = store.get(Section::Settings, RECORD)?;
        let saved = saved.and_then(|bytes| serde_json::from_slice::<Record>(&bytes).ok());
        let ahead = saved.map_or(0, |saved| saved.ttl - saved.wall.min(wall.now()));
        Ok(Self { clock: wall.steady(ahead), wall, store })
    }

    /// The task that saves how the two clocks stand, now and then and after each step.
    pub async fn keep_saved(self) {
        while self.wall.can_be_set() {
            let reading = self.wall.read();
            let record = serde_json::to_vec(&Record { wall: reading.now, ttl: self.clock.now() }).ok();
            let store = self.store.clone();
            if let Err(error) = blocking(move || store.write([(Section::Settings, RECORD.to_owned(), record)])).await {
                tracing::debug!("the clock of TTLs cannot be saved: {error}");
            }
            self.wall.sleep_unless_set(reading.now + SAVE_PERIOD_MILLIS, reading.stepped).await;
        }
    }
}

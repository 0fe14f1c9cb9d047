//! Sources that give only what they are given.

use std::sync::Arc;

use brooklet_connector::{BoxFuture, Capabilities, Connectivity, OpenSource, Outlet, Sharing, Source, SourceOffset};
use brooklet_core::data::{Batch, Row, Text};
use brooklet_core::settings::SettingError;
use brooklet_table::dictionary::{Reading, RemoteSource, TakeRow};
use parking_lot::Mutex;

/// The ways into the rules that read one stream or scan table.
#[derive(Clone, Default)]
pub struct Outlets(Arc<Mutex<Vec<Arc<dyn Outlet>>>>);

impl Outlets {
    pub fn in_place_of(&self, real: Box<dyn Source>) -> Box<dyn Source> {
        Box::new(GivenStream { outlets: self.clone(), real })
    }

    pub async fn send(&self, batch: Batch) {
        let outlets = self.0.lock().clone();
        for outlet in outlets {
            outlet.send(batch.clone()).await;
        }
    }
}

/// Stands in for a source that has been checked, and is never opened.
struct GivenStream {
    outlets: Outlets,
    real: Box<dyn Source>,
}

impl Source for GivenStream {
    fn is_pushed(&self) -> bool {
        false
    }

    fn sharing(&self) -> Sharing {
        Sharing::Never
    }

    fn can_be_sampled(&self) -> bool {
        self.real.can_be_sampled()
    }

    fn capabilities(&self) -> Capabilities {
        self.real.capabilities()
    }

    fn open(
        &self,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        _: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        connectivity.up();
        outlet.caught_up();
        self.outlets.0.lock().push(outlet.clone());
        Box::new(Opened { all: self.outlets.clone(), outlet })
    }
}

struct Opened {
    all: Outlets,
    outlet: Arc<dyn Outlet>,
}

impl OpenSource for Opened {
    fn close(self: Box<Self>) -> BoxFuture<'static, Option<SourceOffset>> {
        self.all.0.lock().retain(|known| !Arc::ptr_eq(known, &self.outlet));
        Box::pin(async { None })
    }
}

/// Stands in for what a database holds.
#[derive(Clone, Default)]
pub struct GivenRows(Arc<Mutex<Vec<Row>>>);

impl GivenRows {
    pub fn set(&self, rows: Vec<Row>) {
        *self.0.lock() = rows;
    }

    pub fn in_place_of(&self, real: Arc<dyn RemoteSource>) -> Arc<dyn RemoteSource> {
        Arc::new(GivenSource { rows: self.clone(), real })
    }
}

struct GivenSource {
    rows: GivenRows,
    real: Arc<dyn RemoteSource>,
}

impl RemoteSource for GivenSource {
    fn check_key(&self, columns: &[Text]) -> Result<(), SettingError> {
        self.real.check_key(columns)
    }

    fn is_local(&self) -> bool {
        true
    }

    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        let rows = self.rows.0.lock().clone();
        Box::pin(async move { rows.into_iter().try_for_each(take) })
    }
}

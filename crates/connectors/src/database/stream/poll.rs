//! The task of an open sql stream.
//!
//! Invariant: the cursor moves in the same step in which rows are sent, and at no other time gains a row.

use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::{Connectivity, Outlet, SourceOffset, polling};
use brooklet_core::data::{Batch, Envelope, EventRef, Row, RowError};
use jiff::tz::TimeZone;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::lookback::Span;
use super::pages::{Page, Pages};
use super::query::Origin;
use super::{Config, Cursor};
use crate::database::driver::{CONNECTION_LIFETIME, close};
use crate::database::failure::Failure;

const PAGE_ROWS: usize = 1024;
/// A poll that failed is tried again after this, if its interval is longer.
const RETRY: Duration = Duration::from_secs(2);
/// Counting is followed by a rest of this many times its length, so that a costly query cannot load the database.
const REST_AFTER_COUNT: u32 = 4;

/// Sends the rows after a cursor, at each interval.
pub struct Poll {
    config: Arc<Config>,
    outlet: Arc<dyn Outlet>,
    connectivity: Arc<Connectivity>,
    stop: CancellationToken,
    cursor: Cursor,
    next_count: Instant,
}

impl Poll {
    pub fn new(
        config: Arc<Config>,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        stop: CancellationToken,
        cursor: Cursor,
    ) -> Self {
        Self { config, outlet, connectivity, stop, cursor, next_count: Instant::now() }
    }

    pub async fn run(mut self) -> Option<SourceOffset> {
        let mut ticks = polling::Ticks::new(self.config.interval, MissedTickBehavior::Delay, self.stop.clone());
        let mut idle = None;
        while ticks.wait().await {
            match self.poll(idle.take()).await {
                Ok(pages) => idle = pages,
                Err(failure) => {
                    self.connectivity.down(format_args!("cannot read the database: {failure}"));
                    // A fault that lasts must not make a short interval flood the server with logins.
                    ticks.retry_after(self.config.interval.clamp(RETRY / 10, RETRY));
                }
            }
            self.outlet.caught_up();
        }
        (!self.cursor.position.is_empty()).then(|| self.config.offset(&self.cursor))
    }

    /// Returns the connection for the next poll.
    async fn poll(&mut self, mut idle: Option<Pages>) -> Result<Option<Pages>, Failure> {
        if let Some(old) = idle.take_if(|pages| pages.opened.elapsed() > CONNECTION_LIFETIME) {
            close(old.session).await;
        }
        // A failure here may only mean that the server has restarted, or the table changed, since the last poll.
        if let Some(mut pages) = idle
            && self.send_rows(&mut pages).await.is_ok()
        {
            return Ok(Some(pages));
        }
        let Some(mut pages) = self.unless_stopped(Pages::open(&self.config)).await? else { return Ok(None) };
        self.send_rows(&mut pages).await?;
        Ok(Some(pages))
    }

    /// A connection whose query is dropped half-way is not used again, since no poll follows a stop.
    async fn unless_stopped<T>(&self, query: impl Future<Output = Result<T, Failure>>) -> Result<Option<T>, Failure> {
        self.stop.run_until_cancelled(query).await.transpose()
    }

    async fn send_rows(&mut self, pages: &mut Pages) -> Result<(), Failure> {
        self.unless_stopped(pages.begin_poll(&self.config)).await?;
        if !self.cursor.lookback.spans.is_empty() && self.next_count <= Instant::now() {
            self.send_late_rows(pages).await?;
        }
        self.send_new_rows(pages).await
    }

    async fn send_new_rows(&mut self, pages: &mut Pages) -> Result<(), Failure> {
        let config = self.config.clone();
        let mut wanted = match config.query.origin {
            Origin::Table { limit: Some(limit), .. } => limit,
            _ => usize::MAX,
        };
        while wanted > 0 {
            let after = match &self.cursor {
                Cursor { position, .. } if position.is_empty() => pages.start(&config),
                Cursor { position, is_from_user: true, .. } => {
                    pages.with_instants(position.clone(), config.database.driver.zone())
                }
                Cursor { position, .. } => pages.with_instants(position.clone(), &TimeZone::UTC),
            };
            let next = pages.next(&config, &after, &[], wanted.min(PAGE_ROWS));
            let Some(Page { rows, fingerprints, end, is_full }) = self.unless_stopped(next).await? else { break };
            self.connectivity.up();
            wanted = if is_full { wanted.saturating_sub(rows.len().max(1)) } else { 0 };
            if !end.is_empty() {
                if config.looks_back() && end != after {
                    self.cursor.lookback.push(Span::new(after, end.clone(), fingerprints, config.clock.now()));
                }
                self.cursor.position = end;
                self.cursor.is_from_user = false;
            }
            self.send(rows).await;
        }
        Ok(())
    }

    /// Reads each span again whose count has changed, and forgets those whose time is up.
    async fn send_late_rows(&mut self, pages: &mut Pages) -> Result<(), Failure> {
        let config = self.config.clone();
        let asked = Instant::now();
        let now = config.clock.now();
        let Some(tallies) = self.unless_stopped(pages.tallies(&config, &self.cursor.lookback.spans)).await? else {
            return Ok(());
        };
        self.next_count = Instant::now() + REST_AFTER_COUNT * asked.elapsed();
        let is_due = |span: &Span| u128::from(now.abs_diff(span.read_at)) >= config.lookback.as_millis();
        for (at, tally) in tallies.into_iter().enumerate() {
            let Some(span) = self.cursor.lookback.spans.get(at) else { break };
            // A row that has gone can hide a late one from the count, so a span is read once more at its end.
            if span.tally != tally || (is_due(span) && !span.is_gapless()) {
                self.read_again(pages, at).await?;
            }
            if self.stop.is_cancelled() {
                return Ok(());
            }
            self.cursor.lookback.spans[at].tally = tally;
        }
        self.cursor.lookback.spans.retain(|span| !is_due(span));
        Ok(())
    }

    async fn read_again(&mut self, pages: &mut Pages, at: usize) -> Result<(), Failure> {
        let config = self.config.clone();
        let mut after = self.cursor.lookback.spans[at].after.clone();
        let end = self.cursor.lookback.spans[at].end.clone();
        while after != end
            && let Some(page) = self.unless_stopped(pages.next(&config, &after, &end, PAGE_ROWS)).await?
            && !page.end.is_empty()
            && page.end != after
        {
            let span = &mut self.cursor.lookback.spans[at];
            let are_new = span.take_new(&page.fingerprints);
            span.shed(&page.end, &page.fingerprints);
            self.send(page.rows.into_iter().zip(are_new).filter_map(|(row, is_new)| is_new.then_some(row))).await;
            after = page.end;
        }
        Ok(())
    }

    async fn send(&self, rows: impl IntoIterator<Item = Result<Row, RowError>>) {
        let envelope = Envelope::at(self.config.clock.now());
        let mut batch = Batch::default();
        for row in rows {
            match row {
                Ok(row) => {
                    batch.begin_result();
                    batch.push(EventRef { row: row.view(), envelope });
                }
                Err(error) => batch.push_fault(error),
            }
        }
        if !batch.is_empty() {
            self.outlet.send_marked(batch, self.config.offset(&self.cursor)).await;
        }
    }
}

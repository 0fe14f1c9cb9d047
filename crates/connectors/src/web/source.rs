//! An httppush or websocket stream: decodes what its hub is sent.
//!
//! Invariant: a sender hears that its message was taken only once the rules are sure to get it. For a
//! durable stream that is when the rows are synced.

use std::sync::Arc;

use brooklet_codec::{Decoder, Decoding};
use brooklet_connector::input_log::InputLog;
use brooklet_connector::pushed::OpenPushed;
use brooklet_connector::{Connectivity, OpenSource, Outlet, Source, SourceError, SourceOffset};
use brooklet_core::clock::Clock;
use brooklet_core::data::{BATCH_ROWS, Batch, Envelope};
use brooklet_core::tasks;
use futures_util::FutureExt;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::hub::{Arrival, Hub, Inlet, Receipt};
use super::{Address, Membership, Web};

pub struct PushedSource {
    pub web: Arc<Web>,
    pub address: Address,
    pub decoding: Decoding,
}

struct Ingester {
    hub: Arc<Hub>,
    arrivals: UnboundedReceiver<Arrival>,
    /// Those that are being decoded.
    run: Vec<Arrival>,
    decoder: Decoder,
    clock: Clock,
    closed: CancellationToken,
}

impl PushedSource {
    fn join(&self, connectivity: Arc<Connectivity>, closed: CancellationToken) -> (Membership, Ingester) {
        let (inlet, arrivals) = Inlet::new();
        let membership = self.web.join(&self.address, connectivity, Some(inlet));
        let hub = membership.hub.clone();
        let decoder = self.decoding.decoder();
        (membership, Ingester { hub, arrivals, run: Vec::new(), decoder, clock: self.web.clock, closed })
    }
}

impl Source for PushedSource {
    fn is_pushed(&self) -> bool {
        true
    }

    fn open(
        &self,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        _: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        let closed = CancellationToken::new();
        let (membership, ingester) = self.join(connectivity, closed.clone());
        let task = tasks::spawn(ingester.pass_on(outlet).map(|()| None));
        Box::new(OpenPushed::new(closed, task).holding(membership))
    }

    fn open_durable(
        &self,
        name: &str,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        let input = Arc::new(InputLog::new(outlet, connectivity.clone(), offset));
        let (membership, ingester) = self.join(connectivity, input.closed.clone());
        let reading = ingester.log_and_pass_on(self.web.clone(), name.into(), input.clone());
        let task = tasks::spawn(reading.map(|()| None));
        Box::new(OpenPushed::durable(input, task).holding(membership))
    }
}

impl Ingester {
    async fn pass_on(mut self, outlet: Arc<dyn Outlet>) {
        self.catch_up(&*outlet).await;
        while self.gather().await {
            acknowledge(self.decode(&*outlet).await);
        }
    }

    async fn log_and_pass_on(mut self, web: Arc<Web>, name: Arc<str>, input: Arc<InputLog>) {
        let Some((staging, ())) = input.open(move || Ok((web.logs.open(&name)?, ()))).await else { return };
        match input.replay(&staging.log).await {
            Ok(true) => self.catch_up(&*input.outlet).await,
            Ok(false) => return,
            Err(error) => return input.outlet.end(Err(SourceError::new(error))),
        }
        while self.gather().await {
            input.wait_for_room(&staging.log).await;
            let senders = self.decode(&staging).await;
            // A sender that is to be answered is waiting. The others can share a later sync.
            let awaited = if senders.is_empty() { 0 } else { staging.log.end() };
            staging.log.hurry(awaited);
            input.release(&staging).await;
            if !input.stored(&staging.log, awaited).await {
                return;
            }
            acknowledge(senders);
        }
    }

    async fn catch_up(&self, outlet: &dyn Outlet) {
        self.closed.run_until_cancelled(self.hub.tried()).await;
        outlet.caught_up();
    }

    /// Takes all that waits. False once the stream is closed, and nothing does.
    async fn gather(&mut self) -> bool {
        if !self.closed.is_cancelled()
            && let Some(count) =
                self.closed.run_until_cancelled(self.arrivals.recv_many(&mut self.run, usize::MAX)).await
        {
            return count > 0;
        }
        self.arrivals.close();
        self.arrivals.recv_many(&mut self.run, usize::MAX).await > 0
    }

    /// Returns the senders that wait for an answer, each with its answer.
    async fn decode(&mut self, outlet: &dyn Outlet) -> Vec<(oneshot::Sender<Receipt>, Receipt)> {
        let mut senders = Vec::new();
        let mut run = self.run.drain(..).peekable();
        while run.peek().is_some() {
            let mut batch = Batch::default();
            let envelope = Envelope::at(self.clock.now());
            while batch.len() < BATCH_ROWS
                && let Some(arrival) = run.next()
            {
                let faults_before = batch.faults().len();
                let rows_before = batch.row_count();
                match arrival.payload {
                    Ok(payload) => self.decoder.decode(&payload, envelope, &mut batch),
                    Err(fault) => batch.push_fault(fault),
                }
                let receipt = batch.faults().get(faults_before).map_or(Receipt::Read, |fault| Receipt::Unreadable {
                    fault: fault.clone(),
                    rows_taken: batch.row_count() - rows_before,
                });
                senders.extend(arrival.taken.map(|sender| (sender, receipt)));
            }
            if !batch.is_empty() {
                outlet.send(batch).await;
            }
        }
        senders
    }
}

fn acknowledge(senders: Vec<(oneshot::Sender<Receipt>, Receipt)>) {
    senders.into_iter().for_each(|(sender, receipt)| _ = sender.send(receipt));
}

//! The source for core subjects, whose messages no server keeps.

use std::sync::Arc;

use brooklet_connector::reconnect::{Interruption, Link, stay_connected};
use brooklet_core::backoff::Backoff;
use brooklet_core::data::{BATCH_ROWS, Batch, RowError};
use brooklet_core::settings::Props;
use futures_util::StreamExt;
use futures_util::stream::{SelectAll, select_all};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, WAITING_MESSAGES};
use super::error::NatsError;
use super::reading::Reading;
use super::{RETRIES, subject};
use brooklet_connector::{Capabilities, Connectivity, OpenSource, Outlet, Source, SourceOffset, polling};

struct Subscription(Arc<Reading>);

pub fn source(reading: Reading, props: &mut Props) -> Box<dyn Source> {
    let why = "only JetStream keeps messages; name its stream in `stream`";
    props.take_unhonoured("startAt", why);
    props.disregard("ackWait", why);
    Box::new(Subscription(Arc::new(reading)))
}

impl Source for Subscription {
    fn is_pushed(&self) -> bool {
        true
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { is_not_replayable: true, is_load_shared: self.0.group.is_some(), ..Capabilities::default() }
    }

    fn open(
        &self,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        _: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        self.start(self.0.group.clone(), outlet, connectivity)
    }

    /// Durable rules have a subscription of their own, which must not take turns with that of the others.
    fn open_durable(
        &self,
        _: &str,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        _: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        self.start(self.0.group.as_ref().map(|group| format!("{group}.durable")), outlet, connectivity)
    }
}

impl Subscription {
    fn start(
        &self,
        group: Option<String>,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
    ) -> Box<dyn OpenSource> {
        let reading = self.0.clone();
        polling::spawn(|stop| async move {
            stay_connected(&mut Reader { reading, group, outlet, connectivity }, &stop).await;
            None
        })
    }
}

/// An open source, which subscribes again after each failure.
struct Reader {
    reading: Arc<Reading>,
    group: Option<String>,
    outlet: Arc<dyn Outlet>,
    connectivity: Arc<Connectivity>,
}

impl Link for Reader {
    type Session = Subscribed;

    const BACKOFF: Backoff = RETRIES;

    async fn connect(&mut self) -> Result<Subscribed, Interruption> {
        Ok(subscribe(&self.reading, self.group.as_ref()).await?)
    }

    async fn serve(&mut self, subscribed: Subscribed, stop: &CancellationToken) -> Result<(), Interruption> {
        self.connectivity.up();
        self.outlet.caught_up();
        Ok(forward(&self.reading, subscribed, &*self.outlet, stop).await?)
    }

    fn report_down(&mut self, reason: String) {
        self.connectivity.down(reason);
        self.outlet.caught_up();
    }
}

type Subscribed = (Connection, SelectAll<async_nats::Subscriber>);

async fn subscribe(reading: &Reading, group: Option<&String>) -> Result<Subscribed, NatsError> {
    let connection = reading.server.connect().await?;
    let mut subscriptions = Vec::new();
    // As in MQTT, `a/#` takes in `a`.
    for subject in [Some(&*reading.filter), reading.filter.strip_suffix(".>")].into_iter().flatten().map(str::to_owned)
    {
        let subscribed = match group {
            Some(group) => connection.in_time(connection.client.queue_subscribe(subject, group.clone())).await?,
            None => connection.in_time(connection.client.subscribe(subject)).await?,
        };
        subscriptions.push(subscribed?);
    }
    let (mut replies, inbox) = connection.replies().await?;
    connection.round_trip(&mut replies, &inbox, 0).await?;
    Ok((connection, select_all(subscriptions)))
}

async fn forward(
    reading: &Reading,
    (connection, messages): Subscribed,
    outlet: &dyn Outlet,
    stop: &CancellationToken,
) -> Result<(), NatsError> {
    let mut decoder = reading.decoding.decoder();
    let mut messages = messages.ready_chunks(BATCH_ROWS);
    // Messages that had come when the stop did are still sent, but a flood must not put it off.
    let mut last_batches = 0..WAITING_MESSAGES / BATCH_ROWS;
    while !stop.is_cancelled() || last_batches.next().is_some() {
        let ready = tokio::select! {
            biased;
            Some(ready) = messages.next() => ready,
            () = stop.cancelled() => break,
            outcome = connection.while_up(connection.complaint()) => return Err(NatsError::Complaint(outcome?)),
        };
        let mut rows = Batch::default();
        let now = reading.clock.now();
        let wanted = ready.iter().filter(|message| !subject::is_hidden(&message.subject, &reading.filter));
        wanted.for_each(|message| reading.decode(&mut decoder, (message, None), now, &mut rows));
        if let dropped @ 1.. = connection.take_overflows() {
            rows.push_fault(RowError::new(format!(
                "at least {dropped} messages were dropped, because core NATS does not wait for a busy rule; \
                 read a JetStream `stream`, which does"
            )));
        }
        outlet.send(rows).await;
    }
    Ok(())
}

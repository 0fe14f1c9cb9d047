//! What the tests of the formats share: a stream's decoder and a sink's encoder, made from properties.

// A build without a format leaves out its tests.
#![allow(dead_code)]

use brooklet_core::data::{Batch, EncodedMessages, Entry, Envelope, EventRef, Row, RowError, Schema, Timestamp};
use brooklet_core::settings::{Limits, Props};
use jiff::tz::TimeZone;
use serde_json::Value as Json;

use crate::{Decoding, Schemas, SinkEncoding, Target, TargetKind};

/// When sinks are given their rows.
pub const NOW: Timestamp = 7_000;

/// What a sink has made of a batch.
pub struct Sent {
    pub payloads: Vec<Vec<u8>>,
    pub errors: Vec<RowError>,
}

pub fn decoded(format: &str, props: &Json, payloads: &[&[u8]]) -> Batch {
    let mut props = Props::new(props.as_object().unwrap());
    let mut decoder =
        Decoding::new(format, None, &Schema::default(), &mut props, &Limits::default()).unwrap().decoder();
    let mut batch = Batch::default();
    payloads.iter().for_each(|payload| decoder.decode(payload, Envelope::at(0), &mut batch));
    batch
}

/// A line for each row, as JSON, and for each fault.
pub fn read(format: &str, props: &Json, payloads: &[&[u8]]) -> String {
    let line = |entry: Entry<'_>| match entry {
        Entry::Row { event, .. } => format!("{}\n", Json::from(event.row.to_json())),
        Entry::Fault(error) => format!("! {error}\n"),
        other => panic!("{other:?}"),
    };
    decoded(format, props, payloads).entries().map(line).collect()
}

/// `results` is an array of results, each an array of rows.
pub fn sent(props: &Json, results: &Json) -> Sent {
    let mut batch = Batch::default();
    for result in results.as_array().unwrap() {
        let rows = result.as_array().unwrap();
        batch.begin_result();
        if rows.is_empty() {
            batch.push_empty_result();
        }
        for row in rows {
            batch.push(EventRef { row: Row::from_json(row.as_object().unwrap()).view(), envelope: Envelope::at(0) });
        }
    }
    encoded(props, &batch)
}

pub fn encoded(props: &Json, batch: &Batch) -> Sent {
    let mut props = Props::new(props.as_object().unwrap());
    let target = Target {
        destination: None,
        attributes: Vec::new(),
        kind: TargetKind::Topic,
        send_error: false,
        zone: TimeZone::UTC,
    };
    let mut encoder =
        SinkEncoding::new(&mut props, target, &Limits::default(), &Schemas::default()).unwrap().messages();
    let mut messages = EncodedMessages::default();
    let mut errors = Vec::new();
    encoder.shape(batch, NOW, &mut messages, &mut errors);
    encoder.flush(&mut messages, &mut errors);
    Sent { payloads: messages.iter().map(|message| message.payload.to_vec()).collect(), errors }
}

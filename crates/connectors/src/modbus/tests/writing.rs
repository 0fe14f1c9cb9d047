//! Rows that are written to a unit.

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_connector::{DeliveryError, DeliveryProgress, Transport};
use brooklet_core::data::{EncodedMessage, EncodedMessages, Row, StateWriter};

use super::device::Device;
use super::*;
use crate::modbus::sink::sink;

/// Writes one row, and returns why it was rejected.
async fn write(device: &Device, row: Json) -> Option<String> {
    let points = json!([
        {"name": "speed", "address": 0, "type": "u32"},
        {"name": "temp", "address": 2, "type": "i16", "scale": 0.1},
        {"name": "mode", "address": 3},
        {"name": "run", "address": 9, "bit": 1},
        {"name": "level", "table": "input", "address": 0},
        {"name": "hours", "address": 4, "access": "RO"},
    ]);
    let mut props = props(json!({"server": format!("tcp://127.0.0.1:{}", device.listen().await), "points": points}));
    let sink = with_engine(Path::new("."), |engine| sink(&Arc::default(), &mut props, engine)).unwrap();
    deliver(&mut sink.open(Arc::default()), row).await.unwrap()
}

async fn deliver(transport: &mut Box<dyn Transport>, row: Json) -> Result<Option<String>, DeliveryError> {
    let mut payload = StateWriter::default();
    payload.put(&Row::from_json(row.as_object().unwrap()));
    let mut messages = EncodedMessages::default();
    messages.push(EncodedMessage { destination: "", attributes: "", payload: payload.as_bytes() });
    let mut progress = DeliveryProgress::default();
    transport.deliver(&messages, &mut progress).await?;
    assert_eq!(progress.settled, 1);
    Ok(progress.rejected.pop().map(|rejection| rejection.to_string()))
}

#[tokio::test]
async fn a_row_is_written_by_the_map_as_it_is_now_and_waits_while_that_is_wrong() {
    let device = Device::default();
    let folder = tempfile::tempdir().unwrap();
    let save = |line: &str| std::fs::write(folder.path().join("map.csv"), format!("name,address,type\n{line}\n"));
    save("limit,1,u16").unwrap();
    let mut props = props(json!({"server": format!("tcp://127.0.0.1:{}", device.listen().await), "points": "map.csv"}));
    let sink = with_engine(folder.path(), |engine| sink(&Arc::default(), &mut props, engine)).unwrap();
    let mut transport = sink.open(Arc::default());
    assert_eq!(deliver(&mut transport, json!({"limit": 5})).await, Ok(None));

    save("limit,22,unknown").unwrap();
    let error = deliver(&mut transport, json!({"limit": 6})).await.unwrap_err();
    assert!(error.reason.contains("map.csv: line 2"), "{error}");
    save("limit,22,u16").unwrap();
    assert_eq!(deliver(&mut transport, json!({"limit": 6})).await, Ok(None));
    assert_eq!(device.state().registers, BTreeMap::from([(1, 5), (22, 6)]));
}

#[tokio::test]
async fn only_the_columns_that_a_row_has_are_written() {
    let device = Device::default();
    assert_eq!(write(&device, json!({"speed": 65537, "temp": -0.1, "mode": null, "other": 1})).await, None);
    assert_eq!(device.state().requests, ["1 16 0 3"]);
    assert_eq!(device.state().registers, BTreeMap::from([(0, 1), (1, 1), (2, 0xFFFF)]));
}

#[tokio::test]
async fn a_row_that_does_not_fit_writes_nothing() {
    let device = Device::default();
    for (row, expected) in [
        (json!({"speed": 1, "mode": 70_000}), "`mode` at holding address 3 cannot hold"),
        (json!({"speed": 1, "level": 1}), "`level` at input address 0 cannot be written"),
        (json!({"speed": 1, "hours": 0}), "`hours` at holding address 4 cannot be written"),
        (json!({"speed": 1, "Mode": 2}), "did you mean `mode`?"),
        (json!({"sped": 1}), "no column is named as a point is"),
    ] {
        let rejection = write(&device, row).await.unwrap();
        assert!(rejection.contains(expected), "{rejection}");
    }
    assert!(device.state().requests.is_empty());
}

#[tokio::test]
async fn a_refused_point_is_named_and_its_neighbours_are_written() {
    let device = Device::default();
    device.state().refused_addresses = vec![2];
    let rejection = write(&device, json!({"speed": 5, "temp": 1, "mode": 6})).await.unwrap();
    assert!(rejection.ends_with("refused `temp` at holding address 2: illegal data address (exception 2)"));
    assert_eq!(device.state().registers, BTreeMap::from([(0, 0), (1, 5), (3, 6)]));
}

#[tokio::test]
async fn a_bit_leaves_the_rest_of_its_register_whichever_functions_the_device_has() {
    for refused_functions in [vec![], vec![22], vec![22, 6]] {
        let device = Device::default();
        device.state().refused_functions = refused_functions;
        assert_eq!(write(&device, json!({"run": true})).await, None);
        assert_eq!(device.state().registers[&9], 0b1011);
        assert_eq!(write(&device, json!({"run": false})).await, None);
        assert_eq!(device.state().registers[&9], 0b1001);
    }
}

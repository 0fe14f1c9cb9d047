//! Attaches each device's location and model to its readings, with no runtime or server.

use brooklet::{Error, Query};
use serde_json::json;

fn main() -> Result<(), Error> {
    let mut query = Query::new(
        "SELECT deviceId, m.location, m.model, temperature FROM stream JOIN meta m ON deviceId = m.deviceId",
    )?;
    let meta = query.register_table(
        "meta",
        [
            json!({"deviceId": "d1", "location": "plantA", "model": "TX-100"}),
            json!({"deviceId": "d2", "location": "plantB", "model": "TX-200"}),
        ],
    )?;

    let mut rows = Vec::new();
    for (device, temperature) in [("d1", 31.0), ("d2", 27.5), ("d9", 40.0)] {
        rows.extend(query.push(json!({"deviceId": device, "temperature": temperature}))?);
    }
    let expected = json!([
        {"deviceId": "d1", "location": "plantA", "model": "TX-100", "temperature": 31.0},
        {"deviceId": "d2", "location": "plantB", "model": "TX-200", "temperature": 27.5},
    ]);
    assert_eq!(json!(rows), expected, "d9 is unknown, so the inner join drops it");

    meta.upsert(json!({"deviceId": "d9", "location": "plantC", "model": "TX-300"}))?;
    rows.extend(query.push(json!({"deviceId": "d9", "temperature": 41.0}))?);
    assert_eq!(rows[2]["location"], "plantC");

    println!("{:#}", json!(rows));
    Ok(())
}

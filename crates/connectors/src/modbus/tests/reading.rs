//! Polls of units that refuse, garble, come late or are dead.

use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::polling::testing::Transcript;

use super::device::{Device, Mishap};
use super::*;
use crate::modbus::address::Unit;
use crate::modbus::line::{Line, Lines};
use crate::modbus::poll::Poller;
use crate::modbus::source::source;

const TIMEOUT: Duration = Duration::from_millis(400);

/// Polls one unit.
struct Master {
    line: Arc<Line>,
    unit: Unit,
    poller: Poller,
}

impl Master {
    fn new(lines: &Lines, url: &str, id: u8, listed: Json) -> Self {
        let mut props = props(json!({"unit": id, "timeout": TIMEOUT.as_millis() as u64}));
        let unit = Unit::take("DATASOURCE", url, &mut props).unwrap();
        Self { line: lines.join(&unit.server), unit, poller: Poller::new(points(listed).unwrap()) }
    }

    /// The row as JSON with any refusals after it, or the error.
    async fn poll(&mut self) -> String {
        match self.poller.poll(&self.line, &self.unit).await {
            Ok(polled) => Json::from(polled.row.view().to_json()).to_string() + &polled.refusals.unwrap_or_default(),
            Err(error) => error.to_string(),
        }
    }
}

/// A register at each address, named after it.
fn registers(addresses: impl IntoIterator<Item = u16>) -> Json {
    addresses.into_iter().map(|address| json!({"name": format!("r{address}"), "address": address})).collect()
}

async fn over_tcp() -> (Device, String) {
    let device = Device::default();
    let url = format!("tcp://127.0.0.1:{}", device.listen().await);
    (device, url)
}

#[tokio::test]
async fn neighbours_share_a_request_of_at_most_125_registers() {
    let (device, url) = over_tcp().await;
    let mut listed = registers((0..124).chain([127, 65535]));
    listed.as_array_mut().unwrap().extend([
        json!({"name": "wide", "address": 124, "type": "u32"}),
        json!({"name": "flag", "address": 5, "bit": 2}),
        json!({"name": "on", "table": "coil", "address": 1}),
        json!({"name": "off", "table": "coil", "address": 2}),
    ]);
    let row: Json = serde_json::from_str(&Master::new(&Lines::default(), &url, 1, listed).poll().await).unwrap();
    assert_eq!(device.state().requests, ["1 1 1 2", "1 3 0 124", "1 3 124 2", "1 3 127 1", "1 3 65535 1"]);
    let picked = Json::from_iter(["r123", "wide", "flag", "on", "off"].map(|name| row[name].clone()));
    assert_eq!(picked, json!([123, 124 << 16 | 125, true, true, false]));
}

#[tokio::test]
async fn a_refused_point_fails_alone_and_comes_back() {
    let (device, url) = over_tcp().await;
    device.state().refused_addresses = vec![2];
    let mut master = Master::new(&Lines::default(), &url, 7, registers(0..4));
    let refusal = format!("unit 7 at {url} refused `r2` at holding address 2: illegal data address (exception 2)");
    assert_eq!(master.poll().await, format!(r#"{{"r0":0,"r1":1,"r2":null,"r3":3}}{refusal}"#));

    device.state().refused_addresses.clear();
    assert_eq!(master.poll().await, r#"{"r0":0,"r1":1,"r2":2,"r3":3}"#);
    device.state().requests.clear();
    master.poll().await;
    assert_eq!(device.state().requests, ["7 3 0 4"]);
}

#[tokio::test]
async fn a_malformed_reply_fails_its_poll_alone() {
    let (device, url) = over_tcp().await;
    let mut master = Master::new(&Lines::default(), &url, 1, registers(0..2));
    for reply in [vec![3, 2, 0, 9], vec![3, 200, 1], vec![4, 4, 0, 9, 0, 9], vec![3], vec![]] {
        device.state().mishaps.push_back(Mishap::Replaced(reply));
        let failure = master.poll().await;
        assert!(failure.contains("malformed"), "{failure}");
        assert_eq!(master.poll().await, r#"{"r0":0,"r1":1}"#);
    }
}

/// The two requests have replies of one length, so only their order tells those apart.
async fn check_late_reply(device: &Device, url: &str) {
    let lines = Lines::default();
    let mut first = Master::new(&lines, url, 1, registers([10]));
    let mut second = Master::new(&lines, url, 1, registers([20]));
    device.state().mishaps.push_back(Mishap::Late(TIMEOUT * 3 / 2));
    let expected = format!("unit 1 at {url} timed out: no answer in 400 ms (reading holding addresses 10 to 10)");
    assert_eq!(first.poll().await, expected);
    let mut rows = 0;
    for _ in 0..5 {
        for (master, own) in [(&mut second, r#"{"r20":20}"#), (&mut first, r#"{"r10":10}"#)] {
            let outcome = master.poll().await;
            assert!(outcome == own || outcome.starts_with("unit 1"), "{outcome}");
            rows += usize::from(outcome == own);
        }
    }
    assert!(rows >= 5, "{rows}");
}

#[tokio::test]
async fn a_late_reply_over_tcp_goes_to_no_other_point() {
    let (device, url) = over_tcp().await;
    check_late_reply(&device, &url).await;
}

#[tokio::test]
#[ignore = "needs socat"]
async fn a_late_reply_on_a_serial_line_goes_to_no_other_point() {
    for refused_functions in [vec![], vec![8]] {
        let device = Device::default();
        device.state().refused_functions = refused_functions;
        let line = device.on_serial_line().await;
        check_late_reply(&device, &line.url).await;
    }
}

#[test]
fn a_serial_line_is_shared_whenever_its_adapter_was_plugged_in() {
    let folder = tempfile::tempdir().unwrap();
    let lines = Lines::default();
    let join = |name: &str| {
        Master::new(&lines, &format!("rtu://{}", folder.path().join(name).display()), 1, registers([0])).line
    };
    let early = join("by-id");
    std::fs::write(folder.path().join("tty"), "").unwrap();
    std::os::unix::fs::symlink("tty", folder.path().join("by-id")).unwrap();
    assert!(Arc::ptr_eq(&early, &join("by-id")));
    assert!(Arc::ptr_eq(&early, &join("tty")));
    assert!(!Arc::ptr_eq(&early, &join("other")));
}

#[tokio::test]
async fn a_dead_unit_leaves_the_line_to_the_others() {
    let (device, url) = over_tcp().await;
    device.state().dead_units = vec![2];
    let lines = Lines::default();
    let mut live = Master::new(&lines, &url, 1, registers([1]));
    let mut dead = Master::new(&lines, &url, 2, registers([1, 5, 9]));
    for _ in 0..20 {
        assert_eq!(live.poll().await, r#"{"r1":1}"#);
        assert!(dead.poll().await.starts_with(&format!("unit 2 at {url} timed out")));
    }
    let asked = device.state().requests.iter().filter(|request| request.starts_with("2 ")).count();
    assert!((2..=4).contains(&asked), "{asked}");

    device.state().dead_units.clear();
    tokio::time::sleep(TIMEOUT * 4).await;
    assert_eq!(dead.poll().await, r#"{"r1":1,"r5":5,"r9":9}"#);
}

#[tokio::test]
async fn a_stream_follows_the_edits_of_its_map_and_outlasts_a_bad_one() {
    let (_device, url) = over_tcp().await;
    let folder = tempfile::tempdir().unwrap();
    let save = |lines: &str| std::fs::write(folder.path().join("map.csv"), format!("name,address,type\n{lines}\n"));
    save("a,1,u16").unwrap();
    let mut props = props(json!({"points": "map.csv", "interval": 5}));
    let stream = with_engine(folder.path(), |engine| source(&Arc::default(), &url, &mut props, engine)).unwrap();
    let mut transcript = Transcript::of(&*stream, None);
    assert!(transcript.take(2).await[1].ends_with(r#"{"a":1}"#));
    save("a,1,unknown").unwrap();
    assert!(transcript.take(20).await.iter().all(|line| line.ends_with(r#"{"a":1}"#)));
    save("b,22,u16").unwrap();
    assert!(transcript.take(20).await[19].ends_with(r#"{"b":22}"#));
}

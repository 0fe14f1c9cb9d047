use brooklet_connector::DeliveryError;
use std::fs;
use std::time::Duration;

use brooklet_codec::compression::Compression;
use brooklet_codec::{SinkEncoding, Target, TargetKind};
use brooklet_core::clock::Clock;
use brooklet_core::data::{Batch, EncodedMessage, EncodedMessages, Envelope, Row};
use brooklet_core::settings::Limits;
use serde_json::{Value as Json, json};

use super::{Site, props};
use crate::file::sink::sink;
use brooklet_connector::{Addressing, DeliveryProgress, Transport};

impl Site {
    fn transport(&self, members: &Json) -> Box<dyn Transport> {
        sink(&mut props(members), &self.roots, Clock::virtual_from(1000)).unwrap().open(Default::default())
    }
}

/// Each message is `payload`, or `destination|header|payload`. Returns the reasons for rejections.
async fn deliver(transport: &mut dyn Transport, messages: &[&str]) -> Result<Vec<String>, DeliveryError> {
    let mut encoded_messages = EncodedMessages::default();
    let mut progress = DeliveryProgress::default();
    for message in messages {
        let mut parts = message.rsplit('|').chain(["", ""]);
        let [payload, attributes, destination] = std::array::from_fn(|_| parts.next().unwrap());
        encoded_messages.push(EncodedMessage { destination, attributes, payload: payload.as_bytes() });
    }
    transport.deliver(&encoded_messages, &mut progress).await?;
    assert_eq!(progress.settled, messages.len());
    Ok(progress.rejected.iter().map(ToString::to_string).collect())
}

/// The file `cache` is read while the sink is still open.
async fn check(members: Json, before: &str, messages: &[&str], after: &str) -> Vec<String> {
    let site = Site::new();
    site.write("cache", before);
    let mut transport = site.transport(&members);
    let mut rejections = Vec::new();
    for some in messages.chunks(2) {
        rejections.extend(deliver(&mut *transport, some).await.unwrap());
    }
    assert_eq!(site.read("cache"), after);
    transport.close().await;
    rejections
}

#[tokio::test]
async fn a_file_is_added_to_and_is_whole_after_each_delivery() {
    for (file_type, before, after) in [
        ("lines", "", "1\n2\n3\n"),
        ("lines", "0", "0\n1\n2\n3\n"),
        ("json", "", "[1,2,3]"),
        ("json", "[ ]\n\n\n\n\n\n\n", "[ 1,2,3]"),
        ("json", "\u{feff}[\r\n [0]\r\n]\r\n", "\u{feff}[\r\n [0]\r\n,1,2,3]"),
    ] {
        assert!(check(json!({"fileType": file_type}), before, &["1", "2", "3"], after).await.is_empty());
    }
}

#[tokio::test]
async fn a_template_cannot_break_a_json_file() {
    let members = json!({"fileType": "json", "dataTemplate": "{{.v}}"});
    assert_eq!(check(members, "", &["1", "oops", "", "2,3"], "[1,2,3]").await.len(), 2);
}

#[tokio::test]
async fn a_header_is_written_once_and_no_row_goes_under_the_wrong_one() {
    let members = json!({"fileType": "csv", "hasHeader": true});
    let messages = ["|a,b|1,2", "|z|9", "|b,a|\"x,\ny\",3\n4", "|a,b,c|5,6,7"];
    let rows = "1,2,\n3,\"x,\ny\",\n,4,\n5,6,7\n";
    for (before, start) in [("", "a,b,c\n"), ("\u{feff}\"a\", b\r\n0,0", "\u{feff}\"a\", b,c\r\n0,0,\n")] {
        let rejections = check(members.clone(), before, &messages, &format!("{start}{rows}")).await;
        assert!(rejections.len() == 1 && rejections[0].contains("its header has none of the columns"));
    }
}

#[tokio::test]
async fn rows_wait_while_their_file_is_of_other_columns() {
    let site = Site::new();
    site.write("cache", "x,y\n1,2\n");
    let mut transport = site.transport(&json!({"fileType": "csv", "hasHeader": true}));
    assert!(deliver(&mut *transport, &["|a|1"]).await.unwrap_err().reason.contains("move it away"));
    site.write("cache", "");
    assert!(deliver(&mut *transport, &["|a|1"]).await.unwrap().is_empty());
    assert_eq!(site.read("cache"), "a\n1\n");
}

#[tokio::test]
async fn rows_with_changing_columns_keep_their_names_across_restarts() {
    let site = Site::new();
    for rows in [json!([{"a": 1, "b": "x;y"}]), json!([{"b": 2}, {"a": 3, "b": 4}])] {
        let mut props = props(&json!({"fileType": "csv", "hasHeader": true, "delimiter": ";"}));
        let sink = sink(&mut props, &site.roots, Clock::Wall).unwrap();
        let Addressing { destination, attributes } = sink.addressing();
        let target = Target {
            destination,
            attributes,
            kind: TargetKind::Path,
            send_error: false,
            zone: jiff::tz::TimeZone::UTC,
        };
        let mut encoder =
            SinkEncoding::new(&mut props, target, &Limits::default(), &Default::default()).unwrap().messages();
        assert!(props.finish().is_empty());
        let rows: Vec<_> =
            rows.as_array().unwrap().iter().map(|row| Row::from_json(row.as_object().unwrap())).collect();
        let mut encoded_messages = EncodedMessages::default();
        encoder.shape(&Batch::of_rows(&rows, Envelope::at(0)), 0, &mut encoded_messages, &mut Vec::new());
        sink.open(Default::default()).deliver(&encoded_messages, &mut DeliveryProgress::default()).await.unwrap();
    }
    assert_eq!(site.read("cache"), "a;b\n1;\"x;y\"\n;2\n3;4\n");
}

#[tokio::test]
async fn a_file_that_cannot_be_added_to_is_left_alone_until_it_is_moved() {
    let site = Site::new();
    site.write("cache", r#"{"a":[1]}"#);
    let mut transport = site.transport(&json!({"fileType": "json"}));
    assert!(deliver(&mut *transport, &["1"]).await.unwrap_err().reason.contains("does not hold one whole JSON array"));
    fs::rename(site.data.join("cache"), site.data.join("old")).unwrap();
    deliver(&mut *transport, &["1"]).await.unwrap();
    assert_eq!((site.read("old"), site.read("cache")), (r#"{"a":[1]}"#.into(), "[1]".into()));
}

#[tokio::test]
async fn a_compressed_file_can_be_added_to() {
    for method in [Compression::Gzip, Compression::Zstd] {
        for (file_type, expected) in [("json", "[1,2]"), ("csv", "n\n1\n2\n")] {
            let site = Site::new();
            let members = json!({"fileType": file_type, "hasHeader": true, "compression": method.name()});
            for message in ["|n|1", "|n|2"] {
                deliver(&mut *site.transport(&members), &[message]).await.unwrap();
            }
            let mut plain = Vec::new();
            method.decompress(&fs::read(site.data.join("cache")).unwrap(), 99, &mut plain).unwrap();
            assert_eq!(plain, expected.as_bytes());
            assert!(deliver(&mut *site.transport(&json!({})), &["3"]).await.is_err());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn files_roll_by_count_size_and_age() {
    for (limit, value, expected) in [
        ("rollingCount", 2, "a-1000.json [1,2] a-1001.json [3,4] a-1500.json [5]"),
        ("rollingSize", 6, "a-1000.json [1,2,3] a-1500.json [4,5]"),
        ("rollingInterval", 500, "a-1000.json [1,2,3] a-1500.json [4,5]"),
    ] {
        let site = Site::new();
        let members = json!({"path": "out/a.json", "fileType": "json", "rollingNamePattern": "suffix", limit: value});
        let mut transport = site.transport(&members);
        deliver(&mut *transport, &["1", "2", "3"]).await.unwrap();
        tokio::time::advance(Duration::from_millis(500)).await;
        deliver(&mut *transport, &["4", "5"]).await.unwrap();
        let files = site.names("out").into_iter().flat_map(|name| [name.clone(), site.read(&format!("out/{name}"))]);
        assert_eq!(files.collect::<Vec<_>>().join(" "), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn many_templated_paths_keep_their_counts_and_a_bad_one_fails_alone() {
    let site = Site::new();
    let mut transport =
        site.transport(&json!({"path": "out/{{.id}}", "rollingNamePattern": "prefix", "rollingCount": 2}));
    let messages: Vec<_> = (0..400).map(|number| format!("out/d{}||{number}", number % 200)).collect();
    let mut messages: Vec<_> = messages.iter().map(String::as_str).collect();
    let too_long = format!("out/{}||x", "x".repeat(300));
    messages.splice(7..7, ["out/../../escape||x", "out/nul\0||x", "out/1000-d0/below||x", &too_long]);
    assert_eq!(deliver(&mut *transport, &messages).await.unwrap().len(), 4);
    assert_eq!((site.names("out").len(), site.read("out/1000-d7")), (200, "7\n207\n".into()));
    if let Ok(descriptors) = fs::read_dir("/proc/self/fd") {
        let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        assert!(targets.filter(|target| target.starts_with(&site.data)).count() <= 64);
    }
}

#[test]
fn rules_that_share_a_file_tear_nothing() {
    let site = Site::new();
    std::thread::scope(|scope| {
        for rule in 0..3 {
            let site = &site;
            let message = json!({"rule": rule, "padding": "x".repeat(500)}).to_string();
            let write = async move {
                let mut transport = site.transport(&json!({"fileType": "json"}));
                for _ in 0..200 {
                    deliver(&mut *transport, &[&message]).await.unwrap();
                }
            };
            scope.spawn(|| tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(write));
        }
    });
    assert_eq!(serde_json::from_str::<Vec<Json>>(&site.read("cache")).unwrap().len(), 600);
}

#[test]
fn bad_properties_are_refused_by_name() {
    let site = Site::new();
    for (members, named) in [
        (json!({"path": "../x"}), "file_roots"),
        (json!({"path": "../{{.name}}"}), "file_roots"),
        (json!({"path": "data"}), "path"),
        (json!({"fileType": "csv", "format": "json"}), "format"),
        (json!({"compression": "zlib"}), "compression"),
        (json!({"rollingHook": "s3"}), "rollingHook"),
    ] {
        let refusal = sink(&mut props(&members), &site.roots, Clock::Wall).err().unwrap();
        assert!(refusal.to_string().contains(&format!("`{named}`")), "{members}");
    }
}

#[tokio::test]
async fn a_header_is_matched_as_the_reader_matches_it() {
    let members = json!({"fileType": "csv", "hasHeader": true});
    for (before, added) in [
        ("id,Note,v\n", "a,x;y,1\n"),
        ("V,ID,Note?\n", "1,a,x;y\n"),
        ("id;note;v\n", "a;\"x;y\";1\n"),
        ("Note\tnote\tid\tv\n", "\tx;y\ta\t1\n"),
    ] {
        let rejections = check(members.clone(), before, &["|id,note,v|a,x;y,1"], &format!("{before}{added}")).await;
        assert!(rejections.is_empty());
    }
}

#[tokio::test]
async fn a_compressed_file_gets_a_new_column_and_other_sinks_follow() {
    let site = Site::new();
    let members = json!({"fileType": "csv", "hasHeader": true, "compression": "gzip"});
    let mut narrow = site.transport(&members);
    deliver(&mut *narrow, &["|a|1"]).await.unwrap();
    deliver(&mut *site.transport(&members), &["|b,a|2,3"]).await.unwrap();
    deliver(&mut *narrow, &["|a|4"]).await.unwrap();
    let mut plain = Vec::new();
    Compression::Gzip.decompress(&fs::read(site.data.join("cache")).unwrap(), 99, &mut plain).unwrap();
    assert_eq!(plain, b"a,b\n1,\n3,2\n4,\n");
    assert_eq!(site.names(""), ["cache"]);
}

#[tokio::test]
async fn a_column_that_cannot_be_named_is_still_written() {
    let members = json!({"fileType": "csv", "hasHeader": true});
    check(members, "a\n\"open\n", &["|b,a|1,2"], "a\n\"open\n2,1\n").await;
}

#[tokio::test]
async fn text_that_would_be_read_as_null_or_trimmed_is_quoted() {
    check(json!({"fileType": "csv"}), "", &[r"|a,b,c|\N, x,y z"], "\"\\N\",\" x\",y z\n").await;
}

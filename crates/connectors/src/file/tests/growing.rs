//! Files that are still being written.

use std::fs;
use std::io::Write;
use std::time::Duration;

use brooklet_codec::compression::Compression;
use serde_json::{Value as Json, json};
use tokio::time::sleep;

use super::Site;
use brooklet_connector::polling::testing::Transcript;

impl Site {
    fn append(&self, name: &str, contents: impl AsRef<[u8]>) {
        let mut file = fs::File::options().append(true).open(self.data.join(name)).unwrap();
        file.write_all(contents.as_ref()).unwrap();
    }
}

fn csv() -> Json {
    json!({"fileType": "csv", "hasHeader": true, "typed": true})
}

fn deleting(mut members: Json) -> Json {
    members["actionAfterRead"] = 1.into();
    members
}

/// The rows that a watched folder gives while `pieces` are added to a file, `pause` seconds apart.
async fn rows_of_pieces(members: &Json, pieces: &[&[u8]], pause: u64) -> Vec<String> {
    let site = Site::new();
    site.write("in/f", "");
    let mut transcript = site.start("in", members);
    assert_eq!(transcript.take(1).await, ["caught up"]);
    for piece in pieces {
        site.append("in/f", piece);
        sleep(Duration::from_secs(pause)).await;
    }
    sleep(Duration::from_secs(12)).await;
    transcript.close().await.1.iter().map(|line| line.split_once(' ').unwrap().1.to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_file_gives_each_row_once_wherever_its_writer_pauses() {
    let rows = [r#"{"id":1,"name":"a"}"#, r#"{"id":23,"name":"Kühl\nraum"}"#, r#"{"id":4,"name":"Köln"}"#];
    let table = "id,name\r\n1,a\r\n23,\"Kühl\r\nraum\"\r\n4,Köln";
    let mut packed = Vec::new();
    Compression::Gzip.compress(rows.join("\n").as_bytes(), &mut packed).unwrap();
    for (members, bytes) in [
        (csv(), table.as_bytes().to_vec()),
        (csv(), encoding_rs::WINDOWS_1252.encode(table).0.into_owned()),
        (csv(), format!("\u{feff}{table}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        (json!({"fileType": "lines"}), rows.join("\n").into_bytes()),
        (json!({"fileType": "lines", "decompression": "gzip"}), packed),
        (json!({}), rows.join("\n").into_bytes()),
        (json!({}), format!("[{}]", rows.join(",")).into_bytes()),
    ] {
        for size in [3, 5, 11, 17] {
            let pieces: Vec<_> = bytes.chunks(size).collect();
            assert_eq!(
                rows_of_pieces(&members, &pieces, 2).await,
                rows,
                "{members}, {size} of {}",
                bytes.escape_ascii()
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_unended_line_waits_ten_seconds_even_between_long_intervals() {
    let site = Site::new();
    site.write("f", "{\"n\":1}\n{\"n\":2}");
    let lines = site.start("f", &json!({"fileType": "lines", "interval": "1h"})).take(3).await;
    let (time, row) = lines[2].split_once(' ').unwrap();
    assert_eq!([&lines[0], &lines[1], row], [r#"0 {"n":1}"#, "caught up", r#"{"n":2}"#]);
    assert!((5_000..=10_001).contains(&time.parse().unwrap()), "{time}");
}

#[tokio::test(start_paused = true)]
async fn a_line_that_goes_on_after_its_wait_is_sent_again_whole() {
    let rows = rows_of_pieces(&csv(), &[b"id,name\n1,a", b"b\n2,c", b"\n3,d\n"], 15).await;
    let expected = [(1, "a"), (1, "ab"), (2, "c"), (3, "d")];
    assert_eq!(rows, expected.map(|(id, name)| json!({"id": id, "name": name}).to_string()));
}

#[tokio::test(start_paused = true)]
async fn a_file_with_an_interval_is_followed_once_it_grows_and_read_anew_once_it_is_replaced() {
    let site = Site::new();
    site.write("f", "{\"n\":1}\n");
    let mut transcript = site.start("f", &json!({"fileType": "lines", "interval": "1s"}));
    assert_eq!(transcript.take(3).await, [r#"0 {"n":1}"#, "caught up", r#"1000 {"n":1}"#]);
    sleep(Duration::from_millis(500)).await;
    site.append("f", "{\"n\":2}\n");
    sleep(Duration::from_secs(5)).await;
    site.write("f", "{\"n\":3}\n{\"n\":4}\n{\"n\":5}\n");
    assert_eq!(transcript.take(2).await, [r#"2000 {"n":2}"#, r#"7000 {"n":3}"#]);
}

#[tokio::test(start_paused = true)]
async fn an_array_that_is_added_to_gives_only_its_new_elements() {
    let site = Site::new();
    site.write("in/f", "[{\"n\":1}\n]\n");
    let mut transcript = site.start("in", &json!({}));
    transcript.take(2).await;
    for (text, row) in [("[{\"n\":1},\n{\"n\":2}]", "{\"n\":2}"), ("[{\"n\":1},\n{\"n\":2},{\"n\":3}]", "{\"n\":3}")] {
        site.write("in/f", text);
        assert!(transcript.take(1).await[0].ends_with(row));
    }
}

#[tokio::test(start_paused = true)]
async fn an_offset_without_a_prefix_keeps_its_place() {
    let site = Site::new();
    site.write("f", "{\"n\":1}\n{\"n\":2}\n");
    let path = site.data.join("f");
    let stamp = crate::file::progress::Stamp::of(&fs::metadata(&path).unwrap());
    let offset = json!({path.to_str().unwrap(): {"stamp": stamp, "records": 1, "had_faults": false, "is_done": false}});
    let source = site.source("f", &json!({"fileType": "lines"})).unwrap();
    assert_eq!(Transcript::of(&*source, Some(offset.to_string().into())).take(1).await, [r#"0 {"n":2}"#]);
}

#[tokio::test(start_paused = true)]
async fn a_file_is_deleted_only_once_it_is_quiet_and_none_of_its_rows_has_failed() {
    let site = Site::new();
    site.write("in/slow", "id,name\n1,a\n");
    site.write("in/misfit", "id,name\n12 kg,a\n");
    site.write("in/wide", "id,name\n1,a,b\n");
    let mut transcript = site.start("in", &deleting(csv()));
    assert_eq!(transcript.take(4).await[3], "caught up");
    for _ in 0..3 {
        sleep(Duration::from_secs(4)).await;
        site.append("in/slow", "2,b\n");
    }
    sleep(Duration::from_secs(9)).await;
    assert_eq!(site.names("in"), ["misfit", "slow", "wide"]);
    sleep(Duration::from_secs(3)).await;
    assert_eq!(site.names("in"), ["misfit", "wide"]);
    assert_eq!(transcript.close().await.1.iter().filter(|line| line.ends_with(r#"{"id":2,"name":"b"}"#)).count(), 3);

    site.write("json", r#"[{"id": "12 kg"}]"#);
    site.start("json", &deleting(json!({"typed": true}))).take(usize::MAX).await;
    assert!(site.data.join("json").exists());
}

#[tokio::test(start_paused = true)]
#[cfg(target_os = "linux")]
async fn a_file_that_another_program_has_open_for_writing_is_not_deleted() {
    use std::process::{Command, Stdio};

    let site = Site::new();
    site.write("f", "{}");
    let output = fs::File::options().append(true).open(site.data.join("f")).unwrap();
    let mut writer = Command::new("cat").stdin(Stdio::piped()).stdout(output).spawn().unwrap();
    site.start("f", &deleting(json!({}))).take(usize::MAX).await;
    assert_eq!(site.names(""), ["f"]);
    writer.wait().unwrap();
    site.start("f", &deleting(json!({}))).take(usize::MAX).await;
    assert!(site.names("").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_file_whose_values_may_not_have_been_read_is_not_deleted() {
    let untyped = json!({"fileType": "csv", "hasHeader": true});
    for (members, text, stays) in [
        (csv(), "id;label\n1;a\n", true),
        (csv(), "id\n1\n", false),
        (csv(), "id;name;more\n1;a;b\n", false),
        (untyped.clone(), "x1;1\nx2;2\n", true),
        (untyped.clone(), "x1;1\n", true),
        (untyped, "id;v\nx2;2\n", false),
    ] {
        let site = Site::new();
        site.write("f", text);
        site.start("f", &deleting(members)).take(usize::MAX).await;
        assert_eq!(site.data.join("f").exists(), stays, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_under_a_temporary_name_waits_for_its_real_one() {
    let site = Site::new();
    site.write("in/t.csv.part", "id,name\n1,a\n");
    let mut transcript = site.start("in", &deleting(csv()));
    assert_eq!(transcript.take(1).await, ["caught up"]);
    sleep(Duration::from_secs(30)).await;
    fs::rename(site.data.join("in/t.csv.part"), site.data.join("in/t.csv")).unwrap();
    sleep(Duration::from_secs(30)).await;
    assert_eq!(transcript.close().await.1.len(), 1);
    assert!(site.names("in").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_rotated_log_gives_each_row_once() {
    let site = Site::new();
    site.write("f", "n\n");
    let mut transcript = site.start("f", &json!({"fileType": "csv", "hasHeader": true, "interval": "1s"}));
    assert_eq!(transcript.take(1).await, ["caught up"]);
    let pause = || sleep(Duration::from_millis(2300));
    site.append("f", "a\n");
    pause().await;
    fs::rename(site.data.join("f"), site.data.join("f.1")).unwrap();
    site.append("f.1", "b\n");
    site.write("f", "n\nc\n");
    pause().await;
    site.append("f.1", "d\n");
    pause().await;
    site.append("f", "e\n");
    pause().await;
    site.write("f", "n\nf\n");
    sleep(Duration::from_secs(30)).await;
    let lines = transcript.close().await.1;
    let values: String = lines.iter().filter_map(|line| line.split('"').nth(3)).collect();
    assert_eq!(values, "abcdef", "{lines:?}");
}

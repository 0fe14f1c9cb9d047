use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use brooklet_codec::Decoding;
use brooklet_codec::compression::Compression;
use brooklet_core::clock::Clock;
use brooklet_core::data::{DataType, Field, Schema};
use brooklet_core::settings::{Limits, SettingError};
use serde_json::{Value as Json, json};

use super::{Site, props};
use crate::file::row_check::RowCheck;
use crate::file::source::Stream;
use brooklet_connector::Source;
use brooklet_connector::polling::testing::Transcript;

impl Site {
    /// The property `typed` stands for the columns `id BIGINT, name STRING`.
    pub(super) fn source(&self, name: &str, members: &Json) -> Result<Box<dyn Source>, SettingError> {
        let mut props = props(members);
        let limits = Limits { payload_bytes: 200, document_bytes: 400, ..Limits::default() };
        let field = |name: &str, data_type| Field { name: name.into(), data_type, default: None };
        let mut schema = Schema::default();
        if props.take_or("typed", false)? {
            schema.fields = vec![field("id", DataType::BigInt), field("name", DataType::String)];
        }
        let decoding = Decoding::new(&props.take_or("format", String::new())?, None, &schema, &mut props, &limits)?;
        let row_check = RowCheck::new(&schema, false, None, &jiff::tz::TimeZone::UTC);
        let stream = Stream { has_time_format: false, is_whole_table: false, row_check };
        crate::file::source::source(name, decoding, stream, &mut props, &self.roots, Clock::virtual_from(0), &limits)
    }

    pub(super) fn start(&self, name: &str, members: &Json) -> Transcript {
        Transcript::of(&*self.source(name, members).unwrap(), None)
    }
}

/// Reads a file once. Each line of the transcript must start as expected.
async fn check(members: &Json, contents: impl AsRef<[u8]>, expected: &[&str]) {
    let site = Site::new();
    site.write("f", &contents);
    let mut lines = site.start("f", members).take(usize::MAX).await;
    lines.retain(|line| line != "caught up" && line != "end");
    let without_time =
        |line: &String| site.relative(line.trim_start_matches(|it: char| it.is_ascii_digit()).trim_start());
    let lines: Vec<_> = lines.iter().map(without_time).collect();
    let matches =
        lines.len() == expected.len() && lines.iter().zip(expected).all(|(line, start)| line.starts_with(start));
    assert!(matches, "{:.300}\ngave {lines:#?}", contents.as_ref().escape_ascii().to_string());
}

/// The same text, as different programs save it.
fn spellings(text: &str) -> Vec<Vec<u8>> {
    let marked = format!("\u{feff}{text}");
    vec![
        text.into(),
        marked.clone().into(),
        text.replace('\n', "\r\n").into(),
        text.replace('\n', "\r").into(),
        text.replacen('\n', "\r\n", 1).into(),
        text.trim_end().into(),
        format!("\n{}\n\n", text.replacen('\n', "\n  \n", 1)).into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ]
}

const ROWS: [&str; 2] = [r#"{"id":1,"name":"Café"}"#, r#"{"id":2,"name":"a,\"b\"\nc]"}"#];
const CSV: &str = "id,name\n1,Café\n2,\"a,\"\"b\"\"\nc]\"\n";

fn csv() -> Json {
    json!({"fileType": "csv", "hasHeader": true, "typed": true})
}

#[tokio::test(start_paused = true)]
async fn every_spelling_of_a_file_reads_the_same() {
    let [first, second] = ROWS;
    for (members, text) in [
        (json!({"fileType": "lines"}), format!("{first}\n{second}\n")),
        (json!({}), format!("[{first},\n{second}]\n")),
        (json!({}), format!("[[{first}],\n[{second}],]\n")),
        (json!({}), format!("{}\n{second}\n", first.replace(',', ",\n  "))),
        (csv(), CSV.to_owned()),
    ] {
        for contents in spellings(&text) {
            check(&members, contents, &ROWS).await;
        }
        check(&members, "", &[]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn csv_from_spreadsheets_reads_the_same() {
    let quoted = "\"a,\"\"b\"\"\nc]\"";
    for text in [
        format!("id;name\n1;Café\n2;{quoted}\n"),
        format!("sep=:\nid:name\n1:Café\n2:{quoted}\n"),
        format!("id\tname\n1\tCafé\n\t\n2\t{quoted}\n"),
        format!("\"id\",\"name\"\n\"1\",\"Café\"\n\"2\",{quoted}\n"),
        format!("ID , Name \n1,  Café \n2, {quoted} \n"),
        format!("name,id,\nCafé,1,\n{quoted},2,\n,,\n,,\n"),
    ] {
        check(&csv(), text, &ROWS).await;
    }
    check(&csv(), encoding_rs::WINDOWS_1252.encode(CSV).0, &ROWS).await;
}

#[tokio::test(start_paused = true)]
async fn the_first_lines_or_a_setting_tell_how_numbers_are_spelt() {
    let ambiguous = r#"!f, line 2: column `id`: "3.000" may be 3.000 or 3000"#;
    check(&csv(), "id;name\n3.000;'=a\n1.250;b", &[r#"{"id":3000,"name":"=a"}"#, r#"{"id":1250,"#]).await;
    check(&csv(), "id;name\n3.000;a\n7;b", &[ambiguous, r#"{"id":7,"#]).await;
    for (name, value, row) in [("decimal", "comma", r#"{"id":3000,"#), ("delimiter", ";", ambiguous)] {
        let mut members = csv();
        members[name] = value.into();
        check(&members, "id;name\n3.000;a", &[row]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn another_encoding_is_guessed_or_named() {
    let contents = encoding_rs::WINDOWS_1251.encode("id,name\n1,Насос\n").0;
    check(&csv(), &contents, &[r#"{"id":1,"name":"Насос"}"#]).await;
    let damaged = ["!f, line 3: it is not UTF-8 text; save the file as UTF-8, or set `encoding`"];
    check(&csv(), b"id,name\n1,Caf\xc3\xa9\n2,\xff\n", &[ROWS[0], damaged[0]]).await;
    check(&csv(), b"i\0d\0", &["end: cannot read f: it starts with zero bytes"]).await;
    let members = json!({"fileType": "csv", "hasHeader": true, "encoding": "cp1251"});
    check(&members, &contents, &[r#"{"id":"1","name":"Насос"}"#]).await;
    check(&csv(), b"PK\x03\x04", &["end: cannot read f: it is a spreadsheet"]).await;
}

#[tokio::test(start_paused = true)]
async fn columns_without_a_header_are_listed_declared_or_numbered() {
    check(&json!({"fileType": "csv"}), "1,a;b;c\n2\n", &[r#"{"cols0":"1","cols1":"a;b;c"}"#, r#"{"cols0":"2"}"#]).await;
    check(&json!({"fileType": "csv", "columns": ["n"]}), "1,x\n", &[r#"{"n":"1"}"#]).await;
    check(
        &json!({"fileType": "csv", "typed": true}),
        "1;a\n2;b,c\n",
        &[r#"{"id":1,"name":"a"}"#, r#"{"id":2,"name":"b,c"}"#],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn titles_and_totals_are_refused_or_passed_over() {
    let text = format!("Export\n\n{CSV}Total\n");
    check(&csv(), &text, &[ROWS[0], ROWS[1], "!f, line 7: it has 1 cells for 2 columns"]).await;
    let totals = "!f, line 4: it looks like a row of totals; set `ignoreEndLines`";
    check(&csv(), "name,id\na,1\nb,2\nTotal,3\n,\n", &[r#"{"id":1,"#, r#"{"id":2,"#, totals]).await;
    check(&csv(), "1,a\n", &["end: cannot read f: line 1 cannot be its header: it names none of the declared"]).await;
    let members =
        json!({"fileType": "csv", "hasHeader": true, "typed": true, "ignoreStartLines": 2, "ignoreEndLines": 1});
    check(&members, &text, &ROWS).await;
    check(&csv(), "id,ID\n", &["end: cannot read f: line 1 cannot be its header: it has the column `id` twice"]).await;
    let members = json!({"fileType": "csv", "hasHeader": true, "delimiter": ","});
    check(&members, "id;name\n", &[r#"end: cannot read f: its header is split by ";", not ",""#]).await;
    check(&json!({"ignoreStartLines": 1, "ignoreEndLines": 1}), "```\r\n[{},\r\n{}]\r\n```\r\n", &["{}", "{}"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_bad_record_is_named_and_costs_no_other() {
    let text = format!("{{}}\r\n\r\n{{oops\r\n{}\r\n{{\"a\":1}}\r\n{}", "x".repeat(300_000), "y".repeat(201));
    let long =
        |line| format!("!f, line {line}: it is longer than 200 bytes; shorten it, or raise limits.payload_bytes");
    check(&json!({"fileType": "lines"}), text, &["{}", "!f, line 3: cannot read", &long(4), r#"{"a":1}"#, &long(6)])
        .await;

    let expected =
        ["{}", "!f, line 2: cannot read", "!f, line 3: cannot read", "{}", "end: cannot read f: it ends before"];
    check(&json!({}), "[{},\r\n{\"a\":None},\r\n7,{}", &expected).await;
    check(&json!({}), "{".repeat(401), &["end: cannot read f: the value at line 1 is larger than 400 bytes"]).await;

    let expected = [
        "!f, line 2: a quote is opened and not closed",
        r#"{"id":2,"name":"b"}"#,
        r#"{"id":3,"name":"\"12\" pipe"}"#,
        "!f, line 5: it has 3 cells for 2 columns",
        "!f, line 6: it has 1 cells for 2 columns",
    ];
    check(&csv(), "id,name\n1,\"a\n2,b\n3,\"12\" pipe\n4,1,234\n5\n", &expected).await;
}

#[tokio::test(start_paused = true)]
async fn a_compressed_file_is_streamed_and_a_binary_one_is_one_row() {
    let mut packed = Vec::new();
    Compression::Gzip.compress(b"{}\n{}\n", &mut packed).unwrap();
    check(&json!({"fileType": "lines", "decompression": "gzip"}), &packed, &["{}", "{}"]).await;
    check(&json!({}), &packed, &["end: cannot read f: it is compressed; set `decompression` to gzip"]).await;
    check(&json!({"format": "binary"}), b"\xff\xfe\n", &[r#"{"self":"//4K"}"#]).await;
}

#[tokio::test(start_paused = true)]
async fn a_stopped_read_resumes_unless_the_file_has_been_rewritten() {
    let rows: Vec<_> = (0..12_000).map(|id| format!(r#"{{"id":{id},"name":"x"}}"#)).collect();
    let as_csv: String = (0..rows.len()).map(|id| format!("{id},x\r\n")).collect();
    for (members, text) in [
        (json!({"fileType": "lines"}), rows.join("\n\n")),
        (json!({}), format!("[{}]", rows.join(","))),
        (csv(), format!("id,name\r\n{as_csv}")),
    ] {
        let site = Site::new();
        site.write("f", &text);
        let source = site.source("f", &members).unwrap();
        let mut first = Transcript::of(&*source, None);
        let mut lines = first.take(300).await;
        let (offset, rest) = first.close().await;
        assert!(rest.len() < 300);
        lines.extend(rest);
        lines.extend(Transcript::of(&*source, offset.clone()).take(usize::MAX).await);
        assert_eq!(lines.split_off(rows.len()), ["caught up", "end"]);
        assert!(lines.iter().zip(&rows).all(|(line, row)| line.ends_with(row)));

        site.write("f", format!("{text}\n"));
        let resumed = Transcript::of(&*source, offset.clone()).take(1).await;
        assert_ne!(resumed, lines[..1]);
        site.write("f", format!(" {text}"));
        assert_eq!(Transcript::of(&*source, offset).take(1).await, lines[..1]);
    }
}

#[tokio::test(start_paused = true)]
async fn intervals_pace_rows_and_rounds_and_a_missing_file_is_waited_for() {
    let site = Site::new();
    assert_eq!(
        site.relative(&site.start("f", &json!({})).take(2).await[1]),
        "end: f does not exist; check DATASOURCE and `path`"
    );
    let mut transcript = site.start("/f", &json!({"path": site.data, "interval": "1s", "sendInterval": 100}));
    assert_eq!(transcript.take(1).await, ["caught up"]);
    site.write("f", "[{}, {}]");
    assert_eq!(transcript.take(4).await, ["1000 {}", "1100 {}", "2000 {}", "2100 {}"]);
}

#[tokio::test(start_paused = true)]
async fn a_folder_is_read_by_age_and_then_watched() {
    let site = Site::new();
    for (name, second) in [("in/a", 2), ("in/b", 1), ("in/.part", 0), ("in/deeper/c", 0)] {
        site.write(name, json!({"from": name}).to_string());
        let file = fs::File::options().write(true).open(site.data.join(name)).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(second)).unwrap();
    }
    let source = site.source("in", &json!({})).unwrap();
    let mut transcript = Transcript::of(&*source, None);
    assert_eq!(transcript.take(3).await, [r#"0 {"from":"in/b"}"#, r#"0 {"from":"in/a"}"#, "caught up"]);
    site.write("in/new", "{}");
    assert_eq!(transcript.take(1).await, ["1000 {}"]);
    tokio::time::sleep(Duration::from_secs(2)).await;
    let (offset, rest) = transcript.close().await;
    assert!(rest.is_empty());
    site.write("in/meanwhile", "{}");
    assert_eq!(Transcript::of(&*source, offset).take(2).await, ["3000 {}", "caught up"]);
}

#[tokio::test(start_paused = true)]
async fn a_file_that_failed_in_a_folder_is_reported_once_and_tried_again_at_the_next_start() {
    let site = Site::new();
    site.write("in/a", "id,id\nid,name\n1,x\n");
    let mut transcript = site.start("in", &csv());
    assert!(transcript.take(2).await[0].contains("line 1 cannot be its header"));
    tokio::time::sleep(Duration::from_secs(2)).await;
    let (offset, rest) = transcript.close().await;
    assert!(rest.is_empty());
    let mended = site.source("in", &json!({"fileType": "csv", "hasHeader": true, "ignoreStartLines": 1})).unwrap();
    assert_eq!(Transcript::of(&*mended, offset).take(1).await, [r#"0 {"id":"1","name":"x"}"#]);
}

#[tokio::test(start_paused = true)]
async fn deleting_and_moving_lose_nothing() {
    let site = Site::new();
    site.write("in/good", "{}");
    site.write("in/bad", "{oops}");
    site.write("done/bad", "earlier");
    let mut transcript = site.start("in", &json!({"actionAfterRead": 1}));
    assert_eq!(transcript.take(3).await[2], "caught up");
    tokio::time::sleep(Duration::from_secs(11)).await;
    transcript.close().await;
    assert_eq!(site.names("in"), ["bad"]);
    assert_eq!(site.start("in/bad", &json!({"actionAfterRead": 2, "moveTo": "done"})).take(3).await[2], "end");
    assert_eq!(
        (site.names("in").len(), site.read("done/bad"), site.read("done/2-bad")),
        (0, "earlier".into(), "{oops}".into())
    );
}

#[tokio::test(start_paused = true)]
#[cfg(unix)]
async fn a_link_in_a_folder_does_not_lead_out_of_the_roots() {
    let site = Site::new();
    fs::write(site.outside.path().join("private"), "{}").unwrap();
    std::os::unix::fs::symlink(site.outside.path().join("private"), site.data.join("link")).unwrap();
    assert!(site.start("", &json!({})).take(1).await[0].ends_with("add its folder to `file_roots`"));
}

#[test]
fn bad_properties_are_refused_by_name() {
    let site = Site::new();
    for (members, named) in [
        (json!({"fileType": "parquet"}), "fileType"),
        (json!({"path": ".."}), "file_roots"),
        (json!({"actionAfterRead": 3}), "actionAfterRead"),
        (json!({"actionAfterRead": 2}), "moveTo"),
        (json!({"actionAfterRead": 2, "moveTo": "../done"}), "file_roots"),
        (json!({"encoding": "klingon"}), "encoding"),
        (json!({"fileType": "csv", "columns": ["a", "a"]}), "columns"),
        (json!({"fileType": "csv", "delimiter": "\""}), "delimiter"),
    ] {
        assert!(site.source("f", &members).err().unwrap().to_string().contains(&format!("`{named}`")), "{members}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn rows_and_faults_keep_their_order_when_several_cores_decode() {
    let line = |n: usize| match n % 1000 {
        0 => ("{".to_owned(), format!("!f, line {n}: ")),
        500 => ("x".repeat(300), format!("!f, line {n}: ")),
        _ => (format!(r#"{{"n":{n}}}"#), format!(r#"{{"n":{n}}}"#)),
    };
    let (lines, expected): (Vec<_>, Vec<_>) = (1..20_000).map(line).unzip();
    let expected: Vec<_> = expected.iter().map(String::as_str).collect();
    check(&json!({"fileType": "lines"}), lines.join("\n"), &expected).await;
}

use brooklet_codec::csv::formula::{guard, unguard};
use brooklet_core::data::{DataType, Field, Row, Schema, Text, Value};
use brooklet_core::settings::Props;
use bytes::Bytes;
use expect_test::expect;
use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::{CsvOptions, Spelling};
use crate::file::{TableFormat, TableReader, TableWriter};

const CLEAN: &str = "id,max_temp,litres,since,active\n007,-18.5,1200,2024-03-05,true\n12,1234.5,300,2023-11-23,false\n";

fn typed() -> Schema {
    use DataType::{BigInt, Boolean, DateTime, Float, String};
    let fields = [("id", String), ("max_temp", Float), ("litres", BigInt), ("since", DateTime), ("active", Boolean)];
    Schema { fields: fields.map(|(name, data_type)| Field { name: name.into(), data_type, default: None }).into() }
}

fn rows(text: &[u8], schema: Schema, settings: &Json) -> Result<Vec<Row>, String> {
    let spelling = Spelling::take(&mut Props::new(settings.as_object().unwrap())).unwrap();
    let options = CsvOptions { has_header: true, infers_types: true, schema, spelling, ..CsvOptions::default() };
    let mut csv = TableReader::open(&Bytes::copy_from_slice(text), Some(TableFormat::Csv), &options)
        .map_err(|it| it.to_string())?;
    std::iter::from_fn(|| csv.next_row().transpose())
        .map(|row| row.map(|it| it.1).map_err(|it| it.to_string()))
        .collect()
}

/// The values of the rows on one line, or the error.
fn read(text: &str, schema: Schema, settings: &Json) -> String {
    let values = |row: &Row| Json::from(row.view().to_json()).as_object().unwrap().values().cloned().collect::<Json>();
    let shown = |rows: Vec<Row>| rows.iter().map(|row| values(row).to_string()).collect::<Vec<_>>().join(" ");
    rows(text.as_bytes(), schema, settings).map_or_else(|error| error, shown) + "\n"
}

#[test]
fn the_ways_that_spreadsheets_save_give_the_same_rows() {
    let (header, body) = CLEAN.split_once('\n').unwrap();
    let german = "id;max_temp;litres;since;active\n007;-18,5;1.200;05.03.2024;WAHR\n12;1.234,5;300;23.11.2023;FALSCH";
    let saved = [
        german.to_owned(),
        format!("Assets, by site;;;;\n;;;;\n{german}\n;;;;\n"),
        format!("Report\nExported by,Ann\n\n{CLEAN}"),
        format!("Details,,Values,,\n{CLEAN}"),
        format!("sep=;\nAssets\n\n{}", CLEAN.replace(',', ";")),
        format!("{header}\n007,−18.5,\"1,200\",3/5/2024,TRUE\n12,\"1,234.5\",300,11/23/2023,False"),
        format!("{header}\n=\"007\",\"-18,5\",1\u{a0}200,05/03/2024,true\n12,\"1234,5\",300,23/11/2023,false"),
        format!("{header}\n007,-1.85E+01,1200.0,5-Mar-2024,true\n12,1'234.5,300,\"November 23, 2023\",false"),
        format!("{header}\n007,-18.5,1200,2024/3/5,true\n12,1234.5,300,23 Nov 2023,false"),
    ];
    for schema in [typed(), Schema::default()] {
        let clean = rows(CLEAN.as_bytes(), schema.clone(), &json!({})).unwrap();
        assert_eq!(clean[0].get("id"), Some(&"007".into()));
        assert_eq!(clean[1].get("id"), Some(&"12".into()));
        assert_eq!(clean[0].get("litres"), Some(&Value::Int(1200)));
        for text in &saved {
            assert_eq!(rows(text.as_bytes(), schema.clone(), &json!({})).as_ref(), Ok(&clean), "{text}");
        }
    }
    let by_type =
        format!("ID ,Max Temp,LITRES,Since,Active?\n{}", body.replace("-18.5", "(18.5)").replace("true", "Yes"));
    assert_eq!(read(&by_type, typed(), &json!({})), read(CLEAN, typed(), &json!({})));
}

#[test]
fn what_has_two_meanings_needs_another_cell_or_a_setting() {
    let cases = [
        ("id,max_temp\na,1.200", json!({})),
        ("id;max_temp\na;1.200", json!({})),
        ("id;max_temp\na;1.200", json!({"decimal": "comma"})),
        ("id;max_temp\na;1.200\nb;0.5", json!({})),
        ("id;max_temp\na;1.200\nb;0,5", json!({})),
        ("id,max_temp\na,1.200\nb,\"0,5\"", json!({})),
        ("id,max_temp\na,\"1,200\"", json!({})),
        ("id,litres\na,\"1,200\"\nb,\"3,000\"", json!({})),
        ("id;max_temp\na;1.5", json!({"decimal": "comma"})),
        ("id,since\na,03/04/2024", json!({})),
        ("id,since\na,03/04/24 2:05 PM\nb,04/04/2024 12:00:30 am", json!({"dates": "mdy"})),
        ("id,since\na,03/04/2024\nb,13/04/2024\nc,04/13/2024", json!({})),
        ("id,since\na,45356", json!({})),
        ("id,since\na,45356\nb,45356.75", json!({"dates": "serial"})),
        ("id,since\na,45356\nb,03/04/2024", json!({"dates": "verbatim"})),
        ("id,litres\na,1\nb,2\nTotal,3", json!({})),
        ("id,litres\na,1\nb,2\n\"Total\",3", json!({})),
        ("a,1\nid,2", json!({})),
    ];
    expect![[r#"
        ["a",1.2]
        line 2: column `max_temp`: "1.200" may be 1.200 or 1200, and the other rows do not tell; set `decimal` to point or comma
        ["a",1200]
        ["a",1.2] ["b",0.5]
        ["a",1200] ["b",0.5]
        line 2: column `max_temp`: "1.200" may be 1.200 or 1200, and the other rows do not tell; set `decimal` to point or comma
        line 2: column `max_temp`: "1,200" may be 1200 or 1.200, and the other rows do not tell; set `decimal` to point or comma
        ["a",1200] ["b",3000]
        ["a","1.5"]
        line 2: column `since`: "03/04/2024" may be 2024-04-03 or 2024-03-04, and the other rows do not tell; set `dates` to dmy or mdy
        ["a","2024-03-04 14:05"] ["b","2024-04-04 00:00:30"]
        line 2: column `since`: "03/04/2024" may be 2024-04-03 or 2024-03-04, and the other rows do not tell; set `dates` to dmy or mdy
        line 2: column `since`: 45356 looks like a spreadsheet's day number; format the column as dates, or set `dates` to serial, or to verbatim if it is in epoch milliseconds
        ["a","2024-03-05"] ["b","2024-03-05 18:00:00"]
        ["a",45356] ["b","03/04/2024"]
        line 4: it looks like a row of totals; delete it or, if it is data, put its first cell in quotes
        ["a",1] ["b",2] ["Total",3]
        line 1 cannot be its header: it names none of the declared columns (id, max_temp, litres, since, active); add a header or, if this is a title, delete the lines above the header
    "#]].assert_eq(&cases.map(|(text, settings)| read(text, typed(), &settings)).concat());
}

#[test]
fn numbers_are_not_taken_for_other_dates_or_ids() {
    let cases = [
        ("since\n20240304\n202403041230\n1709210096\n1709210096500\n1709210096500000", json!({})),
        ("since\n24/11/23\n24/12/01", json!({})),
        ("since\n24/11/23\n24-12-01", json!({"dates": "ymd"})),
        ("since\n13/04/24\n14/04/24", json!({})),
        ("since\n5000\n45356", json!({})),
        ("id\tlitres\na\t1.000\nb\t15", json!({})),
        ("id\tlitres\na\t1.000\nb\t1.250.000", json!({})),
        ("id\n89445012345678901234", json!({})),
        ("id\n8.9445E+19", json!({})),
        ("litres\n1.23457E+11", json!({})),
    ];
    expect![[r#"
        ["2024-03-04"] ["2024-03-04 12:30:00"] ["2024-02-29T12:34:56Z"] [1709210096500] ["2024-02-29T12:34:56.5Z"]
        line 2: column `since`: "24/11/23" may be 2023-11-24 or 2024-11-23, and the other rows do not tell; set `dates` to dmy, mdy or ymd
        ["2024-11-23"] ["2024-12-01"]
        ["2024-04-13"] ["2024-04-14"]
        [5000] [45356]
        line 2: column `litres`: "1.000" may be 1.000 or 1000, and the other rows do not tell; set `decimal` to point or comma
        ["a",1000] ["b",1250000]
        ["89445012345678901234"]
        line 2: column `id`: 8.9445E+19 is a long number that a spreadsheet has shortened; format the column as text, and enter its values again
        line 2: column `litres`: 1.23457E+11 is a long number that a spreadsheet has shortened; format the column as text, and enter its values again
    "#]]
    .assert_eq(&cases.map(|(text, settings)| read(text, typed(), &settings)).concat());
}

#[test]
fn an_undeclared_column_holds_numbers_only_if_none_of_its_cells_is_an_id() {
    let columns = ["7 8.5", "7 07", "7 12E3", "7 +4930123", "7 10.100.100.200", "7 123456789012345678901", "7 \"8\""];
    let more = [
        "18446744073709551615 -1",
        "true FALSE",
        "true 1",
        "1.2.24 1.3.24",
        "7 n/a",
        "7 \\N",
        "7 (3) 4.5-",
        "(1) (2)",
        "7 －８",
    ];
    let read = |cells: &&str| read(&format!("n\n{}", cells.replace(' ', "\n")), Schema::default(), &json!({}));
    expect![[r#"
        [7] [8.5]
        ["7"] ["07"]
        ["7"] ["12E3"]
        ["7"] ["+4930123"]
        ["7"] ["10.100.100.200"]
        ["7"] ["123456789012345678901"]
        ["7"] ["8"]
        [18446744073709551615] [-1]
        [true] [false]
        ["true"] ["1"]
        ["1.2.24"] ["1.3.24"]
        [7] [null]
        [7] [null]
        [7] [-3] [-4.5]
        ["(1)"] ["(2)"]
        [7] [-8]
    "#]]
    .assert_eq(&columns.iter().chain(&more).map(read).collect::<String>());
}

#[test]
fn a_first_line_that_can_be_the_header_is_the_header() {
    let texts = ["tags\na|b|c\nd|e|f", ",a\nr1,x\nr2,y", "id;name\n1;a, b, c, d\n2;e", "a,b\np,q,r,s\n1,2", "a,b"];
    expect![[r#"
        ["a|b|c"] ["d|e|f"]
        ["x","r1"] ["y","r2"]
        [1,"a, b, c, d"] [2,"e"]
        line 2: it has 4 cells for 2 columns; quote any cell that holds ",", and delete any notes around the table

    "#]]
    .assert_eq(&texts.map(|text| read(text, Schema::default(), &json!({}))).concat());
}

fn written(rows: &[Row]) -> Vec<u8> {
    let mut out = Vec::new();
    let mut writer = TableWriter::start(
        TableFormat::Csv,
        rows[0].view().iter().map(|(name, _)| Text::from(name)).collect(),
        &mut out,
    );
    rows.iter().for_each(|row| writer.write(row.view(), &mut out).unwrap());
    out
}

#[test]
fn text_is_never_written_as_a_formula() {
    let values = json!(["=1+1", " @SUM(A1)", "-2", -2, "a;=b", "a\n+b", "'=x", "it's", "12", "", null, ["=a;=b"]]);
    let row = |value| Row::from_pairs([("id", Value::Int(1)), ("=v", Value::from_json(value))]);
    let text = String::from_utf8(written(&values.as_array().unwrap().iter().map(row).collect::<Vec<_>>())).unwrap();
    expect![[r#"
        id,'=v
        1,'=1+1
        1,' @SUM(A1)
        1,"'-2"
        1,-2
        1,"a;'=b"
        1,"a
        '+b"
        1,''=x
        1,it's
        1,"12"
        1,""
        1,
        1,"[""=a;'=b""]"
    "#]]
    .assert_eq(&text.strip_prefix('\u{feff}').unwrap().replace("\r\n", "\n"));
}

const TRICKY: &str = r#"[-=+@'" ;|\t\na1.0/]{0,6}|true|Total|\\N|03/04/2024|sep=;|[a-z,é冷]{1,4}"#;

proptest! {
    #[test]
    fn guarding_is_undone_exactly(text in "[-=+@'\" ;\t\r\na]{0,8}") {
        let guarded = guard(&text);
        prop_assert_eq!(unguard(&guarded), &*text);
        prop_assert!(guarded.split([';', '\t', '\r', '\n']).all(|cell| !cell.trim().starts_with(['=', '+', '-', '@'])));
    }

    #[test]
    fn what_is_written_reads_back(
        cells in prop::collection::vec((prop::option::of(TRICKY), any::<i64>(), prop::num::f64::NORMAL, any::<bool>()), 1..5),
    ) {
        let row = |(text, whole, float, flag): (Option<String>, i64, f64, bool)| {
            Row::from_pairs([("t", text.into()), ("w", whole.into()), ("f", float.into()), ("b", Value::from(flag))])
        };
        let original: Vec<_> = cells.into_iter().map(row).collect();
        prop_assert_eq!(rows(&written(&original), Schema::default(), &json!({})), Ok(original));
    }

    #[test]
    fn any_text_gives_rows_or_an_error_with_its_line(text in "(id|since|litres|[-,;\"\n/.: 0-9é−(eT]|Mar|PM){0,40}") {
        for (schema, settings) in [(typed(), json!({})), (typed(), json!({"dates": "serial"})), (Schema::default(), json!({}))] {
            for text in [&text, &format!("since,litres\n{text}")] {
                let error = rows(text.as_bytes(), schema.clone(), &settings).err();
                prop_assert!(error.is_none_or(|error| error.starts_with("line ")));
            }
        }
    }
}

#[test]
fn a_delimiter_inside_a_quoted_name_is_not_the_files() {
    for inner in [";", "\t", "|"] {
        let text = format!("id,\"a{inner}b{inner}c\"\nx,\"d{inner}e{inner}f\"");
        assert_eq!(
            read(&text, Schema::default(), &json!({})),
            format!("{}\n", json!([format!("d{inner}e{inner}f"), "x"]))
        );
    }
}

#[test]
fn a_last_row_is_totals_by_its_label_or_by_a_word_of_it_and_its_sum() {
    let is_refused = |last: &str| {
        read(&format!("id;site;max\na;x;1,5\nb;y;2,5\n{last}"), Schema::default(), &json!({})).contains("row of totals")
    };
    for last in
        ["Gesamtergebnis;;4", "Total assets;;4", "Total (2 assets);;4,0", "RAZEM:;;4", "Итого;;9", ";Sum of max;4"]
    {
        assert!(is_refused(last), "{last}");
    }
    for last in ["c;;4", "total power;;7", "\"Total assets\";;4", "Total assets;z;4", "Totalizer;;4"] {
        assert!(!is_refused(last), "{last}");
    }
}

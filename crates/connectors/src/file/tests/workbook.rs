use std::io::{Cursor, Write};

use brooklet_core::data::{DataType, Field, Schema};
use brooklet_core::settings::Limits;
use serde_json::{Value as Json, json};
use zip::write::SimpleFileOptions;

use crate::file::{CsvOptions, Recording, TableReader};

/// Each sheet is rows of cells with `|` between them, from B2 on. `'` starts text, `=` a formula
/// without a value, and `@` a day number shown as a date.
fn workbook(sheets: &[&[&str]]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, xml: String| {
        archive.start_file(name, SimpleFileOptions::default()).unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    };
    let schemas = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let mut names = String::new();
    let mut links = String::new();
    for (number, rows) in (1..).zip(sheets) {
        names += &format!(r#"<sheet name="S{number}" sheetId="{number}" r:id="r{number}"/>"#);
        links += &format!(
            r#"<Relationship Id="r{number}" Type="{schemas}/worksheet" Target="worksheets/sheet{number}.xml"/>"#
        );
        let rows: String = (2..).zip(*rows).map(|(row, cells)| row_xml(row, cells)).collect();
        add(
            &format!("xl/worksheets/sheet{number}.xml"),
            format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"),
        );
    }
    let root = format!(r#"<Relationship Id="r" Type="{schemas}/officeDocument" Target="xl/workbook.xml"/>"#);
    add("_rels/.rels", format!("<Relationships>{root}</Relationships>"));
    add("xl/workbook.xml", format!(r#"<workbook xmlns:r="{schemas}"><sheets>{names}</sheets></workbook>"#));
    add("xl/_rels/workbook.xml.rels", format!("<Relationships>{links}</Relationships>"));
    add("xl/styles.xml", r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>"#.into());
    archive.finish().unwrap().into_inner()
}

fn row_xml(row: u32, cells: &str) -> String {
    let cell = |(column, cell): (char, &str)| match cell.split_at_checked(1) {
        None => String::new(),
        Some(("'", text)) => format!(r#"<c r="{column}{row}" t="inlineStr"><is><t>{text}</t></is></c>"#),
        Some(("@", days)) => format!(r#"<c r="{column}{row}" s="1"><v>{days}</v></c>"#),
        Some(("=", formula)) => format!(r#"<c r="{column}{row}"><f>{formula}</f><v></v></c>"#),
        Some(_) => format!(r#"<c r="{column}{row}"><v>{cell}</v></c>"#),
    };
    format!(r#"<row r="{row}">{}</row>"#, ('B'..).zip(cells.split('|')).map(cell).collect::<String>())
}

fn options() -> CsvOptions {
    CsvOptions { has_header: true, infers_types: true, ..CsvOptions::default() }
}

fn import(file: Vec<u8>, options: &CsvOptions) -> std::io::Result<(Vec<Json>, Vec<String>)> {
    let mut reader = TableReader::open(&file.into(), None, options)?;
    let mut rows = Vec::new();
    while let Some((_, row)) = reader.next_row()? {
        rows.push(row.view().to_json().into());
    }
    Ok((rows, reader.warnings()))
}

#[test]
fn the_first_sheet_with_a_table_is_read_with_its_types() {
    let table = ["'id|'temp|'since|'note", "'12|1.234|@45355|'=a, b", "'8||@45355.75|"];
    let file = workbook(&[&["'Cover", "'Exported"], &table, &["'a|'b"], &[]]);
    let expected = vec![
        json!({"id": "12", "temp": 1.234, "since": "2024-03-04", "note": "=a, b"}),
        json!({"id": "8", "temp": null, "since": "2024-03-04 18:00:00", "note": null}),
    ];
    let (rows, warnings) = import(file.clone(), &options()).unwrap();
    assert_eq!(rows, expected);
    assert_eq!(warnings, ["the sheet `S2` is read, and not `S1`, `S3`; to read another, save it by itself"]);

    let mut recording = Recording::open("in", Box::new(Cursor::new(file)), None, &options()).unwrap();
    let batch = recording.next_batch(0).unwrap().unwrap();
    assert_eq!(batch.events().map(|event| event.row.to_json().into()).collect::<Vec<Json>>(), expected);
}

#[test]
fn a_workbook_gets_the_checks_of_csv_and_a_bound() {
    let fields = [("id", DataType::String), ("since", DataType::DateTime)];
    let fields = fields.map(|(name, data_type)| Field { name: name.into(), data_type, default: None });
    let typed = CsvOptions { schema: Schema { fields: fields.into() }, ..options() };
    for (rows, refusal) in [
        (&["'id|'since", "'a|45355"][..], "line 3: column `since`: 45355 looks like a spreadsheet's day number"),
        (&["'id", "8.94450123456789E+19"], "line 3: column `id`: 8.94450123456789E+19 is a long number"),
        (&["'id|'n", "'a|1", "'b|2", "'Total|3"], "line 5: it looks like a row of totals"),
        (&["'id|'n", "'a|=1+2"], "line 3: a formula has no stored value"),
        (&[], "the workbook is empty"),
    ] {
        let error = import(workbook(&[rows]), &typed).unwrap_err().to_string();
        assert!(error.starts_with(refusal), "{error}");
    }
    let small = CsvOptions { limits: Limits { document_bytes: 100, ..Limits::default() }, ..options() };
    assert!(import(workbook(&[&["'id"; 100]]), &small).unwrap_err().to_string().contains("limits.document_bytes"));
    assert!(
        import(b"PK\x03\x04 and no more".into(), &options()).unwrap_err().to_string().contains("no .xlsx workbook")
    );
}

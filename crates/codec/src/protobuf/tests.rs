use brooklet_core::data::{Batch, Envelope, Row, RowError};
use brooklet_core::settings::Limits;
use expect_test::expect;
use serde_json::{Value as Json, json};

use super::*;

const PLANT: &str = r#"
    syntax = "proto3";
    package acme;
    import "google/protobuf/wrappers.proto";
    import "shared/place.proto";
    message Reading {
        enum State { IDLE = 0; BUSY = 1; }
        int32 id = 1;
        string name = 2;
        repeated sint64 levels = 3;
        Place place = 4;
        State state = 5;
        uint64 total = 6;
        map<int32, double> probes = 7;
        google.protobuf.FloatValue ratio = 8;
        oneof cause { string fault = 9; bytes dump = 10; }
        repeated Reading parts = 11;
    }"#;

fn schemas(files: &[(&str, &str)]) -> Schemas {
    let file = |content: &str| Some(SchemaFile { content: content.to_owned(), ..SchemaFile::default() });
    Schemas::default().with(files.iter().map(|&(name, content)| (name.to_owned(), file(content))))
}

fn message(id: &str) -> Result<MessageType, SettingError> {
    let schemas = schemas(&[("plant", PLANT), ("place", "message Place { required string hall = 1; }")]);
    let mut props = Props::new(json!({"schemaId": id}).as_object().unwrap());
    schemas.take_message(Format::Protobuf, "schemaId", &mut props).map(Option::unwrap)
}

fn encode(row: &Json) -> Result<Vec<u8>, RowError> {
    let row = Row::from_json(row.as_object().unwrap());
    let mut bytes = Vec::new();
    message("plant.Reading").unwrap().write(row.view(), &mut bytes).map(|()| bytes)
}

fn decode(payload: &[u8], limits: &Limits) -> Result<Json, RowError> {
    let mut batch = Batch::default();
    message("plant.acme.Reading").unwrap().reader(limits).read(payload, Envelope::at(0), &mut batch)?;
    Ok(batch.events().next().unwrap().row.to_json().into())
}

#[test]
fn the_bytes_are_those_of_the_specification() {
    let bytes = b"\x08\x96\x01\x12\x07testing\x1a\x02\x01\x04";
    assert_eq!(encode(&json!({"id": 150.0, "name": "testing", "levels": [-1, 2], "other": 1})).unwrap(), bytes);
    let defaults = json!({"id": 150, "name": "testing", "levels": [-1, 2], "place": null, "state": 0, "total": 0,
        "probes": {}, "ratio": null, "parts": []});
    assert_eq!(decode(bytes, &Limits::default()).unwrap(), defaults);
}

#[test]
fn a_fraction_is_never_cut_off() {
    let error = encode(&json!({"id": 21.9})).unwrap_err().to_string();
    assert!(error.contains("in `id`") && error.contains("21.9") && error.contains("round()"), "{error}");
    for row in [json!({"id": 1, "levels": [1, -0.5]}), json!({"id": 1, "total": 2.5}), json!({"id": 1, "state": 1.5})] {
        assert!(encode(&row).unwrap_err().reason().contains("does not fit"), "{row}");
    }
}

#[test]
fn every_kind_of_field_comes_back() {
    let mut row = json!({"id": -7, "name": "泵", "levels": [i64::MIN], "place": {"hall": "A"}, "state": "BUSY",
        "total": u64::MAX, "probes": {"2": 0.5, "10": 1.5}, "ratio": 0.25, "fault": "", "parts": []});
    let bytes = encode(&row).unwrap();
    row["state"] = 1.into();
    assert_eq!(decode(&bytes, &Limits::default()).unwrap(), row);
}

#[test]
fn what_does_not_fit_fails_with_its_place() {
    let rows = [
        json!({"id": 3_000_000_000_u32}),
        json!({"total": -1}),
        json!({"levels": 1}),
        json!({"parts": [{"place": {}}]}),
        json!({"state": "BROKEN"}),
        json!({"fault": "a", "dump": "b"}),
    ];
    let mut errors = Vec::from(rows.map(|row| encode(&row).unwrap_err().to_string()));
    errors.extend(["plant", "plan.Reading", "plant.Readng"].map(|id| message(id).unwrap_err().to_string()));
    for content in ["message A {\n  int32 a = ;\n}", r#"import "b.proto";"#, r#"import "a.proto";"#] {
        errors.push(schemas(&[("a", content)]).check("a").unwrap_err().to_string());
    }
    expect![[r#"
        the row is not a `Reading`: in `id`, a number (3000000000) does not fit the type int32
        the row is not a `Reading`: in `total`, a number (-1) does not fit the type uint64
        the row is not a `Reading`: in `levels`, a number (1) is not an array
        the row is not a `Reading`: in `parts`, in `place`, `hall` is required
        the row is not a `Reading`: in `state`, a string ("BROKEN") does not fit the type acme.Reading.State
        the row is not a `Reading`: it can have `fault` or `dump`, but not both
        the format `protobuf` needs `schemaId`: a schema and its message, as "plant.Reading"
        there is no schema `plan`; POST it at /schemas/protobuf; did you mean `plant`?
        plant.proto has no message `Readng`; did you mean `Reading`?
        the schema `a` does not compile: a.proto:2:13: expected an integer, but found ';'
        the schema `a` does not compile: a.proto:1:1: import 'b.proto' not found; store that first, as a schema of its own
        the schema `a` does not compile: import cycle detected: a.proto -> a.proto"#]].assert_eq(&errors.join("\n"));
}

#[test]
fn no_payload_panics_or_grows_without_bound() {
    let whole = encode(&json!({"name": "pump", "levels": [1, 300], "parts": [{"place": {"hall": "A"}}]})).unwrap();
    let mut reader = message("plant.Reading").unwrap().reader(&Limits::default());
    let mut random = fastrand::Rng::with_seed(7);
    let refusals = (0..2000).filter(|_| {
        let mut payload = whole[..random.usize(1..=whole.len())].to_vec();
        let at = random.usize(..payload.len());
        payload[at] = random.u8(..);
        reader.read(&payload, Envelope::at(0), &mut Batch::default()).is_err()
    });
    assert!((1..2000).contains(&refusals.count()));
    let limits = Limits { payload_bytes: 1000, ..Limits::default() };
    assert!(decode(&b"\x5a\x00".repeat(500), &limits).unwrap_err().reason().contains("more than 1000 fields"));
    assert!(decode(&b"\x63".repeat(100_000), &Limits::default()).unwrap_err().reason().contains("recursion"));
}

#[test]
fn no_schema_overflows_the_stack() {
    let option = |depth| format!("option (a) = {}{{}}{};", "{a: /*}*/".repeat(depth), "}".repeat(depth));
    let custom = "import \"google/protobuf/descriptor.proto\"; message A { optional A a = 1; }
        extend google.protobuf.FileOptions { optional A a = 50000; }";
    schemas(&[("a", &format!("{custom} {} // {}", option(40), "{.".repeat(99)))]).check("a").unwrap();
    for deep in ["message B {".repeat(50_000), option(50_000), format!("option (a){} = {{}};", ".a".repeat(50_000))] {
        assert!(
            schemas(&[("a", &format!("{custom} {deep}"))]).check("a").unwrap_err().to_string().contains("nests more")
        );
    }
    let chain: Vec<_> = (0..5000).map(|n| (format!("s{n}"), format!("import \"s{}.proto\";", n + 1))).collect();
    let chain: Vec<_> = chain.iter().map(|(name, content)| (name.as_str(), content.as_str())).collect();
    assert!(schemas(&chain).check("s0").unwrap_err().to_string().contains("more than 64 files"));
}

use expect_test::expect;

use crate::Catalog;
use crate::testing::World;

#[test]
fn definitions_are_typed_and_checked() {
    let definitions = [
        "STREAM r () WITH (DATASOURCE='a/b', FORMAT='JSON', TIMESTAMP_FORMAT='ISO8601', CONF_KEY='', SCHEMAID='',)",
        "STREAM r (a FLOAT)",
        "TABLE r () WITH (DATASOURCE='a.json')",
        "TABLE r () WITH (TYPE='Memory', KEY='site, id')",
        "TABLE r () WITH (TYPE='memory', KEY='id', KIND='scan')",
        "TABLE r () WITH (TYPE='sql', DATASOURCE='limits')",
        "STREAM `a/b` () WITH ()",
        "STREAM r () WITH (DATASORCE='a')",
        "STREAM r () WITH (FORMAT='xml')",
        "STREAM r () WITH (SHARED='yes')",
        "STREAM r () WITH (EXTRA='[1]')",
        "STREAM r () WITH (PERSIST=false)",
        "STREAM r (a BYTEA, b BYTEA) WITH (FORMAT='binary')",
        "TABLE r () WITH (RETAIN_SIZE='-1')",
        "TABLE r () WITH (TYPE='memory', KIND='lookup')",
        "TABLE r () WITH (TYPE='memory', KEY='a,a')",
        "TABLE r (id BIGINT) WITH (TYPE='memory', KEY='ID')",
    ];
    let outcome = |definition| match World::new(&format!("CREATE {definition}"))
        .map(|world| world.relation("r").unwrap())
    {
        Ok(relation) => {
            let kind = relation.kind;
            let it = &relation.options;
            format!("{kind:?} {} {:?} {} {:?} {}\n", it.source_type, it.datasource, it.format, it.key, it.retain_size)
        }
        Err(error) => format!("{error}\n"),
    };
    expect![[r#"
        Stream mqtt "a/b" json [] 1
        Stream memory "r" json [] 1
        ScanTable file "a.json" json [] 18446744073709551615
        LookupTable memory "r" json ["site", "id"] 1
        ScanTable memory "r" json ["id"] 1
        LookupTable sql "limits" json [] 1
        `a/b` cannot be a name; use ASCII letters, digits, `_` and `-`
        unknown option `DATASORCE`; did you mean `DATASOURCE`?
        FORMAT cannot be "xml"; use one of json, binary, delimited, urlencoded, protobuf, influx, cbor, msgpack, auto
        SHARED cannot be "yes"; use one of true, false
        EXTRA must be a JSON object: invalid type: sequence, expected a map at line 1 column 0
        PERSIST applies only to a table with a KEY; remove it
        a binary stream takes one BYTEA column for the payload, or no columns
        RETAIN_SIZE must be a whole number of rows
        a memory lookup table needs a key; add KEY="column"
        KEY must list different columns with commas between, as in KEY="site,id"
        KEY names `ID`, which is not a declared column; did you mean `id`?
    "#]]
    .assert_eq(&definitions.map(outcome).concat());
}

#[test]
fn a_relation_is_described_as_ekuiper_does() {
    let ddl =
        "CREATE TABLE r (n BIGINT DEFAULT 1, g STRUCT(v ARRAY(FLOAT))) WITH (TYPE='mqtt', SHARED=TRUE, RETAIN_SIZE=3)";
    let relation = World::new(ddl).unwrap().relation("r").unwrap();
    let described = relation.describe().replace('\t', " | ");
    expect![[r#"
        Fields
        --------------------------------------------------------------------------------
        n | bigint
        g | struct(v array(float))

        RETAIN_SIZE: 3
        SHARED: true
        TYPE: mqtt
        {"Name":"r","Options":{"retainSize":3,"shared":true,"type":"mqtt"},"Statement":null,"StreamFields":[{"DefaultClause":1,"FieldType":"bigint","Name":"n"},{"FieldType":{"Fields":[{"FieldType":{"ElementType":"float","Type":"array"},"Name":"v"}],"Type":"struct"},"Name":"g"}],"StreamType":1}
        {"g":{"index":1,"properties":{"v":{"index":0,"items":{"index":0,"type":"float"},"type":"array"}},"type":"struct"},"n":{"default":1,"index":0,"type":"bigint"}}
    "#]].assert_eq(&format!("{described}{}\n{}\n", serde_json::json!(relation.description()), serde_json::json!(relation.column_schemas())));
}

use std::process::Command;

use brooklet_core::data::{DateTime, Row};
use serde_json::{Value as Json, json};

use super::*;

/// In the style of makers' codecs: sloppy, with undeclared variables and the methods of plain arrays.
const CODEC: &str = r#"
function decodeUplink(input) {
  if (input.fPort !== 85) return { errors: ["unknown port " + input.fPort] };
  data = {};
  for (i = 0; i < input.bytes.length; ) {
    var kind = input.bytes[i++];
    if (kind === 1) data.battery = input.bytes[i++];
    else if (kind === 3) { data.temperature = ((input.bytes[i + 1] << 24 >> 16) | input.bytes[i]) / 10; i += 2; }
    else { data.serial = input.bytes.slice(i).map(function (b) { return ("0" + b.toString(16)).slice(-2); }).join(""); break; }
  }
  return { data: data, warnings: [], errors: [] };
}
function encodeDownlink(input) {
  return { bytes: [0xff, input.data.interval & 0xff, input.data.interval >> 8], fPort: 85 };
}
module.exports = { decodeUplink: decodeUplink };
"#;

fn script(id: &str, source: &str) -> Arc<Script> {
    Arc::new(Script { id: id.into(), source: source.into(), ..Script::default() })
}

fn unbudgeted(script: Arc<Script>, entry_point: EntryPoint) -> SharedFunction {
    JavaScript.function(script, entry_point, MemoryBudget::default())
}

/// `body` is that of `f(x)`.
fn function(body: &str) -> SharedFunction {
    unbudgeted(script("f", &format!("var kept = [];\nfunction f(x) {{ {body} }}")), EntryPoint::Main)
}

fn call(function: &SharedFunction, arguments: &Json) -> Result<Json, RowError> {
    let values = Vec::from_iter(arguments.as_array().unwrap().iter().map(Value::from_json));
    function.call(&Vec::from_iter(&values)).map(|value| value.to_json())
}

fn node(program: &str) -> Json {
    let output = Command::new("node").args(["-e", program]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn every_kind_of_value_comes_back_as_it_went_in() {
    let echo = function("return x");
    let values = [
        Value::Null,
        true.into(),
        Value::Int(i64::MIN),
        Value::Whole((1 << 53) + 1),
        Value::Whole(-(1 << 40)),
        Value::Big(u64::MAX),
        0.1.into(),
        "é\0😀".into(),
        vec![0_u8, 255].into(),
        DateTime::from_millis(1_709_210_096_789, &jiff::tz::TimeZone::UTC).into(),
        Row::from_pairs([("__proto__", Value::from_json(&json!({"a": [1, null]}))), ("7", 1.5.into())]).into(),
    ];
    for value in values {
        let result = echo.call(&[&value]).unwrap();
        assert_eq!((&result, result.kind()), (&value, value.kind()));
    }
    let kinds = function("return x.map((it) => typeof it)");
    assert_eq!(
        call(&kinds, &json!([[9_007_199_254_740_991_u64, 9_007_199_254_740_992_u64]])),
        Ok(json!(["number", "bigint"]))
    );
}

#[test]
fn classes_give_what_they_stand_for() {
    let body = "return [new Map([['a', 1]]), new Set([2]), new Int16Array([-3]), new Uint8Array([1]).buffer, new Date(NaN), new Proxy({b: 1}, {})]";
    assert_eq!(call(&function(body), &json!([])), Ok(json!([{"a": 1}, [2], [-3], "AQ==", null, {"b": 1}])));
}

#[test]
#[ignore = "needs Node"]
fn results_are_those_of_node() {
    let bodies = [
        "return [x.n / 3, x.n % 4, x.n << 28, -x.n >>> 0, 2 ** 53, 0.1 + 0.2, 1e21, Math.round(-2.5)]",
        "return [x.f.toFixed(1), x.f.toString(2), parseInt('ff', 16), Number('1e3'), (255).toString(16)]",
        "return [x.s.toUpperCase(), x.s.length, x.s.match(/(\\d+)-(?<b>\\w)/).groups.b, x.s.split('').reverse().join('').length]",
        "return [x.a.slice().sort(), x.a.concat([[1]]).flat(), x.a.splice(1, 1), x.a.unshift(0), x.a.join()]",
        "var view = new DataView(new Uint8Array([65, 172, 0, 0]).buffer); return [view.getFloat32(0), view.getInt16(0, true)]",
        "return {a: undefined, b: [undefined, NaN, () => 1], c: new Date(1e12 + 1).toISOString(), d: new (class { e = 1 })()}",
        "var keys = []; for (var key in x.a) keys.push(key); return keys",
        "return ['hex', 'base64', 'base64url', 'latin1', 'ascii', 'UTF-8'].map((it) => Buffer.from(x.s).toString(it, 1))",
        "return [['0aFfz1', 'hex'], ['-_8 A=B', 'base64'], ['é', 'binary']].map((it) => [...Buffer.from(...it)])",
        "var b = Buffer.from('ff9c41ac00000102', 'hex'); return [b.readInt8(), b.readInt16BE(0), b.readUint16LE(0), \
         b.readUInt32BE(0), b.readIntLE(0, 3), b.readIntBE(0, 6), b.readFloatBE(2), b.readDoubleLE(0), `${b.readBigInt64BE()}`]",
        "var b = Buffer.alloc(16, 7); return [b.writeInt16LE(-2), b.writeUIntBE(66000.7, 2, 3), b.writeFloatLE(x.f, 5), \
         b.write('0102', 9, 'hex'), b.slice(12).writeUInt8(9), Buffer.from(x.a).copy(b, 14), JSON.stringify(b.swap16())]",
        "var b = Buffer.concat([new Buffer(x.a), new Uint8Array(2)], 4); \
         return [[...b], b.equals(Buffer.from(b)), Buffer.isBuffer(b.subarray(1)), b instanceof Buffer, Buffer.byteLength(x.s)]",
        "var b = Buffer.alloc(2); return [() => b.readInt16BE(1), () => b.writeUInt8(256), () => b.writeInt8(-129)] \
         .map((it) => { try { it() } catch (error) { return error.name } })",
        "return new TextDecoder().decode(new TextEncoder().encode(x.s).subarray(1))",
    ];
    let argument = json!({"n": 10, "f": 21.55, "s": "ß😀 12-x", "a": [10, 9, 1]});
    for body in bodies {
        let expected = node(&format!("console.log(JSON.stringify((function (x) {{ {body} }})({argument})))"));
        let result = call(&function(body), &json!([argument])).unwrap();
        assert_eq!(Value::from_json(&result), Value::from_json(&expected), "{body}");
    }
    let codec = unbudgeted(script("sensor", CODEC), EntryPoint::Main);
    let expected = node(&format!(
        "{CODEC} console.log(JSON.stringify(decodeUplink({{bytes: [3, 156, 255, 9, 0, 171], fPort: 85}}).data))"
    ));
    assert_eq!(call(&codec, &json!(["039cff0900ab", 85, "hex"])), Ok(expected));
}

#[test]
fn a_codec_takes_its_payload_in_any_form() {
    let codec = unbudgeted(script("sensor", CODEC), EntryPoint::Main);
    let data = json!({"battery": 92, "temperature": -10});
    for arguments in [
        json!(["AVwDnP8=", 85]),
        json!(["AVwDnP8", 85]),
        json!(["AVwDnP8=", "85"]),
        json!(["01 5C 03 9C FF", 85, "hex"]),
        json!([[1, 92, 3, 156, 255], 85]),
    ] {
        assert_eq!(call(&codec, &arguments), Ok(data.clone()), "{arguments}");
    }
    assert_eq!(call(&codec, &json!([{"bytes": "AVwDnP8=", "fPort": 85}])).unwrap()["data"], data);
    assert_eq!(call(&codec, &json!([null, 85])), Ok(Json::Null));
    assert!(call(&codec, &json!(["AVw=", 1])).unwrap_err().reason().ends_with("the codec reports: unknown port 1"));
    assert!(call(&codec, &json!(["01:5c", 85])).unwrap_err().reason().contains("give \"hex\" after the port"));

    let encoder = unbudgeted(script("sensor", CODEC), EntryPoint::Encoder);
    assert_eq!(call(&encoder, &json!([{"interval": 600}])), Ok(json!({"bytes": "/1gC", "fPort": 85})));
    let alone = unbudgeted(script("sensor", "encodeDownlink = (input) => ({bytes: input.data})"), EntryPoint::Main);
    assert_eq!(call(&alone, &json!([[1], 7])), Ok(json!({"bytes": "AQ==", "fPort": 7})));
    for source in ["function Decode(p, b) { return [p, b] }", "const Decoder = (b, p) => [p, b]"] {
        let older = unbudgeted(script("sensor", source), EntryPoint::Main);
        assert_eq!(call(&older, &json!(["AQ==", 2])), Ok(json!([2, [1]])));
    }
}

#[test]
fn a_codec_may_use_buffer_bring_its_own_or_be_a_module() {
    let decoder = "function decodeUplink(input) { return {data: Buffer.from(input.bytes).readInt16BE(0)} }";
    let own = "{ static from() { return {readInt16BE: () => -100} } }";
    for source in [
        decoder.to_owned(),
        format!("class Buffer {own}\n{decoder}"),
        format!("function Buffer() {{}}\nBuffer.from = (class {own}).from;\n{decoder}"),
        format!("export {decoder}"),
        format!("export default {decoder}"),
        format!("module.exports = {decoder}"),
        format!("{decoder}\nexport {{ decodeUplink }};"),
        format!("{decoder}\nexport default {{ decodeUplink }};"),
        format!("/*\nexport it as you like\n*/\nundeclared = 1;\n{decoder}"),
    ] {
        let codec = unbudgeted(script("sensor", &source), EntryPoint::Main);
        assert_eq!(call(&codec, &json!(["/5w=", 1])), Ok(json!(-100)), "{source}");
    }
    assert_eq!(call(&function("return Buffer.from(x, 'hex')"), &json!(["01"])), Ok(json!("AQ==")));
    let short = call(&function("return Buffer.alloc(1).readInt16LE(0)"), &json!([])).unwrap_err();
    assert!(short.reason().ends_with("a Buffer of 1 bytes has no 2 at offset 0 (line 2)"), "{short}");
}

#[test]
fn a_heavy_call_succeeds_after_one_that_looped() {
    let count = function("var n = 0; while (n != x) n++; return n");
    assert!(call(&count, &json!([-1])).unwrap_err().reason().contains("ran too long"));
    assert!(call(&count, &json!([-1])).unwrap_err().reason().contains("ran too long"));
    assert_eq!(call(&count, &json!([1_000_000])), Ok(json!(1_000_000)));
}

#[test]
fn an_ordinary_failure_leaves_large_globals_alone() {
    let keep = function("if (!x) throw new Error('no'); return kept.push(new Uint8Array(x))");
    assert_eq!(call(&keep, &json!([11_000_000])), Ok(json!(1)));
    call(&keep, &json!([0])).unwrap_err();
    assert_eq!(call(&keep, &json!([1])), Ok(json!(2)));
}

#[test]
fn what_scripts_keep_counts_in_the_memory_budget() {
    let budget = MemoryBudget::new(Some(16 << 20));
    let keeper = script("f", "var kept = [];\nfunction f(x) { return kept.push(new Uint8Array(x)) }");
    let first = JavaScript.function(keeper.clone(), EntryPoint::Main, budget.clone());
    let second = JavaScript.function(keeper, EntryPoint::Main, budget.clone());
    assert_eq!(call(&first, &json!([10_000_000])), Ok(json!(1)));
    assert!(budget.used() > 10_000_000);

    assert!(call(&second, &json!([10_000_000])).unwrap_err().reason().contains("`limits.memory_bytes`"));
    assert_eq!(call(&second, &json!([1])), Ok(json!(1)));
    assert_eq!(call(&first, &json!([1])), Ok(json!(2)));
    drop((first, second));
    assert_eq!(budget.used(), 0);
}

#[test]
fn a_call_that_goes_wrong_fails_alone() {
    let cases = [
        ("throw new Error('no')", "Error: no (line 2)"),
        ("throw {code: 7}", r#"{"code":7}"#),
        ("throw {toJSON() { throw 1 }}", "cannot be shown"),
        ("for (;;) try { for (;;); } catch (e) {}", "ran too long"),
        ("/(a+)+$/.test('a'.repeat(50) + 'b')", "ran too long"),
        ("return f(x)", "stack"),
        ("for (;;) kept.push(new Uint8Array(1e6))", "its 32 MiB of memory"),
        ("new Array(2 ** 32 - 1).join('')", "too long"),
        ("Array.prototype.reverse.call({length: 2 ** 53 - 1})", "too long"),
        ("var a = {}; a.a = a; return a", "holds itself"),
        ("return new Array(2 ** 32 - 1)", "too large"),
        ("return 0 / 0", "NaN"),
        ("return 2n ** 64n", "more than 64 bits"),
        ("return Promise.resolve(1)", "not a promise"),
    ];
    for (body, reason) in cases {
        let function = function(&format!("if (x) {{ {body} }} return new Uint8Array(4e6).length"));
        let error = call(&function, &json!([true])).unwrap_err();
        assert!(error.reason().contains(reason), "{body}: {error}");
        assert_eq!(call(&function, &json!([false])), Ok(json!(4_000_000)), "{body}");
    }
}

#[test]
fn the_caller_walks_away_from_a_thread_that_is_stuck() {
    let source = Arc::from("stuck");
    let mut releases = Vec::new();
    for _ in 0..2 {
        let (release, released) = std::sync::mpsc::channel::<()>();
        releases.push(release);
        let outcome = threads::run(&source, std::time::Duration::ZERO, move || released.recv());
        assert!(matches!(outcome, Err(Failure::Abandoned)));
    }
    assert!(matches!(threads::run(&source, Bounds::FULL.time, || ()), Err(Failure::Stuck)));
    assert_eq!(call(&function("return 1"), &json!([])), Ok(json!(1)));
}

#[test]
fn globals_last_between_calls_and_are_not_shared() {
    let counters = [function("return kept.push(x)"), function("return kept.push(x)")];
    let counts = [0, 0, 1].map(|index| call(&counters[index], &json!([0])).unwrap());
    assert_eq!(counts, [json!(1), json!(2), json!(1)]);
}

#[test]
fn a_script_has_no_way_to_the_outside() {
    let names = json!([["require", "process", "fetch", "XMLHttpRequest", "std", "os", "setTimeout", "Math"]]);
    assert_eq!(
        call(&function("console.log(x); return x.filter((name) => name in globalThis)"), &names),
        Ok(json!(["Math"]))
    );
}

#[test]
fn a_check_names_what_is_wrong_and_where() {
    let problem = |source| JavaScript.check(&script("f", source)).unwrap_err();
    assert!(matches!(problem("function f() {\n  return 1 +;\n}"), ScriptError::Load { line: Some(2), .. }));
    assert!(matches!(problem("export function f() {\n  return 1 +;\n}"), ScriptError::Load { line: Some(2), .. }));
    assert!(problem("import fs from 'fs';\nexport function f() {}").to_string().contains("fs"));
    assert!(problem("export function f() {}\nfor (;;);").to_string().contains("ran too long"));
    assert!(problem("function g() {}").to_string().contains("defines no function `f`"));
    assert!(problem("for (;;);").to_string().contains("ran too long"));
    assert_eq!(JavaScript.check(&script("f", "exports.f = () => 1")), Ok(()));
}

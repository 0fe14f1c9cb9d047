//! The conventions by which makers' LoRaWAN codecs are called, so that one runs as it was published.

use base64::Engine as _;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use brooklet_core::data::{DateTime, Row, Value, now};
use brooklet_expr::EntryPoint;
use jiff::tz::TimeZone;

use crate::failure::Failure;
use crate::instance::abridged;

const DECODE_UPLINK: &str = "decodeUplink";

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// How the arguments of a call in SQL become those of the script's function, and what is made of its result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Convention {
    /// Both pass as they are.
    Plain,
    /// `decodeUplink({bytes, fPort})`, which gives `{data, errors}`, as the LoRa Alliance specifies.
    DecodeUplink,
    /// `Decode(fPort, bytes, variables)`, of ChirpStack 3.
    Decode,
    /// `Decoder(bytes, port)`, of The Things Network 2.
    Decoder,
    /// `encodeDownlink({data})`, which gives `{bytes, fPort, errors}`.
    EncodeDownlink,
}

impl Convention {
    /// The functions that may serve as the entry point of the script `id`, of which the first that it has does.
    pub fn candidates(id: &str, entry_point: EntryPoint) -> Vec<(&str, Self)> {
        let encoder = ("encodeDownlink", Self::EncodeDownlink);
        if entry_point == EntryPoint::Encoder {
            return vec![encoder];
        }
        let own = (id != DECODE_UPLINK).then_some((id, Self::Plain));
        let decoders = [(DECODE_UPLINK, Self::DecodeUplink), ("Decode", Self::Decode), ("Decoder", Self::Decoder)];
        // Some makers publish the encoder as a file of its own.
        own.into_iter().chain(decoders).chain([encoder]).collect()
    }

    /// `run` calls the script's function.
    pub fn call(
        self,
        arguments: Vec<Value>,
        run: impl FnOnce(&[Value]) -> Result<Value, Failure>,
    ) -> Result<Value, Failure> {
        let port = arguments.get(1).map(port_of).unwrap_or_default();
        let no_variables = || object([]);
        match (self, &arguments[..]) {
            (Self::Plain, _) => run(&arguments),
            // A network server also reports joins and empty frames, which have nothing to decode.
            (_, [] | [Value::Null, ..]) => Ok(Value::Null),
            (Self::DecodeUplink, [Value::Object(input)]) => {
                let bytes = payload_in(&[input.get("bytes").cloned().unwrap_or_default()])?;
                let members = input.view().iter().map(|(name, value)| (name, value.clone()));
                run(&[Row::from_pairs(members.chain([("bytes", bytes)])).into()])
            }
            (Self::DecodeUplink, _) => {
                let input = object([
                    ("bytes", payload_in(&arguments)?),
                    ("fPort", port),
                    ("recvTime", DateTime::from_millis(now(), &TimeZone::UTC).into()),
                    ("variables", no_variables()),
                ]);
                let output = without_errors(run(&[input])?)?;
                Ok(member(&output, "data").cloned().unwrap_or(output))
            }
            (Self::Decode, _) => run(&[port, payload_in(&arguments)?, no_variables()]),
            (Self::Decoder, _) => run(&[payload_in(&arguments)?, port]),
            (Self::EncodeDownlink, [data, ..]) => {
                let input = object([("data", data.clone()), ("fPort", port.clone()), ("variables", no_variables())]);
                let output = without_errors(run(&[input])?)?;
                let bytes = member(&output, "bytes").and_then(bytes_of);
                let bytes = bytes.ok_or(Failure::Result("without `bytes`, an array of numbers from 0 to 255"))?;
                let port = member(&output, "fPort").filter(|port| !port.is_null()).cloned().unwrap_or(port);
                Ok(object([("bytes", bytes.into()), ("fPort", port)]))
            }
        }
    }
}

/// A port from a topic or a line of text is a string, which a codec's `===` and `switch` would not match.
fn port_of(port: &Value) -> Value {
    let number = if let Value::Str(text) = port { text.trim().parse().ok() } else { None };
    number.map_or_else(|| port.clone(), Value::Int)
}

fn object<const N: usize>(members: [(&str, Value); N]) -> Value {
    Row::from_pairs(members).into()
}

fn member<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    if let Value::Object(row) = value { row.get(name) } else { None }
}

fn without_errors(output: Value) -> Result<Value, Failure> {
    let errors = match member(&output, "errors") {
        Some(Value::Array(errors)) => errors.to_vec(),
        Some(Value::Str(error)) if !error.is_empty() => vec![error.clone().into()],
        _ => Vec::new(),
    };
    if errors.is_empty() {
        return Ok(output);
    }
    Err(Failure::Reported(abridged(&Vec::from_iter(errors.iter().map(Value::to_string)).join("; "))))
}

/// Bytes, or an array of them. Encoders often give a byte above 127 as a negative number.
fn bytes_of(value: &Value) -> Option<Vec<u8>> {
    let byte = |item: &Value| item.as_i64().filter(|number| (-128..=255).contains(number)).map(|number| number as u8);
    match value {
        Value::Bytes(bytes) => Some(bytes.to_vec()),
        Value::Array(items) => items.iter().map(byte).collect(),
        _ => None,
    }
}

/// The payload among the arguments `payload, fPort, encoding`, as the plain array that codecs expect.
fn payload_in(arguments: &[Value]) -> Result<Value, Failure> {
    let payload = &arguments[0];
    let is_hex = match arguments.get(2).map(|encoding| encoding.to_string().to_lowercase()).as_deref() {
        None | Some("base64") => false,
        Some("hex") => true,
        Some(other) => {
            return Err(Failure::Argument(format!("the encoding is \"base64\" or \"hex\", not {other:.40?}")));
        }
    };
    let bytes = match payload {
        Value::Str(text) if is_hex => {
            let digits = text.trim().trim_start_matches("0x").replace([' ', ':'], "");
            hex::decode(digits).ok()
        }
        Value::Str(text) => BASE64.decode(text.trim()).ok(),
        other => bytes_of(other),
    };
    let bytes = bytes.ok_or_else(|| {
        let wanted = if is_hex { "hex" } else { "bytes or base64; for hex, give \"hex\" after the port" };
        Failure::Argument(format!("the payload is {}, and must be {wanted}", payload.describe()))
    })?;
    Ok(Value::Array(bytes.into_iter().map(|byte| Value::Int(byte.into())).collect()))
}

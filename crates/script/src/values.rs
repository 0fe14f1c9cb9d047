//! Values on their way into a script and out of it.
//!
//! Invariant: no digit of an integer is lost either way, and a result is bounded however its parts are shared.

use brooklet_core::data::{DateTime, Row, Text, Value};
use jiff::tz::TimeZone;
use rquickjs::convert::Coerced;
use rquickjs::object::Property;
use rquickjs::{Array, BigInt, Ctx, Function, Object, Type, TypedArray};

use crate::failure::Failure;
use crate::instance::MEMORY_BYTES;

type ScriptValue<'js> = rquickjs::Value<'js>;

/// Up to this, JavaScript's numbers hold every integer.
const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;
/// The caller holds a result to `limits.json_depth`, which is less.
const MAX_DEPTH: usize = 128;
/// What the shape of an object takes for each member, besides its name.
const MEMBER_BYTES: usize = 64;

/// Converts the arguments and the result of one call.
pub struct Converter<'js> {
    ctx: Ctx<'js>,
    /// What the prelude gave.
    host: Object<'js>,
    object_prototype: Object<'js>,
    /// How much more the result may take.
    bytes_left: usize,
}

impl<'js> Converter<'js> {
    pub fn new(ctx: Ctx<'js>, host: Object<'js>) -> rquickjs::Result<Self> {
        Ok(Self { object_prototype: host.get("objectPrototype")?, ctx, host, bytes_left: MEMORY_BYTES })
    }

    pub fn to_script(&self, value: &Value) -> rquickjs::Result<ScriptValue<'js>> {
        let ctx = self.ctx.clone();
        Ok(match value {
            Value::Null => ScriptValue::new_null(ctx),
            Value::Bool(flag) => ScriptValue::new_bool(ctx, *flag),
            Value::Int(integer) | Value::Whole(integer) => match i32::try_from(*integer) {
                Ok(small) => ScriptValue::new_int(ctx, small),
                _ if integer.unsigned_abs() <= MAX_SAFE_INTEGER => ScriptValue::new_float(ctx, *integer as f64),
                _ => BigInt::from_i64(ctx, *integer)?.into_value(),
            },
            Value::Big(integer) => BigInt::from_u64(ctx, *integer)?.into_value(),
            Value::Float(float) => ScriptValue::new_float(ctx, *float),
            Value::Str(text) => rquickjs::String::from_str(ctx, text)?.into_value(),
            Value::Bytes(bytes) => TypedArray::<u8>::new_copy(ctx, &bytes[..])?.into_value(),
            Value::Time(time) => self.host.get::<_, Function<'js>>("toDate")?.call((time.millis() as f64,))?,
            Value::Array(items) => {
                let array = Array::new(ctx)?;
                for (index, item) in items.iter().enumerate() {
                    array.set(index, self.to_script(item)?)?;
                }
                array.into_value()
            }
            Value::Object(row) => {
                let object = Object::new(ctx)?;
                for (name, member) in row.view().iter() {
                    // Assigning would let a member named `__proto__` replace the prototype.
                    object
                        .prop(name, Property::from(self.to_script(member)?).writable().enumerable().configurable())?;
                }
                object.into_value()
            }
        })
    }

    /// What a function has returned. As in eKuiper, a result that is itself NaN or infinite is a failure.
    pub fn result(&mut self, value: ScriptValue<'js>) -> Result<Value, Failure> {
        match value.as_number() {
            Some(number) if number.is_nan() => Err(Failure::Result("NaN")),
            Some(number) if number.is_infinite() => Err(Failure::Result("infinite")),
            _ => Ok(self.value(value, 0)?.unwrap_or_default()),
        }
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Failure> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or(Failure::Result("too large"))?;
        Ok(())
    }

    /// `None` for what JSON leaves out: undefined, a function or a symbol.
    fn value(&mut self, value: ScriptValue<'js>, depth: usize) -> Result<Option<Value>, Failure> {
        if depth > MAX_DEPTH {
            return Err(Failure::Result("nested too deeply, or holds itself"));
        }
        self.spend(size_of::<Value>())?;
        Ok(Some(match value.type_of() {
            Type::Null => Value::Null,
            Type::Bool => Value::Bool(value.get()?),
            Type::Int | Type::Float => number(value.get()?),
            Type::BigInt => big_integer(&value.get::<Coerced<String>>()?.0)?,
            Type::String => Value::Str(self.text(&value.get()?)?),
            Type::Array => self.array(&value.get()?, depth)?,
            Type::Object | Type::Exception | Type::Promise | Type::Proxy => return self.object(value.get()?, depth),
            _ => return Ok(None),
        }))
    }

    fn text(&mut self, text: &rquickjs::String<'js>) -> Result<Text, Failure> {
        let text = text.to_string_lossy()?;
        self.spend(text.len())?;
        Ok(text.into())
    }

    fn array(&mut self, array: &Array<'js>, depth: usize) -> Result<Value, Failure> {
        let mut items = Vec::new();
        for index in 0..array.len() {
            items.push(self.value(array.get(index)?, depth + 1)?.unwrap_or_default());
        }
        Ok(items.into())
    }

    fn object(&mut self, object: Object<'js>, depth: usize) -> Result<Option<Value>, Failure> {
        if !object.is_proxy() && object.get_prototype().is_none_or(|prototype| prototype == self.object_prototype) {
            return self.members(&object, depth).map(Some);
        }
        let unwrapped: Array<'js> = self.host.get::<_, Function<'js>>("unwrap")?.call((object,))?;
        match unwrapped.get::<String>(0)?.as_str() {
            "time" => {
                let millis = Some(unwrapped.get::<f64>(1)?).filter(|millis| millis.is_finite());
                Ok(Some(millis.and_then(|millis| DateTime::from_millis(millis as i64, &TimeZone::UTC)).into()))
            }
            "bytes" => self.bytes(&unwrapped.get(1)?).map(Some),
            _ => self.value(unwrapped.get(1)?, depth + 1),
        }
    }

    fn members(&mut self, object: &Object<'js>, depth: usize) -> Result<Value, Failure> {
        let mut members = Vec::new();
        for member in object.props::<rquickjs::String<'js>, ScriptValue<'js>>() {
            let (name, member) = member?;
            self.spend(MEMBER_BYTES)?;
            let name = self.text(&name)?;
            members.extend(self.value(member, depth + 1)?.map(|value| (name, value)));
        }
        Ok(Row::from_pairs(members).into())
    }

    fn bytes(&mut self, array: &Object<'js>) -> Result<Value, Failure> {
        let length: u32 = array.get("length")?;
        self.spend(length as usize)?;
        let bytes: rquickjs::Result<Vec<u8>> = (0..length).map(|index| array.get(index)).collect();
        Ok(bytes?.into())
    }
}

/// A whole number is as one in JSON: exact, and divided as a float.
fn number(number: f64) -> Value {
    match number {
        _ if !number.is_finite() => Value::Null,
        _ if number.fract() == 0.0 && number.abs() <= MAX_SAFE_INTEGER as f64 => Value::Whole(number as i64),
        _ => Value::Float(number),
    }
}

fn big_integer(digits: &str) -> Result<Value, Failure> {
    let integer = digits.parse().map(Value::Int).or_else(|_| digits.parse().map(Value::Big));
    integer.map_err(|_| Failure::Result("a BigInt of more than 64 bits; return it as a string"))
}

//! JSON from the host, made into JavaScript values with no text in between.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::sync::LazyLock;

use rquickjs::{Array, BigInt, Ctx, IntoJs, Object, Result, Value};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::Engine;
use super::properties::{Key, define_element};
use crate::protocol::{Payload, Shape};

/// Rows repeat their keys, so the latest key of each hash is kept.
const KEY_SLOTS: usize = 64;
/// An array this long is taken for a table, whose rows have this many keys at most.
const MANY_ROWS: u32 = 32;
const ROW_KEYS: usize = 32;

/// Another crate of the host may turn on serde_json's `arbitrary_precision`. Numbers then arrive
/// as maps with this key.
static NUMBER_KEY: LazyLock<Option<&str>> = LazyLock::new(|| {
    let keeps_digits = "1.00"
        .parse::<serde_json::Number>()
        .is_ok_and(|n| n.to_string() == "1.00");
    keeps_digits.then_some("$serde_json::private::Number")
});

impl<'js> Engine<'js> {
    /// `tool` is what an MCP result says that it came from.
    pub(super) fn value_of(&self, payload: Payload, tool: &str) -> Result<Value<'js>> {
        match payload.shape {
            Shape::Text => payload.text.into_js(&self.ctx),
            Shape::Json => self.parse_exactly(payload.text),
            Shape::Mcp => self
                .prelude()?
                .mcp_result
                .call((self.parse_exactly(payload.text)?, tool)),
        }
    }

    pub(super) fn parse_exactly(&self, json: &str) -> Result<Value<'js>> {
        match parse(&self.ctx, json, Integers::Exact) {
            Some(value) => Ok(value),
            None => self.prelude()?.parse_exactly.call((json,)),
        }
    }
}

/// What becomes of an integer that a Number would print back with other digits.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Integers {
    /// A BigInt.
    Exact,
    /// The nearest Number, as `JSON.parse` has it.
    Rounded,
}

/// `None` for what serde_json refuses: bad syntax, but also a lone surrogate, a number out of range
/// or deep nesting. QuickJS's slower parser then gives the value or the error.
pub(super) fn parse<'js>(ctx: &Ctx<'js>, json: &str, integers: Integers) -> Option<Value<'js>> {
    let keys = RefCell::new([const { None }; KEY_SLOTS]);
    let mut deserializer = serde_json::Deserializer::from_str(json);
    let value = Builder {
        ctx,
        integers,
        keys: &keys,
    }
    .deserialize(&mut deserializer)
    .ok()?;
    deserializer.end().ok().map(|()| value)
}

type KeySlots<'js, 'de> = RefCell<[Option<(Cow<'de, str>, Key<'js>)>; KEY_SLOTS]>;

#[derive(Clone, Copy)]
struct Builder<'a, 'js, 'de> {
    ctx: &'a Ctx<'js>,
    integers: Integers,
    keys: &'a KeySlots<'js, 'de>,
}

#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'js, 'de> Builder<'_, 'js, 'de> {
    fn integer(
        self,
        exact: i128,
        big: impl FnOnce(Ctx<'js>) -> Result<BigInt<'js>>,
    ) -> Result<Value<'js>> {
        if let Ok(small) = i32::try_from(exact) {
            return Ok(Value::new_int(self.ctx.clone(), small));
        }
        if self.integers == Integers::Rounded || crate::integer::prints_back(exact) {
            return Ok(Value::new_float(self.ctx.clone(), exact as f64));
        }
        big(self.ctx.clone()).map(BigInt::into_value)
    }

    /// An object for each run of `row`'s first keys. QuickJS shares a shape only while some object
    /// has it, so without these it would build every step of every row's shape anew.
    fn partial_shapes(self, row: &Value<'js>) -> Result<Vec<Object<'js>>> {
        let Some(row) = row.as_object().filter(|row| !row.is_array()) else {
            return Ok(Vec::new());
        };
        let keys = row
            .keys::<String>()
            .take(ROW_KEYS)
            .map(|name| Key::new(self.ctx, &name?))
            .collect::<Result<Vec<_>>>()?;
        let partial = |count| {
            let object = Object::new(self.ctx.clone())?;
            keys[..count]
                .iter()
                .try_for_each(|key| key.define(&object, row))
                .map(|()| object)
        };
        (0..keys.len()).map(partial).collect()
    }

    fn define(self, object: &Object<'js>, name: Cow<'de, str>, value: &Value<'js>) -> Result<()> {
        let hash = name.bytes().fold(0usize, |hash, byte| {
            hash.wrapping_mul(31).wrapping_add(byte.into())
        });
        let slot = &mut self.keys.borrow_mut()[hash % KEY_SLOTS];
        let (_, key) = match slot {
            Some(known) if known.0 == name => known,
            _ => {
                let key = Key::new(self.ctx, &name)?;
                slot.insert((name, key))
            }
        };
        key.define(object, value)
    }
}

impl<'js, 'de> DeserializeSeed<'de> for Builder<'_, 'js, 'de> {
    type Value = Value<'js>;

    fn deserialize<D: de::Deserializer<'de>>(
        self,
        from: D,
    ) -> std::result::Result<Value<'js>, D::Error> {
        from.deserialize_any(self)
    }
}

type Built<'js, E> = std::result::Result<Value<'js>, E>;

impl<'js, 'de> Visitor<'de> for Builder<'_, 'js, 'de> {
    type Value = Value<'js>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: de::Error>(self) -> Built<'js, E> {
        Ok(Value::new_null(self.ctx.clone()))
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Built<'js, E> {
        Ok(Value::new_bool(self.ctx.clone(), value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Built<'js, E> {
        self.integer(value.into(), |ctx| BigInt::from_i64(ctx, value))
            .map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Built<'js, E> {
        self.integer(value.into(), |ctx| BigInt::from_u64(ctx, value))
            .map_err(E::custom)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Built<'js, E> {
        // Only the slower parser has the digits.
        if self.integers == Integers::Exact && value.abs() >= i64::MAX as f64 {
            return Err(E::custom("it may be an integer of over 64 bits"));
        }
        Ok(Value::new_float(self.ctx.clone(), value))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Built<'js, E> {
        value.into_js(self.ctx).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Built<'js, A::Error> {
        let array = Array::new(self.ctx.clone())
            .map_err(de::Error::custom)?
            .into_object();
        let mut _shapes = Vec::new();
        for index in 0.. {
            let Some(item) = items.next_element_seed(self)? else {
                break;
            };
            if index == MANY_ROWS {
                _shapes = self.partial_shapes(&item).map_err(de::Error::custom)?;
            }
            define_element(&array, index, &item).map_err(de::Error::custom)?;
        }
        Ok(array.into_value())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Built<'js, A::Error> {
        let object = Object::new(self.ctx.clone()).map_err(de::Error::custom)?;
        let number_key = *NUMBER_KEY;
        while let Some(Name(name)) = members.next_key()? {
            if number_key == Some(&name) {
                return self.visit_f64(
                    members
                        .next_value::<String>()?
                        .parse()
                        .map_err(de::Error::custom)?,
                );
            }
            let value = members.next_value_seed(self)?;
            self.define(&object, name, &value)
                .map_err(de::Error::custom)?;
        }
        Ok(object.into_value())
    }
}

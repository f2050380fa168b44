//! `JSON.stringify` for plain data.
//!
//! The walk runs none of the script's code. So where it meets a getter, a `toJSON` or anything else
//! that is not plain, it can give up unseen, and QuickJS's slower walk gives the text or the error.

use std::io;

use rquickjs::convert::Coerced;
use rquickjs::{Object, Type, Value};
use serde::ser::{Error, Serialize, SerializeMap, SerializeSeq, Serializer};
use serde_json::ser::PrettyFormatter;
use serde_json::value::RawValue;

use super::from_js;
use super::properties::{Key, Keys, Own, is_ordinary_object};

const DEPTH: usize = 64;
const WIDEST_INDENT: &[u8] = &[b' '; 10];

/// `None` unless `value` is plain data whose text fits `max_bytes`.
pub(super) fn plain(value: &Value, indent: usize, max_bytes: usize) -> Option<String> {
    let plain = Plain {
        value,
        to_json: &Key::new(value.ctx(), "toJSON").ok()?,
        holder: None,
    };
    let mut text = Bounded {
        bytes: Vec::new(),
        max_bytes,
    };
    if indent == 0 {
        serde_json::to_writer(&mut text, &plain).ok()?;
    } else {
        let formatter =
            PrettyFormatter::with_indent(&WIDEST_INDENT[..indent.min(WIDEST_INDENT.len())]);
        let mut serializer = serde_json::Serializer::with_formatter(&mut text, formatter);
        plain.serialize(&mut serializer).ok()?;
    }
    String::from_utf8(text.bytes).ok()
}

/// The text is outside the script's heap, so the limit of that does not hold it.
struct Bounded {
    bytes: Vec<u8>,
    max_bytes: usize,
}

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.max_bytes {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Plain<'a, 'js> {
    value: &'a Value<'js>,
    to_json: &'a Key<'js>,
    /// The array or object in which the value was found.
    holder: Option<&'a Plain<'a, 'js>>,
}

fn not_plain<E: Error>() -> E {
    E::custom("it is not plain data")
}

fn data<'js, E: Error>(object: &Object<'js>, key: &Key<'js>) -> Result<Value<'js>, E> {
    match key.find_in(object) {
        Ok(Own::Data(value)) => Ok(value),
        _ => Err(not_plain()),
    }
}

impl<'js> Plain<'_, 'js> {
    fn inner<'a>(&'a self, value: &'a Value<'js>) -> Plain<'a, 'js> {
        Plain {
            value,
            to_json: self.to_json,
            holder: Some(self),
        }
    }

    fn is_too_deep_or_a_cycle(&self) -> bool {
        let holders = std::iter::successors(self.holder, |plain| plain.holder);
        holders
            .zip(1..)
            .any(|(holder, depth)| depth == DEPTH || holder.value == self.value)
    }

    /// Whether `object` and its prototypes are all ordinary, with no `toJSON`.
    fn is_plain(&self, object: &Object<'js>) -> bool {
        let mut link = Some(object.clone());
        while let Some(object) = link {
            let is_ordinary = is_ordinary_object(&object) || object.is_array();
            if !is_ordinary || !matches!(self.to_json.find_in(&object), Ok(Own::Missing)) {
                return false;
            }
            link = object.get_prototype();
        }
        true
    }

    fn elements<S: Serializer>(&self, array: &Object<'js>, to: S) -> Result<S::Ok, S::Error> {
        let Coerced::<f64>(length) = array.get("length").map_err(Error::custom)?;
        let mut elements = to.serialize_seq(None)?;
        for index in 0..length as u32 {
            let value = data(
                array,
                &Key::index(array.ctx(), index).map_err(Error::custom)?,
            )?;
            let element = (!value.is_undefined()).then(|| self.inner(&value));
            elements.serialize_element(&element)?;
        }
        elements.end()
    }

    fn members<S: Serializer>(&self, object: &Object<'js>, to: S) -> Result<S::Ok, S::Error> {
        let mut members = to.serialize_map(None)?;
        for key in Key::list(object, Keys::Enumerable).map_err(Error::custom)? {
            let value = data(object, &key)?;
            if !value.is_undefined() {
                let name = key.name().map_err(Error::custom)?;
                members.serialize_entry(&self.inner(&name), &self.inner(&value))?;
            }
        }
        members.end()
    }
}

impl Serialize for Plain<'_, '_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let value = self.value;
        if value.is_string() {
            let written = from_js::with_utf8(value, |text| Ok(Some(to.serialize_str(text))));
            return written.map_err(Error::custom)?.ok_or_else(not_plain)?;
        }
        if let Some(object) = value.as_object() {
            return if self.is_too_deep_or_a_cycle() || !self.is_plain(object) {
                Err(not_plain())
            } else if object.is_array() {
                self.elements(object, to)
            } else {
                self.members(object, to)
            };
        }
        match value.type_of() {
            Type::Null => to.serialize_unit(),
            Type::Bool => value.as_bool().serialize(to),
            Type::Int => value.as_int().serialize(to),
            Type::Float if value.as_float().is_some_and(f64::is_finite) => {
                let digits = from_js::string(value).map_err(Error::custom)?;
                RawValue::from_string(digits)
                    .map_err(Error::custom)?
                    .serialize(to)
            }
            Type::Float => to.serialize_unit(),
            _ => Err(not_plain()),
        }
    }
}

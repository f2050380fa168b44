//! JavaScript values as text: exact JSON for tools, and something readable for the model.
//!
//! The walk is native, so a script that changes `JSON` or a prototype cannot disturb it.

use std::borrow::Cow;
use std::fmt::Write;

use rquickjs::atom::PredefinedAtom;
use rquickjs::convert::Coerced;
use rquickjs::{Array, Atom, Error, Function, Object, Result, Type, Value, function::This};

use super::Engine;
use super::properties::is_ordinary_object;
use crate::limits::{PRINT_BYTES, VALUE_DEPTH};
use crate::output::ToolErrorKind;

const PRINT_DEPTH: usize = 500;
const PROMISE: &str = "[Promise: await it, or await Promise.all(…) for a list]";

/// Why a value has no JSON form.
pub(super) type Refusal = (ToolErrorKind, String);

/// What a value is written for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Arguments,
    Store,
    /// It need not be JSON.
    Reading,
}

/// Gives `read` a string's text, with U+FFFD for each lone surrogate.
pub(super) fn with_string<T>(string: &rquickjs::String, read: impl FnOnce(&str) -> T) -> Result<T> {
    let wtf8 = string.clone().to_cstring()?;
    if let Ok(text) = std::str::from_utf8(wtf8.as_bytes()) {
        return Ok(read(text));
    }
    let mut text = String::new();
    for chunk in wtf8.as_bytes().utf8_chunks() {
        text += chunk.valid();
        // Each of a surrogate's three bytes is invalid by itself. This is the first.
        if chunk.invalid().starts_with(&[0xED]) {
            text.push(char::REPLACEMENT_CHARACTER);
        }
    }
    Ok(read(&text))
}

/// Gives `read` a string's text. `None` if it has a lone surrogate, or `value` is no string.
pub(super) fn with_utf8<T>(
    value: &Value,
    read: impl FnOnce(&str) -> Result<Option<T>>,
) -> Result<Option<T>> {
    let Some(string) = value.as_string() else {
        return Ok(None);
    };
    let wtf8 = string.clone().to_cstring()?;
    str::from_utf8(wtf8.as_bytes()).map_or(Ok(None), read)
}

/// What `String(value)` gives.
pub(super) fn string(value: &Value) -> Result<String> {
    with_string(&value.get::<Coerced<rquickjs::String>>()?.0, str::to_owned)
}

/// `value` as JSON, or why something would be lost. `None` for `undefined`.
pub(super) fn json<'js>(
    engine: &Engine<'js>,
    value: &Value<'js>,
    purpose: Purpose,
    max_bytes: usize,
) -> Result<std::result::Result<Option<String>, Refusal>> {
    let mut writer = Writer {
        engine,
        purpose,
        max_bytes,
        text: String::new(),
        ancestors: Vec::new(),
    };
    let too_large = |message| Ok(Err((ToolErrorKind::TooLarge, message)));
    match writer
        .value(value, true)
        .and_then(|written| writer.room(0).map(|()| written))
    {
        Ok(written) => Ok(Ok(written.then_some(writer.text))),
        Err(Stop::Thrown(error)) => Err(error),
        Err(Stop::Full) => too_large(format!(
            "the value is too large (value_bytes is {max_bytes})"
        )),
        Err(Stop::Deep) => too_large(format!(
            "the value is nested over {VALUE_DEPTH} levels deep"
        )),
        Err(Stop::Lossy { path, what }) => Ok(Err((
            ToolErrorKind::InvalidArguments,
            format!("value{path} is {what}"),
        ))),
    }
}

/// `values` joined with spaces: strings as they are, and anything else readably.
pub(super) fn line<'js>(engine: &Engine<'js>, values: &[Value<'js>]) -> Result<String> {
    let mut writer = Writer {
        engine,
        purpose: Purpose::Reading,
        max_bytes: PRINT_BYTES,
        text: String::new(),
        ancestors: Vec::new(),
    };
    let written = values.iter().enumerate().try_for_each(|(index, value)| {
        writer.push(if index == 0 { "" } else { " " })?;
        let shown = writer.in_place_of_result(value)?;
        let value = shown.as_ref().unwrap_or(value);
        match value.as_string() {
            Some(string) => with_string(string, |text| writer.push(text))?,
            None if writer.value(value, true)? => Ok(()),
            None => writer.push("undefined"),
        }
    });
    let mut text = writer.text;
    match written {
        Err(Stop::Thrown(error)) => return Err(error),
        Err(_) => {
            text.truncate(text.floor_char_boundary(PRINT_BYTES));
            let _ = write!(
                text,
                "[… too large: printing stopped at {} MiB]",
                PRINT_BYTES >> 20
            );
        }
        Ok(()) => {}
    }
    Ok(text)
}

enum Stop {
    Thrown(Error),
    Full,
    Deep,
    Lossy { path: String, what: String },
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Thrown(error)
    }
}

impl Stop {
    fn within(mut self, step: impl FnOnce() -> String) -> Self {
        if let Self::Lossy { path, .. } = &mut self {
            path.insert_str(0, &step());
        }
        self
    }
}

type Step<T = ()> = std::result::Result<T, Stop>;

struct Writer<'a, 'js> {
    engine: &'a Engine<'js>,
    purpose: Purpose,
    max_bytes: usize,
    text: String,
    ancestors: Vec<Value<'js>>,
}

impl<'js> Writer<'_, 'js> {
    /// Whether it writes JSON and nothing else.
    fn is_exact(&self) -> bool {
        self.purpose != Purpose::Reading
    }

    /// What to write in place of an MCP result. `None` for any other value.
    fn in_place_of_result(&self, value: &Value<'js>) -> Result<Option<Value<'js>>> {
        let prelude = self.engine.prelude()?;
        let is_result = self.purpose != Purpose::Arguments
            && value.as_object().is_some_and(|object| {
                is_ordinary_object(object)
                    && object.get_prototype().as_ref() == Some(&prelude.result_prototype)
            });
        if !is_result {
            return Ok(None);
        }
        let convert = if self.is_exact() {
            &prelude.stored_result
        } else {
            &prelude.shown_result
        };
        convert
            .call((value.clone(), self.ancestors.is_empty()))
            .map(Some)
    }

    fn room(&self, bytes: usize) -> Step {
        if self.text.len() + bytes > self.max_bytes {
            Err(Stop::Full)
        } else {
            Ok(())
        }
    }

    fn push(&mut self, text: &str) -> Step {
        let room = self.room(text.len());
        self.text +=
            &text[..text.floor_char_boundary(self.max_bytes.saturating_sub(self.text.len()))];
        room
    }

    fn quoted(&mut self, string: &rquickjs::String) -> Step {
        with_string(string, |text| {
            let text = &text[..text.floor_char_boundary(self.max_bytes + 4)];
            let plain = !text
                .bytes()
                .any(|byte| byte < b' ' || byte == b'"' || byte == b'\\');
            if plain {
                return ["\"", text, "\""]
                    .into_iter()
                    .try_for_each(|part| self.push(part));
            }
            self.push(&serde_json::to_string(text).unwrap_or_default())
        })?
    }

    /// Writes `shown` for a reader, and refuses `what` for a tool.
    fn not_json(&mut self, shown: &str, what: impl Into<Cow<'static, str>>) -> Step {
        if self.is_exact() {
            return Err(Stop::Lossy {
                path: String::new(),
                what: what.into().into_owned(),
            });
        }
        self.push(shown)
    }

    /// False if the value is one that JSON leaves out.
    fn value(&mut self, value: &Value<'js>, use_to_json: bool) -> Step<bool> {
        match value.type_of() {
            Type::Undefined | Type::Uninitialized => return Ok(false),
            Type::Function | Type::Constructor | Type::Symbol if self.is_exact() => {
                return Ok(false);
            }
            Type::Null => self.push("null")?,
            Type::Bool => self.push(if value.as_bool() == Some(true) {
                "true"
            } else {
                "false"
            })?,
            Type::Int => drop(write!(self.text, "{}", value.as_int().unwrap_or_default())),
            Type::Float => match string(value)? {
                digits if value.as_float().is_some_and(f64::is_finite) => self.push(&digits)?,
                name => self.not_json(&name, format!("{name}, which JSON cannot hold"))?,
            },
            Type::BigInt => match string(value)? {
                digits if self.purpose == Purpose::Store => self.push(&digits)?,
                digits if digits.parse::<i64>().is_ok() || digits.parse::<u64>().is_ok() => {
                    self.push(&digits)?
                }
                digits => {
                    self.not_json(&digits, "a BigInt of over 64 bits: pass it as a string")?
                }
            },
            Type::Promise => self.not_json(PROMISE, "a promise: await it first")?,
            _ => match (value.as_string(), value.as_object()) {
                (Some(string), _) => self.quoted(string)?,
                (_, Some(object)) => return self.object(object, use_to_json),
                _ => self.special(value)?,
            },
        }
        Ok(true)
    }

    fn object(&mut self, object: &Object<'js>, use_to_json: bool) -> Step<bool> {
        if let Some(stand_in) = self.in_place_of_result(object)? {
            return self.value(&stand_in, false);
        }
        if use_to_json && let Some(to_json) = object.get::<_, Value>("toJSON")?.into_function() {
            let to_json: Function = to_json;
            return self.value(&to_json.call((This(object.clone()), ""))?, false);
        }
        if self.ancestors.contains(object) {
            self.not_json("[Circular]", "a cycle, which JSON cannot hold")?;
        } else if self.is_exact() && self.ancestors.len() >= VALUE_DEPTH {
            return Err(Stop::Deep);
        } else if self.ancestors.len() >= PRINT_DEPTH {
            self.push("[…]")?;
        } else {
            // A long walk runs no JavaScript, so nothing else would notice the end of the run.
            self.engine.check()?;
            self.ancestors.push(object.as_value().clone());
            if object.is_array() {
                self.elements(object, "[", "]")?;
            } else if is_ordinary_object(object) {
                let start = self.text.len();
                self.members(object)?;
                // A class like `URLSearchParams` keeps its data private.
                if &self.text[start..] == "{}"
                    && object.contains_key(PredefinedAtom::SymbolToStringTag)?
                {
                    self.text.truncate(start);
                    self.special(object)?;
                }
            } else {
                self.special(object)?;
            }
            self.ancestors.pop();
        }
        Ok(true)
    }

    fn item(&mut self, value: &Value<'js>) -> Step {
        if self.value(value, true)? {
            Ok(())
        } else {
            self.push("null")
        }
    }

    fn elements(&mut self, array: &Object<'js>, open: &str, close: &str) -> Step {
        self.push(open)?;
        for index in 0..array.get::<_, Coerced<f64>>("length")?.0 as u32 {
            self.push(if index == 0 { "" } else { "," })?;
            self.item(&array.get(index)?)
                .map_err(|stop| stop.within(|| format!("[{index}]")))?;
        }
        self.push(close)
    }

    fn members(&mut self, object: &Object<'js>) -> Step {
        self.push("{")?;
        let first = self.text.len();
        for key in object.keys::<Atom>() {
            let (key, start) = (key?, self.text.len());
            let (name, value) = (key.to_js_string()?, object.get(key)?);
            self.push(if start == first { "" } else { "," })?;
            self.quoted(&name)?;
            self.push(":")?;
            let step = || {
                format!(
                    ".{}",
                    crate::clip::line(&string(&name).unwrap_or_default(), 60)
                )
            };
            if !self.value(&value, true).map_err(|stop| stop.within(step))? {
                self.text.truncate(start);
            }
        }
        self.push("}")
    }

    /// A value of a built-in class, which the prelude's `classify` takes apart.
    fn special(&mut self, value: &Value<'js>) -> Step {
        let parts: Array = self.engine.prelude()?.classify.call((value.clone(),))?;
        let (form, label, inner): (String, _, Value) =
            (parts.get(0)?, string(&parts.get(1)?)?, parts.get(2)?);
        let refusal = || {
            format!(
                "{}, which JSON cannot hold: convert it first",
                crate::clip::line(&label, 60)
            )
        };
        match (form.as_str(), inner.as_object()) {
            ("raw", _) => self.push(&label),
            ("boxed", _) => self.item(&inner),
            ("array", Some(array)) => self.elements(array, "[", "]"),
            ("object", Some(object)) => self.members(object),
            ("error", _) if self.is_exact() => {
                self.push(&serde_json::Value::from(label).to_string())
            }
            ("error", Some(details)) => {
                self.push(&label)?;
                self.push(" ")?;
                self.members(details)
            }
            ("list", Some(items)) => {
                self.not_json(&label, refusal())?;
                self.elements(items, "[", "]")
            }
            _ => self.not_json(&label, refusal()),
        }
    }
}

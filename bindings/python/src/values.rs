//! Python values as JSON. What would change on the way is an error that names its path.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use serde::Serialize;
use toolscript::Output;

/// As the core allows. It also ends a cycle.
const DEPTH: usize = 100;

/// `value` as JSON. `name` starts the path in an error.
#[pyfunction]
pub fn encode(value: &Bound<PyAny>, name: &str) -> PyResult<String> {
    let mut json = Vec::new();
    match write(value, DEPTH, &mut json) {
        Ok(()) => Ok(String::from_utf8(json)?),
        Err(Refusal { path, what }) => {
            let path: String = path.iter().rev().take(20).map(String::as_str).collect();
            Err(PyTypeError::new_err(format!("{name}{path} is {what}")))
        }
    }
}

/// A string goes as it is, which saves escaping it.
pub fn output(value: &Bound<PyAny>) -> PyResult<Output> {
    match value.cast_exact::<PyString>() {
        Ok(text) => Ok(Output::new(text_of(text)?)),
        Err(_) => encode(value, "result").map(Output::json),
    }
}

/// With U+FFFD for each lone surrogate.
pub fn text_of(text: &Bound<PyString>) -> PyResult<String> {
    if let Ok(text) = text.to_str() {
        return Ok(text.into());
    }
    let units = text.call_method1("encode", ("utf-16", "surrogatepass"))?;
    units
        .call_method1("decode", ("utf-16", "replace"))?
        .extract()
}

struct Refusal {
    /// The last step is first.
    path: Vec<String>,
    what: String,
}

impl Refusal {
    fn new(what: impl Into<String>) -> Self {
        Self {
            path: Vec::new(),
            what: what.into(),
        }
    }

    fn within(mut self, step: String) -> Self {
        self.path.push(step);
        self
    }
}

impl From<PyErr> for Refusal {
    fn from(error: PyErr) -> Self {
        Self::new(format!("a value with no JSON form ({error})"))
    }
}

fn scalar(value: impl Serialize, json: &mut Vec<u8>) {
    serde_json::to_writer(json, &value).expect("a scalar can be written to memory");
}

fn write(value: &Bound<PyAny>, depth: usize, json: &mut Vec<u8>) -> Result<(), Refusal> {
    if value.is_none() {
        json.extend(b"null");
    } else if let Ok(text) = value.cast::<PyString>() {
        match text.to_str() {
            Ok(text) => scalar(text, json),
            Err(_) => scalar(text_of(text)?, json),
        }
    } else if let Ok(flag) = value.cast::<PyBool>() {
        scalar(flag.is_true(), json);
    } else if value.is_instance_of::<PyInt>() {
        let number = value
            .extract::<i64>()
            .map(i128::from)
            .or_else(|_| value.extract::<u64>().map(i128::from));
        scalar(
            number.map_err(|_| Refusal::new("an integer of over 64 bits: pass it as a string"))?,
            json,
        );
    } else if let Ok(number) = value.cast::<PyFloat>() {
        if !number.value().is_finite() {
            return Err(Refusal::new(format!("{number}, which JSON cannot hold")));
        }
        scalar(number.value(), json);
    } else {
        let depth = depth.checked_sub(1);
        let depth = depth
            .ok_or_else(|| Refusal::new(format!("a cycle, or nested over {DEPTH} levels deep")))?;
        if let Ok(members) = value.cast_exact::<PyDict>() {
            write_members(members, depth, json)?;
        } else if let Ok(items) = value.cast::<PyList>() {
            write_items(items.iter(), depth, json)?;
        } else if let Ok(items) = value.cast::<PyTuple>() {
            write_items(items.iter(), depth, json)?;
        } else {
            write(&plain(value)?, depth, json)?;
        }
    }
    Ok(())
}

/// A model, a dataclass, a date and so on, in the form that pydantic gives it.
fn plain<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    static PLAIN: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    PLAIN
        .import(value.py(), "toolscript._values", "plain")?
        .call1((value,))
}

fn write_items<'py>(
    items: impl Iterator<Item = Bound<'py, PyAny>>,
    depth: usize,
    json: &mut Vec<u8>,
) -> Result<(), Refusal> {
    json.push(b'[');
    for (index, item) in items.enumerate() {
        if index > 0 {
            json.push(b',');
        }
        write(&item, depth, json).map_err(|refusal| refusal.within(format!("[{index}]")))?;
    }
    json.push(b']');
    Ok(())
}

fn write_members(members: &Bound<PyDict>, depth: usize, json: &mut Vec<u8>) -> Result<(), Refusal> {
    if members
        .iter()
        .any(|(key, _)| !key.is_instance_of::<PyString>())
    {
        return write(&plain(members)?, depth, json);
    }
    json.push(b'{');
    // A copy, since converting a value runs Python code, which could change the dict.
    for (index, (key, member)) in members.copy()?.iter().enumerate() {
        if index > 0 {
            json.push(b',');
        }
        write(&key, depth, json)?;
        json.push(b':');
        write(&member, depth, json).map_err(|refusal| refusal.within(format!("[{key:?}]")))?;
    }
    json.push(b'}');
    Ok(())
}

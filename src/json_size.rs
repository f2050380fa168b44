//! Measures JSON: as text, without parsing it, and as a value.

use serde_json::{Map, Value};

/// JSON of this size takes so long to read that no other work should wait for it.
pub(crate) const BULKY_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, Default)]
pub(crate) struct JsonSize {
    bytes: usize,
    /// About how many values and keys it has.
    pub values: usize,
    /// How many levels of arrays and objects.
    pub depth: usize,
}

impl JsonSize {
    pub fn of(json: impl AsRef<[u8]>) -> Self {
        let json = json.as_ref();
        let mut size = Self {
            bytes: json.len(),
            ..Self::default()
        };
        let mut scanner = JsonScanner::default();
        for &byte in json {
            let is_in_string = scanner.read(byte);
            if !is_in_string && matches!(byte, b',' | b':' | b'[' | b'{') {
                size.values += 1;
                size.depth = size.depth.max(scanner.depth);
            }
        }
        size
    }

    /// About how much memory it takes once it is parsed, which for small values is far more than
    /// its length.
    pub fn parsed_bytes(self) -> usize {
        self.bytes + self.values * size_of::<Value>()
    }
}

/// Follows the structure of JSON that is read a byte at a time, however broken it is.
#[derive(Default)]
pub(crate) struct JsonScanner {
    /// How many arrays and objects are open.
    pub depth: usize,
    strings: Strings,
}

impl JsonScanner {
    /// Reads the next byte. True if it is part of a string, its quotes included.
    #[inline]
    pub fn read(&mut self, byte: u8) -> bool {
        if self.strings.covers(byte) {
            return true;
        }
        match byte {
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        false
    }
}

/// Follows where the strings are in JSON that is read a byte at a time.
#[derive(Default)]
struct Strings {
    is_inside: bool,
    is_escaped: bool,
}

impl Strings {
    /// Whether the next byte is part of a string, its quotes included.
    #[inline]
    fn covers(&mut self, byte: u8) -> bool {
        if !self.is_inside {
            self.is_inside = byte == b'"';
            return self.is_inside;
        }
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'\\' => self.is_escaped = true,
            b'"' => self.is_inside = false,
            _ => {}
        }
        true
    }
}

pub(crate) struct ValueSize {
    /// The value itself and all that are inside it.
    pub values: usize,
    /// How many steps lead to the innermost of them.
    pub depth: u32,
}

impl ValueSize {
    /// For a value whose depth [`nests_deeper`] has bounded.
    pub fn of(value: &Value) -> Self {
        let mut size = Self {
            values: 1,
            depth: 0,
        };
        for child in children(value).map(Self::of) {
            size.values += child.values;
            size.depth = size.depth.max(child.depth + 1);
        }
        size
    }
}

/// Whether `value` has more than `depth` levels of arrays and objects. Recurses no deeper.
pub(crate) fn nests_deeper(value: &Value, depth: usize) -> bool {
    match value {
        Value::Array(items) => depth == 0 || items.iter().any(|v| nests_deeper(v, depth - 1)),
        Value::Object(members) => {
            depth == 0 || members.values().any(|v| nests_deeper(v, depth - 1))
        }
        _ => false,
    }
}

/// An array's items, or the values of an object's members.
pub(crate) fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let items = value.as_array().into_iter().flatten();
    items.chain(value.as_object().into_iter().flat_map(Map::values))
}

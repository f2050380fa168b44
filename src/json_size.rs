//! Measures JSON text without parsing it.

use serde_json::Value;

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
        let (mut depth, mut strings) = (0usize, Strings::default());
        for &byte in json {
            if strings.covers(byte) {
                continue;
            }
            match byte {
                b',' | b':' => size.values += 1,
                b'[' | b'{' => {
                    depth += 1;
                    size.values += 1;
                    size.depth = size.depth.max(depth);
                }
                b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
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

/// Follows where the strings are in JSON that is read a byte at a time.
#[derive(Default)]
pub(crate) struct Strings {
    is_inside: bool,
    is_escaped: bool,
}

impl Strings {
    /// Whether the next byte is part of a string, its quotes included.
    #[inline]
    pub fn covers(&mut self, byte: u8) -> bool {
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

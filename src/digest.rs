//! A short name that stands for a text.

use sha2::{Digest, Sha256};

/// The first `digits` hexadecimal digits of the text's SHA-256.
pub(crate) fn short(text: &str, digits: usize) -> String {
    let bytes = Sha256::digest(text).into_iter().take(digits / 2);
    bytes.map(|byte| format!("{byte:02x}")).collect()
}

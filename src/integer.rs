//! Which integers a JavaScript Number can stand for.

/// Whether a Number holds this integer exactly, and every one that is closer to zero.
pub(crate) fn is_in_exact_range(integer: i128) -> bool {
    integer.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS
}

/// Whether the nearest Number prints with the same digits. If not, a script gets a BigInt.
pub(crate) fn prints_back(integer: i128) -> bool {
    is_in_exact_range(integer) || (integer as f64).to_string() == integer.to_string()
}

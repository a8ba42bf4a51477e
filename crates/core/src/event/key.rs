//! The keys of events. A key is text, and numbers that are equal have the same text.

use crate::json::Value;
use crate::{Fields, limits};

/// Reads the field `key` of an event, or of an entry of `forEvent` or `cancelOn`.
pub(crate) fn read_key(fields: &mut Fields<'_>) -> Option<String> {
    if let Some(key) = fields.get("key")
        && let Value::Number(number) = key
        && let Some(text) = normalize_number(number.as_str())
    {
        *key = text.into();
    }
    fields.name("key")
}

/// The canonical text of a JSON number: plain decimal notation with no redundant zero, or scientific notation where
/// that would be too long for a key. It is exact, unlike a conversion to `f64`. `None` if the exponent overflows.
pub(crate) fn normalize_number(number: &str) -> Option<String> {
    let (sign, magnitude) = number.strip_prefix('-').map_or(("", number), |magnitude| ("-", magnitude));
    let (mantissa, exponent) = magnitude.split_once(['e', 'E']).unwrap_or((magnitude, "0"));
    let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all_digits = [integer, fraction].concat();
    let unpadded = all_digits.trim_start_matches('0');
    let digits = unpadded.trim_end_matches('0');
    if digits.is_empty() {
        return Some("0".to_owned());
    }
    // The value is 0.<digits> times 10 to the power of `point_index`.
    let point_index =
        i64::from(exponent.parse::<i32>().ok()?) + unpadded.len() as i64 - fraction.len() as i64;
    let width = point_index.unsigned_abs() as usize;
    Some(match point_index {
        _ if width > limits::NAME_BYTES => format!("{sign}0.{digits}e{point_index}"),
        ..=0 => format!("{sign}0.{}{digits}", "0".repeat(width)),
        _ if width >= digits.len() => format!("{sign}{digits:0<width$}"),
        _ => format!("{sign}{}.{}", &digits[..width], &digits[width..]),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_numbers_have_one_exact_text() {
        for (expected, spellings) in [
            ("82", &["82", "82.0", "8.2e1", "820E-1", "0.082e+3"][..]),
            ("0", &["0", "-0", "0.00", "0e99999999999"]),
            ("-0.05", &["-0.050", "-5e-2"]),
            ("1200", &["1200", "1.2e3", "1200.00"]),
            ("10.25", &["10.250", "1025e-2"]),
            ("9007199254740993", &["9007199254740993.0", "9.007199254740993e15"]),
            ("0.1e1001", &["1e1000", "10.0e999"]),
        ] {
            for spelling in spellings {
                assert_eq!(normalize_number(spelling).as_deref(), Some(expected), "{spelling}");
            }
        }
    }
}

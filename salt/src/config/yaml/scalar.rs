//! What YAML 1.1 makes of a word without quotes, with Salt's own rule for leading zeros.

use super::Value;

/// `None` for the two words that have a type but no value, `=` and `<<`.
pub(super) fn resolve(word: &str) -> Option<Value> {
    Some(match word {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Value::Bool(true),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Value::Bool(false),
        "=" | "<<" => return None,
        _ if is_integer(word) => integer(word).map_or(Value::Unknown, Value::Integer),
        _ if is_float(word) => word.replace('_', "").parse().map_or(Value::Unknown, Value::Float),
        _ => Value::Text(word.into()),
    })
}

fn unsigned(word: &str) -> &str {
    word.strip_prefix(['-', '+']).unwrap_or(word)
}

fn has_only_digits(text: &str, radix: u32) -> bool {
    text.chars().all(|c| c == '_' || c.is_digit(radix))
}

/// Digits, which may be followed by more in base 60, as in `1:30:00`.
fn is_whole_part(text: &str) -> bool {
    let mut parts = text.split(':');
    let is_below_60 = |part: &str| matches!(part.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']);
    text.starts_with(|c: char| c.is_ascii_digit())
        && parts.next().is_some_and(|first| has_only_digits(first, 10))
        && parts.all(is_below_60)
}

fn is_integer(word: &str) -> bool {
    match unsigned(word).split_at_checked(2) {
        Some(("0b", digits)) => !digits.is_empty() && has_only_digits(digits, 2),
        Some(("0x", digits)) => !digits.is_empty() && has_only_digits(digits, 16),
        _ if unsigned(word).starts_with('0') => has_only_digits(unsigned(word), 8),
        _ => is_whole_part(unsigned(word)),
    }
}

fn integer(word: &str) -> Option<i128> {
    // Salt drops leading zeros, so that a file mode such as 0644 is not read as octal.
    let word = match word.trim_start_matches('0') {
        "" => "0",
        _ if word.starts_with("0b") || word.starts_with("0x") => word,
        rest => rest,
    };
    let digits = unsigned(word).replace('_', "");
    let size = match digits.split_at_checked(2) {
        Some(("0b", binary)) => i128::from_str_radix(binary, 2).ok(),
        Some(("0x", hex)) => i128::from_str_radix(hex, 16).ok(),
        _ if digits.starts_with('0') => i128::from_str_radix(&digits, 8).ok(),
        _ => digits
            .split(':')
            .try_fold(0i128, |sum, part| sum.checked_mul(60)?.checked_add(part.parse().ok()?)),
    };
    size.map(|size| if word.starts_with('-') { -size } else { size })
}

fn is_float(word: &str) -> bool {
    let Some((whole, rest)) = unsigned(word).split_once('.') else { return false };
    let (fraction, exponent) = rest.split_once(['e', 'E']).map_or((rest, None), |(a, b)| (a, Some(b)));
    let is_exponent = |text: &str| {
        text.strip_prefix(['-', '+']).is_some_and(|digits| {
            !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) && !whole.contains(':')
        })
    };
    let has_digits = is_whole_part(whole)
        || word.strip_prefix('.').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    matches!(unsigned(word), ".inf" | ".Inf" | ".INF")
        || matches!(word, ".nan" | ".NaN" | ".NAN")
        || (has_digits && has_only_digits(fraction, 10) && exponent.is_none_or(is_exponent))
}

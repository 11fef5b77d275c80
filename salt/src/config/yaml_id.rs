//! What becomes of an unquoted id in Salt's YAML 1.1, which reads it as a value and then prints that.

use serde_saphyr::Spanned;

pub(super) fn as_salt_reads(id: &Spanned<String>, source: &str) -> String {
    let index = |position: u64| usize::try_from(position.saturating_sub(1)).unwrap_or(usize::MAX);
    let line = source.lines().nth(index(id.defined.line())).unwrap_or_default();
    let from_value: String = line.chars().skip(index(id.defined.column())).collect();
    let is_bare = from_value.starts_with(&id.value);
    is_bare.then(|| rewritten(&id.value)).flatten().unwrap_or_else(|| id.value.clone())
}

fn rewritten(bare: &str) -> Option<String> {
    match bare {
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some("True".into()),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Some("False".into()),
        _ if bare.starts_with(|c: char| c.is_ascii_digit()) => number(&bare.replace('_', "")),
        _ => None,
    }
}

fn number(digits: &str) -> Option<String> {
    let integer = |digits, radix| u128::from_str_radix(digits, radix).ok().map(|number| number.to_string());
    match digits.split_at_checked(2) {
        Some(("0x", hex)) => integer(hex, 16),
        Some(("0b", binary)) => integer(binary, 2),
        _ if digits.contains(|c: char| !c.is_ascii_digit() && c != '.') => None,
        _ if digits.contains('.') => digits.parse::<f64>().ok().map(|float| format!("{float:?}")),
        // YAML takes a leading zero for a number only if it could be octal. Salt then reads it as decimal.
        _ if digits.starts_with('0') && digits.contains(['8', '9']) => None,
        _ => integer(digits, 10),
    }
}

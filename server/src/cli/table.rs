//! Columns without borders, so that `grep` and `awk` can read them too.

use std::fmt::{Display, Write};

use anstyle::Style;
use saltward_base::text;
use unicode_width::UnicodeWidthStr;

pub struct Cell {
    text: String,
    style: Style,
}

pub fn cell(value: impl Display) -> Cell {
    styled(value, Style::new())
}

/// Whatever `value` holds, it stays text.
pub fn styled(value: impl Display, style: Style) -> Cell {
    let text = value.to_string();
    Cell { text: if text.is_empty() { "-".into() } else { text::printable(&text).into_owned() }, style }
}

pub fn optional(value: Option<impl Display>) -> Cell {
    value.map_or_else(|| cell(""), cell)
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [Cell; N]>) -> String {
    let headings = headings.map(|heading| styled(heading, Style::new().bold()));
    let rows: Vec<_> = [headings].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].text.width()).max().unwrap_or(0));
    let mut out = String::new();
    for row in &rows {
        for (column, (Cell { text, style }, width)) in row.iter().zip(widths).enumerate() {
            let padding = if column + 1 == N { 0 } else { width - text.width() + 2 };
            write!(out, "{style}{text}{style:#}{:padding$}", "").ok();
        }
        out.push('\n');
    }
    out
}

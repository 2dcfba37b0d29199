//! Output that others' data cannot turn into commands for a terminal.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};

pub fn stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

/// A line of a report. A closed pipe is no error, since the change that it reports must go on.
pub fn line(text: impl Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{}", printable(text.to_string().as_bytes())) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// A value as JSON, on one line.
pub fn json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(line(to_json(value)?)?)
}

pub fn to_json(value: &impl serde::Serialize) -> anyhow::Result<String> {
    // JSON allows some control characters as they are.
    let text = serde_json::to_string(value)?;
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            _ if character.is_control() => safe += &format!("\\u{:04x}", u32::from(character)),
            _ => safe.push(character),
        }
    }
    Ok(safe)
}

/// Each cell is padded to its column's width, and followed by a tab.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let mut out = stdout();
    for row in &rows {
        for (cell, width) in row.iter().zip(widths) {
            write!(out, "{cell}{}\t", " ".repeat(width - cell.chars().count()))?;
        }
        writeln!(out)?;
    }
    Ok(out.flush()?)
}

/// One line on standard error.
pub fn note(message: impl Display) {
    let _ =
        writeln!(io::stderr(), "{}", printable(message.to_string().as_bytes()).replace('\n', " "));
}

/// Spells out control characters other than tab and newline, and bytes that are not UTF-8.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() && !matches!(character, '\t' | '\n') {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub fn joined<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

pub fn numbers(ids: &[zooka_types::BrokerId]) -> Vec<i32> {
    ids.iter().map(|id| id.0).collect()
}

/// The ending of a noun that there are `count` of.
pub fn plural(count: usize) -> &'static str {
    if count == 1 { "" } else { "s" }
}

#[test]
fn escape_codes_are_spelled_out() {
    assert_eq!(
        printable(b"a\t\x1b[2J\xc2\x9b\xff\xc3\xa9\r"),
        "a\t\\u{1b}[2J\\u{9b}\\xff\u{e9}\\r"
    );
}

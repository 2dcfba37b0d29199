//! Kafka's checkpoint files: a version, a count, and one entry a line.

use std::fmt::{Display, Write};

pub fn render(entries: impl ExactSizeIterator<Item = impl Display>) -> Vec<u8> {
    let mut text = format!("0\n{}\n", entries.len());
    for entry in entries {
        writeln!(text, "{entry}").expect("writing to a string does not fail");
    }
    text.into_bytes()
}

/// An empty file has no entries. The error completes a sentence about the file.
pub fn parse<T>(bytes: &[u8], entry: impl Fn(&[&str]) -> Option<T>) -> Result<Vec<T>, String> {
    let text = String::from_utf8_lossy(bytes);
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let mut lines = lines.filter(|line| !line.is_empty());
    match lines.next() {
        None => return Ok(Vec::new()),
        Some("0") => {}
        Some(version) => return Err(format!("has version {version:?}, and only 0 is known")),
    }
    let count: usize = lines.next().and_then(|line| line.parse().ok()).ok_or("has no count")?;
    let read = |line: &str| {
        entry(&Vec::from_iter(line.split_whitespace()))
            .ok_or_else(|| format!("has the bad line {line:?}"))
    };
    let entries = lines.map(read).collect::<Result<Vec<T>, String>>()?;
    if entries.len() != count {
        return Err(format!("counts {count} entries but holds {}", entries.len()));
    }
    Ok(entries)
}

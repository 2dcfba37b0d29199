//! Java properties files, as people save them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use java_properties::{LineContent, PropertiesIter};

use crate::{ConfigError, refuse};

/// Keys and values are trimmed. Where a file repeats a key the last one wins, as in Java.
pub type Properties = BTreeMap<String, String>;

pub type PropertiesError = ConfigError;

const MAX_FILE_MIB: u64 = 4;

pub fn read(path: &Path) -> Result<Properties, PropertiesError> {
    let text = read_text_with_comments(path, MAX_FILE_MIB)?;
    parse(&text).map_err(|error| ConfigError(format!("{path:?}, {error}")))
}

/// Any file that people type. A byte that is not UTF-8 is an error.
pub fn read_text(path: &Path, max_mib: u64) -> Result<String, PropertiesError> {
    let text = read_text_with_comments(path, max_mib)?;
    for (line_number, line) in (1..).zip(text.lines()) {
        check_encoding(line, line_number)
            .map_err(|error| ConfigError(format!("{path:?}, {error}")))?;
    }
    Ok(text)
}

/// For a format whose comments may hold any byte. Its parser passes all else to `check_encoding`.
pub fn read_text_with_comments(path: &Path, max_mib: u64) -> Result<String, PropertiesError> {
    let limit = max_mib << 20;
    let mut bytes = Vec::new();
    let file = File::open(path);
    if let Err(error) = file.and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)) {
        refuse!("cannot read {path:?}: {error}; check the path and its permissions");
    }
    if bytes.len() as u64 > limit {
        refuse!("{path:?} is over the limit of {max_mib} MiB; check the path");
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Whether `text` holds what the decoder puts in the place of bytes that are not UTF-8.
pub fn is_malformed(text: &str) -> bool {
    text.contains(char::REPLACEMENT_CHARACTER)
}

/// The error does not quote `text`, which may be a password.
pub fn check_encoding(text: &str, line_number: usize) -> Result<(), PropertiesError> {
    if is_malformed(text) {
        refuse!(
            "line {line_number}: a character is not valid UTF-8; convert the file to UTF-8, as \
             with iconv -f ISO-8859-1 -t UTF-8"
        );
    }
    Ok(())
}

pub fn parse(text: &str) -> Result<Properties, PropertiesError> {
    let mut properties = Properties::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = match line.map_err(|error| error.line_number().unwrap_or(1)) {
            Ok(line) => line,
            // The library unescapes comments too, which Java does not.
            Err(line_number) if is_comment(text, line_number) => continue,
            Err(line_number) => refuse!(
                "line {line_number}: \\u needs four hex digits; write a plain backslash as \\\\"
            ),
        };
        if let LineContent::KVPair(key, value) = line.content() {
            check_encoding(key, line.line_number())?;
            check_encoding(value, line.line_number())?;
            if !key.trim().is_empty() {
                properties.insert(key.trim().to_owned(), value.trim().to_owned());
            }
        }
    }
    Ok(properties)
}

fn is_comment(text: &str, line_number: usize) -> bool {
    let line = text.lines().flat_map(|line| line.split('\r')).nth(line_number.saturating_sub(1));
    line.is_some_and(|line| line.trim_start().starts_with(['#', '!']))
}

/// Splits a `key=value` from a command line.
pub fn pair(text: &str) -> Result<(String, String), PropertiesError> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => {
            Ok((key.trim().to_owned(), value.trim().to_owned()))
        }
        _ => refuse!("{text:?} is not a setting; write key=value"),
    }
}

/// The known key that `key` is most likely a slip for.
pub fn nearest<'a>(key: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_KEY: usize = 100;
    if key.len() > LONGEST_KEY {
        return None;
    }
    let key = key.to_ascii_lowercase();
    let scored = known
        .into_iter()
        .map(|name| (strsim::osa_distance(&key, &name.to_ascii_lowercase()), name));
    scored.min().filter(|(edits, _)| *edits <= (key.len() / 3).max(1)).map(|(_, name)| name)
}

/// The items of a comma-separated list.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

#[test]
fn only_comments_may_hold_bytes_that_are_not_utf_8() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read_bytes = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        read(file.path()).map_err(|error| error.to_string())
    };
    let expected = Properties::from([("a".into(), "é".into())]);
    assert_eq!(read_bytes(b"# caf\xe9\r\n ! C:\\users\r\na=\xc3\xa9"), Ok(expected));
    for bytes in [&b"a=1\nb=caf\xe9"[..], b"#\xe9\ncaf\xe9=1"] {
        assert!(read_bytes(bytes).unwrap_err().contains("line 2: a character is not valid UTF-8"));
    }
    assert!(read_text(file.path(), 1).unwrap_err().to_string().contains("line 1"));
}

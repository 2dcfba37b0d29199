//! A line of input as a record: headers, key and value.

use anyhow::{Result, bail, ensure};
use zooka_admin::NewRecord;

use crate::options::Options;

pub struct LineFormat {
    parse_key: bool,
    parse_headers: bool,
    ignore_error: bool,
    key_separator: Separator,
    headers_delimiter: Separator,
    headers_separator: Separator,
    headers_key_separator: Separator,
    null_marker: Option<String>,
}

struct Separator {
    option: &'static str,
    bytes: Vec<u8>,
}

impl Separator {
    fn new(options: &mut Options, option: &'static str, default: &str) -> Result<Separator> {
        let bytes = options.bytes(option, default);
        ensure!(
            !bytes.is_empty(),
            "{option} is empty; give it with --property, where spaces and tabs are kept"
        );
        Ok(Separator { option, bytes })
    }

    fn split<'a>(&self, text: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let start = text.windows(self.bytes.len()).position(|window| window == self.bytes)?;
        Some((&text[..start], &text[start + self.bytes.len()..]))
    }
}

/// A line without its ending, and the first without a byte order mark.
pub fn content(line: &[u8], is_first: bool) -> &[u8] {
    let line = line.strip_prefix("\u{feff}".as_bytes()).filter(|_| is_first).unwrap_or(line);
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

impl LineFormat {
    pub fn new(mut options: Options) -> Result<LineFormat> {
        let format = LineFormat {
            parse_key: options.flag("parse.key", false)?,
            parse_headers: options.flag("parse.headers", false)?,
            ignore_error: options.flag("ignore.error", false)?,
            key_separator: Separator::new(&mut options, "key.separator", "\t")?,
            headers_delimiter: Separator::new(&mut options, "headers.delimiter", "\t")?,
            headers_separator: Separator::new(&mut options, "headers.separator", ",")?,
            headers_key_separator: Separator::new(&mut options, "headers.key.separator", ":")?,
            null_marker: options.text("null.marker"),
        };
        options.finish();
        let (a, b, c) =
            (&format.headers_delimiter, &format.headers_separator, &format.headers_key_separator);
        for (one, other) in [(a, b), (a, c), (b, c)] {
            ensure!(
                one.bytes != other.bytes,
                "{} and {} are the same; change one",
                one.option,
                other.option
            );
        }
        Ok(format)
    }

    pub fn parse<'a>(&self, mut line: &'a [u8]) -> Result<NewRecord<'a>> {
        let mut record = NewRecord::default();
        if self.parse_headers {
            let mut rest = self
                .take(&mut line, &self.headers_delimiter)?
                .and_then(|headers| self.nullable(headers));
            while let Some(headers) = rest {
                let split = self.headers_separator.split(headers);
                let mut header = split.map_or(headers, |(first, _)| first);
                rest = split.map(|(_, later)| later).filter(|later| !later.is_empty());
                record.headers.push(match self.take(&mut header, &self.headers_key_separator)? {
                    Some(key) => (key, self.nullable(header)),
                    None => (header, None),
                });
            }
        }
        if self.parse_key {
            record.key =
                self.take(&mut line, &self.key_separator)?.and_then(|key| self.nullable(key));
        }
        record.value = self.nullable(line);
        Ok(record)
    }

    /// Cuts what comes before the separator off `text`.
    fn take<'a>(&self, text: &mut &'a [u8], separator: &Separator) -> Result<Option<&'a [u8]>> {
        match separator.split(text) {
            Some((before, after)) => {
                *text = after;
                Ok(Some(before))
            }
            None if self.ignore_error => Ok(None),
            None => bail!(
                "it has no \"{}\"; add one, or set {} or ignore.error=true with --property",
                separator.bytes.escape_ascii(),
                separator.option
            ),
        }
    }

    fn nullable<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        (self.null_marker.as_ref().map(String::as_bytes) != Some(text)).then_some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format(options: &str) -> LineFormat {
        let pairs: Vec<_> = options.split(' ').map(str::to_owned).collect();
        LineFormat::new(Options::read(None, &pairs).unwrap()).unwrap()
    }

    #[test]
    fn a_line_has_headers_then_key_then_value() {
        let format = format("parse.key=true parse.headers=TRUE null.marker=-");
        let record = format.parse(content(b"\xef\xbb\xbfa:1,b:-\tk\tv\tw\r\n", true)).unwrap();
        let headers = vec![(&b"a"[..], Some(&b"1"[..])), (b"b", None)];
        assert_eq!(record, NewRecord { key: Some(b"k"), value: Some(b"v\tw"), headers });
        assert_eq!(format.parse(b"-\t-\t-").unwrap(), NewRecord::default());
        assert!(format.parse(b"a:1\tv").unwrap_err().to_string().contains("key.separator"));
    }

    #[test]
    fn with_errors_ignored_any_damaged_line_keeps_its_end() {
        let format = format("parse.key=true parse.headers=true ignore.error=true key.separator=::");
        let sound = b"a:1,b:2\tkey::value";
        for position in 0..sound.len() {
            for byte in *b":,\t\xff" {
                let mut line = sound.to_vec();
                line[position] = byte;
                assert!(line.ends_with(format.parse(&line).unwrap().value.unwrap()));
            }
        }
    }
}

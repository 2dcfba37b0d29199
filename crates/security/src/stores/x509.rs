//! The fields of a certificate that Java's TLS goes by.

use std::fmt::Write;
use std::net::IpAddr;

use super::der::{BOOLEAN, Der, EXPLICIT, Element, INTEGER, OCTETS, SEQUENCE, SET};

const COMMON_NAME: &str = "2.5.4.3";

pub struct Certificate<'a> {
    /// The oldest kind, which has no extensions.
    pub is_version_1: bool,
    pub is_authority: bool,
    pub issuer: Element<'a>,
    pub subject: Element<'a>,
    pub public_key: Element<'a>,
    pub hosts: Vec<Host<'a>>,
    pub signed: &'a [u8],
    pub signature_algorithm: &'a [u8],
    pub signature: &'a [u8],
    validity: Der<'a>,
}

/// A subject's alternative name.
#[derive(PartialEq)]
pub enum Host<'a> {
    Name(&'a [u8]),
    Address(&'a [u8]),
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Certificate<'a>> {
        let mut outer = Der(der).enter(SEQUENCE)?;
        let signed = outer.element(SEQUENCE)?;
        let mut fields = Der(signed.body);
        let is_version_1 = fields.element(EXPLICIT).is_none();
        fields.element(INTEGER)?;
        let mut certificate = Certificate {
            is_version_1,
            is_authority: false,
            signature_algorithm: fields.bytes(SEQUENCE)?,
            issuer: fields.element(SEQUENCE)?,
            validity: fields.enter(SEQUENCE)?,
            subject: fields.element(SEQUENCE)?,
            public_key: fields.element(SEQUENCE)?,
            hosts: Vec::new(),
            signed: signed.whole,
            signature: outer.any().and_then(|_algorithm| outer.bits())?,
        };
        while !fields.is_empty() {
            let field = fields.any()?;
            if is_version_1 {
                return None;
            } else if field.tag == EXPLICIT + 3 {
                certificate.read_extensions(Der(field.body).enter(SEQUENCE)?)?;
            }
        }
        Some(certificate)
    }

    fn read_extensions(&mut self, mut extensions: Der<'a>) -> Option<()> {
        while !extensions.is_empty() {
            let (oid, mut fields) = extensions.labelled()?;
            let _critical = fields.element(BOOLEAN);
            let mut value = fields.enter(OCTETS)?;
            match oid.as_str() {
                "2.5.29.19" => {
                    let flag = value.enter(SEQUENCE)?.bytes(BOOLEAN);
                    self.is_authority = flag.is_some_and(|flag| flag != [0]);
                }
                "2.5.29.17" => {
                    let mut names = value.enter(SEQUENCE)?;
                    while !names.is_empty() {
                        match names.any()? {
                            Element { tag: 0x82, body, .. } => self.hosts.push(Host::Name(body)),
                            Element { tag: 0x87, body, .. } => self.hosts.push(Host::Address(body)),
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
        }
        Some(())
    }

    pub fn is_valid_at(&self, unix_seconds: u64) -> bool {
        let mut times = self.validity;
        let period = times.any().and_then(seconds).zip(times.any().and_then(seconds));
        period.is_some_and(|(from, to)| (from..=to).contains(&unix_seconds.cast_signed()))
    }

    /// As Java decides it: the common name counts only where there is no DNS name.
    pub fn names_host(&self, host: &str) -> bool {
        if let Ok(address) = host.parse::<IpAddr>() {
            return match address {
                IpAddr::V4(v4) => self.hosts.contains(&Host::Address(&v4.octets())),
                IpAddr::V6(v6) => self.hosts.contains(&Host::Address(&v6.octets())),
            };
        }
        let host = host.strip_suffix('.').unwrap_or(host).as_bytes();
        let fits = |name: &[u8]| match name.strip_prefix(b"*.") {
            Some(domain) => (host.splitn(2, |byte| *byte == b'.').nth(1))
                .is_some_and(|rest| rest.eq_ignore_ascii_case(domain)),
            None => name.eq_ignore_ascii_case(host),
        };
        if self.hosts.iter().any(|name| matches!(name, Host::Name(_))) {
            return self.hosts.iter().any(|name| matches!(name, Host::Name(name) if fits(name)));
        }
        let mut parts = self.subject_parts().unwrap_or_default().into_iter().flatten();
        parts.find(|(oid, _)| oid == COMMON_NAME).is_some_and(|(_, value)| fits(value.body))
    }

    /// RFC 2253 as Java writes it, since ACLs name users by this text.
    pub fn subject_name(&self) -> Option<String> {
        let write = |part: &Vec<(String, Element<'_>)>| {
            Vec::from_iter(part.iter().map(|(oid, value)| attribute(oid, value))).join("+")
        };
        Some(Vec::from_iter(self.subject_parts()?.iter().map(write)).join(","))
    }

    /// The most specific first.
    fn subject_parts(&self) -> Option<Vec<Vec<(String, Element<'a>)>>> {
        let (mut sets, mut parts) = (Der(self.subject.body), Vec::new());
        while !sets.is_empty() {
            let (mut set, mut part) = (sets.enter(SET)?, Vec::new());
            while !set.is_empty() {
                let (oid, mut value) = set.labelled()?;
                part.push((oid, value.any()?));
            }
            parts.push(part);
        }
        parts.reverse();
        Some(parts)
    }
}

fn attribute(oid: &str, value: &Element<'_>) -> String {
    let keyword = match oid {
        COMMON_NAME => "CN",
        "2.5.4.6" => "C",
        "2.5.4.7" => "L",
        "2.5.4.8" => "ST",
        "2.5.4.9" => "STREET",
        "2.5.4.10" => "O",
        "2.5.4.11" => "OU",
        "0.9.2342.19200300.100.1.1" => "UID",
        "0.9.2342.19200300.100.1.25" => "DC",
        other => other,
    };
    let mut out = format!("{keyword}=");
    let Some(text) = text(value).filter(|_| keyword != oid) else {
        out.push('#');
        value.whole.iter().for_each(|byte| write!(out, "{byte:02x}").unwrap_or_default());
        return out;
    };
    let is_blank = [' ', '\r'];
    let start = text.len() - text.trim_start_matches(is_blank).len();
    let inner = start..text.trim_end_matches(is_blank).len();
    for (place, letter) in text.char_indices() {
        match letter {
            '\0' => out.push_str("\\00"),
            _ if ",=+<>#;\"\\".contains(letter) || !inner.contains(&place) => {
                out.extend(['\\', letter]);
            }
            _ => out.push(letter),
        }
    }
    out
}

fn text(value: &Element<'_>) -> Option<String> {
    match value.tag {
        // UTF8String, PrintableString, IA5String, GeneralString.
        0x0c | 0x13 | 0x16 | 0x1b => String::from_utf8(value.body.to_vec()).ok(),
        // T61String, which holds Latin-1 in practice.
        0x14 => Some(value.body.iter().copied().map(char::from).collect()),
        // BMPString.
        0x1e => {
            let units = value.body.as_chunks().0.iter().copied().map(u16::from_be_bytes);
            char::decode_utf16(units).collect::<Result<_, _>>().ok()
        }
        _ => None,
    }
}

/// A UTCTime or GeneralizedTime, in seconds since 1970.
fn seconds(time: Element<'_>) -> Option<i64> {
    let digits = time.body.strip_suffix(b"Z").filter(|text| text.iter().all(u8::is_ascii_digit))?;
    let pair = |[tens, ones]: &[u8; 2]| i64::from((tens - b'0') * 10 + (ones - b'0'));
    let pairs: Vec<i64> = digits.as_chunks().0.iter().map(pair).collect();
    let (year, &[month, day, hour, minute, second]) = pairs.split_last_chunk()?;
    let year = match *year {
        [year] => year + if year < 50 { 2000 } else { 1900 },
        [century, year] => century * 100 + year,
        _ => return None,
    };
    // A year that starts in March has its leap day last.
    let (year, month) = if month < 3 { (year - 1, month + 9) } else { (year, month - 3) };
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day;
    Some((((days - 719_469) * 24 + hour) * 60 + minute) * 60 + second)
}

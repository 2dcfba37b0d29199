//! Reading DER. `None` means that the bytes are not what was asked for.

pub const BOOLEAN: u8 = 0x01;
pub const INTEGER: u8 = 0x02;
pub const BITS: u8 = 0x03;
pub const OCTETS: u8 = 0x04;
pub const OID: u8 = 0x06;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;
/// Add a field's number for the tag of `[n] EXPLICIT`.
pub const EXPLICIT: u8 = 0xa0;

/// Elements, one after another.
#[derive(Clone, Copy)]
pub struct Der<'a>(pub &'a [u8]);

pub struct Element<'a> {
    pub tag: u8,
    pub body: &'a [u8],
    /// With its tag and length.
    pub whole: &'a [u8],
}

impl<'a> Der<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn any(&mut self) -> Option<Element<'a>> {
        let (&[tag, first], rest) = self.0.split_first_chunk()?;
        let (length, rest) = match first {
            0..=0x7f => (usize::from(first), rest),
            0x81..=0x84 => {
                let (digits, rest) = rest.split_at_checked(usize::from(first & 0x7f))?;
                (digits.iter().fold(0, |sum, digit| sum << 8 | usize::from(*digit)), rest)
            }
            _ => return None,
        };
        let (body, rest) = rest.split_at_checked(length)?;
        let whole = &self.0[..self.0.len() - rest.len()];
        self.0 = rest;
        Some(Element { tag, body, whole })
    }

    /// Leaves an element of another tag unread, so it serves for optional fields too.
    pub fn element(&mut self, tag: u8) -> Option<Element<'a>> {
        if self.0.first() == Some(&tag) { self.any() } else { None }
    }

    pub fn bytes(&mut self, tag: u8) -> Option<&'a [u8]> {
        Some(self.element(tag)?.body)
    }

    pub fn enter(&mut self, tag: u8) -> Option<Der<'a>> {
        self.bytes(tag).map(Der)
    }

    pub fn number(&mut self) -> Option<u32> {
        let mut digits = self.bytes(INTEGER)?.iter();
        digits.try_fold(0, |sum: u32, digit| Some(sum.checked_mul(256)? | u32::from(*digit)))
    }

    /// A bit string of whole bytes.
    pub fn bits(&mut self) -> Option<&'a [u8]> {
        self.bytes(BITS)?.strip_prefix(&[0])
    }

    /// An object identifier, with dots.
    pub fn oid(&mut self) -> Option<String> {
        let mut arcs = self.bytes(OID)?.split_inclusive(|byte| *byte < 0x80).map(|digits| {
            digits.iter().try_fold(0, |sum: u128, digit| {
                Some(sum.checked_mul(128)? | u128::from(digit & 0x7f))
            })
        });
        let both = arcs.next()??;
        let first = (both / 40).min(2);
        let start = format!("{first}.{}", both - 40 * first);
        arcs.try_fold(start, |text, arc| Some(text + "." + &arc?.to_string()))
    }

    /// A sequence that starts with an identifier, as algorithms, attributes and bags do.
    pub fn labelled(&mut self) -> Option<(String, Der<'a>)> {
        let mut fields = self.enter(SEQUENCE)?;
        Some((fields.oid()?, fields))
    }
}

/// Writes an element of under 256 bytes.
pub fn short(tag: u8, body: &[u8]) -> Option<Vec<u8>> {
    let length = u8::try_from(body.len()).ok()?;
    let head: &[u8] = if length < 0x80 { &[tag, length] } else { &[tag, 0x81, length] };
    Some([head, body].concat())
}

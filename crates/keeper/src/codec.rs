//! Big-endian numbers and length-prefixed bytes, as on ZooKeeper's wire and in the keeper's files.

use bytes::BufMut;

use crate::machine::{Acl, Identity, Perms};

/// The input ends early, or holds a value that cannot be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Malformed;

pub type Decoded<T> = Result<T, Malformed>;

/// The input that is still to be read.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*head)
    }

    pub fn u8(&mut self) -> Decoded<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn bool(&mut self) -> Decoded<bool> {
        Ok(self.u8()? != 0)
    }

    pub fn i32(&mut self) -> Decoded<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn u32(&mut self) -> Decoded<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Decoded<i64> {
        self.array().map(i64::from_be_bytes)
    }

    pub fn u64(&mut self) -> Decoded<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// A length, or `None` for null.
    fn length(&mut self) -> Decoded<Option<usize>> {
        match self.i32()? {
            -1 => Ok(None),
            length => usize::try_from(length).map(Some).map_err(|_| Malformed),
        }
    }

    pub fn nullable(&mut self) -> Decoded<Option<&'a [u8]>> {
        self.length()?.map(|length| self.0.split_off(..length).ok_or(Malformed)).transpose()
    }

    /// Null reads as empty: some clients write every empty value so.
    pub fn bytes(&mut self) -> Decoded<&'a [u8]> {
        Ok(self.nullable()?.unwrap_or_default())
    }

    pub fn text(&mut self) -> Decoded<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| Malformed)
    }

    /// Reserves nothing for a count that is merely claimed.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        (0..self.length()?.unwrap_or(0)).map(|_| item(self)).collect()
    }

    pub fn option<T>(&mut self, item: impl FnOnce(&mut Self) -> Decoded<T>) -> Decoded<Option<T>> {
        self.bool()?.then(|| item(self)).transpose()
    }

    pub fn identity(&mut self) -> Decoded<Identity> {
        Ok(Identity::new(self.text()?, self.text()?))
    }

    pub fn acl(&mut self) -> Decoded<Vec<Acl>> {
        self.list(|input| Ok(Acl { perms: Perms(input.i32()?), who: input.identity()? }))
    }
}

pub trait Put: BufMut + Sized {
    fn put_bool(&mut self, value: bool) {
        self.put_u8(value.into());
    }

    fn put_sized(&mut self, bytes: impl AsRef<[u8]>) {
        self.put_i32(bytes.as_ref().len() as i32);
        self.put_slice(bytes.as_ref());
    }

    fn put_nullable(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.put_sized(bytes),
            None => self.put_i32(-1),
        }
    }

    fn put_list<I>(&mut self, items: I, mut put: impl FnMut(&mut Self, I::Item))
    where
        I: IntoIterator<IntoIter: ExactSizeIterator>,
    {
        let items = items.into_iter();
        self.put_i32(items.len() as i32);
        items.for_each(|item| put(self, item));
    }

    fn put_option<T>(&mut self, item: Option<T>, put: impl FnOnce(&mut Self, T)) {
        self.put_bool(item.is_some());
        if let Some(item) = item {
            put(self, item);
        }
    }

    fn put_identity(&mut self, identity: &Identity) {
        self.put_sized(&identity.scheme);
        self.put_sized(&identity.id);
    }

    fn put_acl(&mut self, acl: &[Acl]) {
        self.put_list(acl, |out, entry| {
            out.put_i32(entry.perms.0);
            out.put_identity(&entry.who);
        });
    }
}

impl Put for Vec<u8> {}

/// Appends what `fill` writes, behind its length.
pub fn sized<T>(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    out.put_i32(0);
    let start = out.len();
    let filled = fill(out);
    let length = (out.len() - start) as i32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    filled
}

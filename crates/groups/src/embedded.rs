//! What classic consumers put into a group's metadata and assignments. Every version of each
//! starts as the one before it does.

use bytes::{BufMut, Bytes};
use zooka_coordinator::fields::{Reader, put_length, put_text};
use zooka_types::TopicName;

use crate::Share;
use crate::machine::Unreadable;

pub(crate) const CONSUMER: &str = "consumer";

type Named = Vec<(TopicName, Vec<i32>)>;

pub(crate) struct Metadata {
    pub topics: Vec<TopicName>,
    /// Empty if the consumer gives everything up before it joins.
    pub owned: Named,
}

impl Metadata {
    pub fn decode(bytes: &[u8]) -> Result<Metadata, Unreadable> {
        let (version, mut reader) = versioned(bytes)?;
        let topics = topics(&mut reader)?;
        Ok(Metadata { topics, owned: if version >= 1 { named(&mut reader)? } else { Vec::new() } })
    }

    /// Reads no further than version 0 goes.
    pub fn topics(bytes: &[u8]) -> Result<Vec<TopicName>, Unreadable> {
        topics(&mut versioned(bytes)?.1)
    }

    pub fn encode<'a>(topics: impl ExactSizeIterator<Item = &'a TopicName>) -> Bytes {
        let mut out = vec![0, 0];
        put_length(&mut out, topics.len());
        topics.for_each(|topic| put_text(&mut out, Some(topic)));
        put_length(&mut out, 0);
        out.into()
    }
}

#[derive(Default)]
pub(crate) struct Assignment<'a> {
    pub partitions: Named,
    pub user_data: &'a [u8],
}

impl Assignment<'_> {
    pub fn decode(bytes: &[u8]) -> Result<Assignment<'_>, Unreadable> {
        // What a member has that its leader left out.
        if bytes.is_empty() {
            return Ok(Assignment::default());
        }
        let (_, mut reader) = versioned(bytes)?;
        Ok(Assignment { partitions: named(&mut reader)?, user_data: user_data(&mut reader)? })
    }

    pub fn encode(shares: &[Share], user_data: &[u8]) -> Bytes {
        let mut out = vec![0, 0];
        put_length(&mut out, shares.len());
        for Share { name, indexes, .. } in shares {
            put_text(&mut out, Some(name));
            put_length(&mut out, indexes.len());
            indexes.iter().for_each(|index| out.put_i32(*index));
        }
        put_length(&mut out, user_data.len());
        out.put_slice(user_data);
        out.into()
    }
}

fn versioned(bytes: &[u8]) -> Result<(i16, Reader<'_>), Unreadable> {
    let mut reader = Reader::new(bytes);
    match reader.i16()? {
        ..0 => Err(Unreadable("its version is negative")),
        version => Ok((version, reader)),
    }
}

/// No topic can have an illegal name, so those are left out here and below.
fn topics(reader: &mut Reader<'_>) -> Result<Vec<TopicName>, Unreadable> {
    let mut topics = Vec::new();
    for _ in 0..reader.length()? {
        topics.extend(TopicName::new(reader.text()?));
    }
    user_data(reader).map(|_| topics)
}

fn named(reader: &mut Reader<'_>) -> Result<Named, Unreadable> {
    let mut topics = Vec::new();
    for _ in 0..reader.length()? {
        let name = TopicName::new(reader.text()?);
        let indexes = (0..reader.length()?).map(|_| reader.i32()).collect::<Result<_, _>>()?;
        topics.extend(name.map(|name| (name, indexes)));
    }
    Ok(topics)
}

fn user_data<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8], Unreadable> {
    let length = reader.nullable_length()?;
    reader.take(length.unwrap_or(0))
}

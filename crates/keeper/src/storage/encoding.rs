//! Raft's values in a format of our own, for files and for peers, since `openraft`'s types may change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use openraft::{EntryPayload, StoredMembership};
use zooka_types::{HostPort, Timestamp};

use crate::Member;
use crate::codec::{Decoded, Malformed, Put, Reader, sized};
use crate::command::Batch;
use crate::raft::{LeaderId, LogId, Membership, Payload, Seat, SnapshotMeta, Vote};

/// The first byte of a payload that is a membership.
pub const MEMBERSHIP: u8 = 2;

pub trait Stored: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn get(input: &mut Reader) -> Decoded<Self>;
}

/// The fields, in this order.
macro_rules! stored_struct {
    ($type:ty { $($field:ident),* }) => {
        impl $crate::storage::Stored for $type {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::storage::Stored::put(&self.$field, out);)*
            }

            fn get(input: &mut $crate::codec::Reader) -> $crate::codec::Decoded<Self> {
                Ok(Self { $($field: $crate::storage::Stored::get(input)?),* })
            }
        }
    };
}

/// A variant's number, then its fields. A field without a name is written `0: name`.
macro_rules! stored_enum {
    ($type:ty { $($tag:literal => $variant:ident { $($field:tt $(: $name:ident)?),* },)* }) => {
        impl $crate::storage::Stored for $type {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant { $($field $(: $name)?),* } => {
                        out.push($tag);
                        $($crate::storage::Stored::put(stored_enum!(@last $field $($name)?), out);)*
                    })*
                }
            }

            #[allow(clippy::init_numbered_fields)]
            fn get(input: &mut $crate::codec::Reader) -> $crate::codec::Decoded<Self> {
                match input.u8()? {
                    $($tag => Ok(Self::$variant {
                        $($field: $crate::storage::Stored::get(input)?),*
                    }),)*
                    _ => Err($crate::codec::Malformed),
                }
            }
        }
    };
    (@last $field:tt $name:ident) => { $name };
    (@last $name:ident) => { $name };
}

pub(crate) use {stored_enum, stored_struct};

macro_rules! stored_numbers {
    ($($type:ty),*) => {$(
        impl Stored for $type {
            fn put(&self, out: &mut Vec<u8>) {
                out.put_slice(&self.to_be_bytes());
            }

            fn get(input: &mut Reader) -> Decoded<Self> {
                input.array().map(Self::from_be_bytes)
            }
        }
    )*};
}

stored_numbers!(u16, u32, u64, i64);
stored_struct!(HostPort { host, port });
stored_struct!(Member { id, peer, election_port, client, observer });
stored_struct!(LeaderId { term, node_id });
stored_struct!(Vote { leader_id, committed });

impl Stored for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_bool(*self);
    }

    fn get(input: &mut Reader) -> Decoded<Self> {
        input.bool()
    }
}

impl Stored for Duration {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_u64(self.as_millis() as u64);
    }

    fn get(input: &mut Reader) -> Decoded<Self> {
        input.u64().map(Duration::from_millis)
    }
}

impl Stored for String {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_sized(self);
    }

    fn get(input: &mut Reader) -> Decoded<Self> {
        input.text().map(str::to_owned)
    }
}

impl Stored for Bytes {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_sized(self);
    }

    fn get(input: &mut Reader) -> Decoded<Self> {
        input.bytes().map(Bytes::copy_from_slice)
    }
}

impl<T: Stored> Stored for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_list(self, |out, item| item.put(out));
    }

    fn get(input: &mut Reader) -> Decoded<Self> {
        input.list(T::get)
    }
}

/// A lone keeper's seat, the only one in format 1. A member's is longer.
const LONE_SEAT: &[u8] = b"localhost";

/// Behind its length.
impl Stored for Seat {
    fn put(&self, out: &mut Vec<u8>) {
        sized(out, |out| {
            if let Some(member) = &self.member {
                member.put(out);
                out.put_bool(self.listed);
                out.put_bool(self.pinned);
            } else {
                out.put_slice(LONE_SEAT);
            }
        });
    }

    fn get(input: &mut Reader) -> Decoded<Self> {
        let input = &mut Reader(input.bytes()?);
        if input.0 == LONE_SEAT {
            return Ok(Seat::default());
        }
        Ok(Seat { member: Some(Member::get(input)?), listed: input.bool()?, pinned: input.bool()? })
    }
}

impl<T: Stored> Stored for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_option(self.as_ref(), |out, value| value.put(out));
    }

    fn get(input: &mut Reader) -> Decoded<Self> {
        input.option(T::get)
    }
}

impl Stored for LogId {
    fn put(&self, out: &mut Vec<u8>) {
        self.leader_id.put(out);
        out.put_u64(self.index);
    }

    fn get(input: &mut Reader) -> Decoded<Self> {
        Ok(LogId::new(LeaderId::get(input)?, input.u64()?))
    }
}

impl Stored for Membership {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_list(self.get_joint_config(), |out, voters| {
            out.put_list(voters.iter().copied(), BufMut::put_u64);
        });
        out.put_list(self.nodes().collect::<Vec<_>>(), |out, (id, seat)| {
            out.put_u64(*id);
            seat.put(out);
        });
    }

    fn get(input: &mut Reader) -> Decoded<Self> {
        let voters = input.list(|input| input.list(Reader::u64).map(BTreeSet::from_iter))?;
        let nodes = input.list(|input| Ok((input.u64()?, Seat::get(input)?)))?;
        if voters.is_empty() {
            return Ok(Membership::default());
        }
        Membership::new(voters, BTreeMap::from_iter(nodes)).map_err(|_| Malformed)
    }
}

impl Stored for Payload {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            EntryPayload::Blank => out.put_u8(0),
            EntryPayload::Normal(batch) => {
                out.put_u8(1);
                out.put_i64(batch.time.0);
                out.put_sized(&batch.commands);
            }
            EntryPayload::Membership(membership) => {
                out.put_u8(MEMBERSHIP);
                membership.put(out);
            }
        }
    }

    fn get(input: &mut Reader) -> Decoded<Self> {
        match input.u8()? {
            0 => Ok(EntryPayload::Blank),
            1 => Ok(EntryPayload::Normal(Batch {
                time: Timestamp(input.i64()?),
                commands: Bytes::copy_from_slice(input.bytes()?),
            })),
            MEMBERSHIP => Membership::get(input).map(EntryPayload::Membership),
            _ => Err(Malformed),
        }
    }
}

impl Stored for SnapshotMeta {
    fn put(&self, out: &mut Vec<u8>) {
        self.last_log_id.put(out);
        self.last_membership.log_id().put(out);
        self.last_membership.membership().put(out);
    }

    fn get(input: &mut Reader) -> Decoded<Self> {
        Ok(SnapshotMeta {
            last_log_id: Stored::get(input)?,
            last_membership: StoredMembership::new(Stored::get(input)?, Stored::get(input)?),
        })
    }
}

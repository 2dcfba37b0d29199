//! The group's record, which Apache Kafka loads as that of a classic group.
//!
//! There it has one member, the stand-in, which subscribes to every topic that the group reads. So
//! a coordinator that knows nothing of this protocol keeps the offsets, and assigns nothing until
//! the real members' sessions are over. The real members are the user data of its assignment.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::BufMut;
use zooka_coordinator::fields::{Reader, put_length, put_text};
use zooka_types::{TopicId, TopicName, Uuid};

use super::member::{Guest, Member, Profile};
use super::{Consumers, MAX_MEMBERS};
use crate::context::Context;
use crate::embedded::{Assignment, CONSUMER, Metadata};
use crate::format::{StoredGroup, StoredMember};
use crate::machine::Unreadable;
use crate::{Assignor, DescribedMember, Generation, Identity, Subscription, Text};

/// The stand-in's member id, which no classic member can have, since theirs end in a UUID. It is
/// also the protocol of such a group once it is empty.
pub(crate) const STAND_IN: &str = "zooka-consumer-protocol";

const VERSION: i16 = 1;

impl Consumers {
    pub(super) fn to_record(&self, cx: &Context) -> StoredGroup {
        let empty = StoredGroup {
            protocol_type: CONSUMER.into(),
            generation: self.epoch,
            protocol: Some(STAND_IN.into()),
            leader: None,
            state_since: Some(cx.now.wall),
            members: Vec::new(),
        };
        if self.members.is_empty() {
            return empty;
        }
        let session_timeout = cx.config.consumer.session_timeout;
        let described = DescribedMember {
            identity: Identity { member_id: STAND_IN.into(), instance_id: None },
            client_id: STAND_IN.into(),
            client_host: Text::default(),
            metadata: Metadata::encode(self.topics.iter()),
            assignment: Assignment::encode(&[], &self.encode()),
        };
        StoredGroup {
            // One that classic consumers offer, so that they can join beside the stand-in.
            protocol: self.shared_protocol().or(Some(Assignor::Range.name().into())),
            leader: Some(STAND_IN.into()),
            members: vec![StoredMember {
                described,
                rebalance_timeout: session_timeout,
                session_timeout,
            }],
            ..empty
        }
    }

    /// `None` for the record of a classic group.
    pub fn restore(id: &Text, stored: &StoredGroup) -> Result<Option<Consumers>, Unreadable> {
        let stand_in = match &stored.members[..] {
            [only] if *only.described.identity.member_id == *STAND_IN => &only.described,
            _ => return Ok(None),
        };
        let topics = Metadata::topics(&stand_in.metadata)?.into_iter().collect();
        let mut group =
            Consumers { id: id.clone(), epoch: stored.generation, topics, ..Default::default() };
        group.decode(&mut Reader::new(Assignment::decode(&stand_in.assignment)?.user_data))?;
        group.subscriptions.confine(group.topics.clone());
        Ok(Some(group))
    }

    /// The distinct subscriptions, the members, and for each topic the holder of each partition:
    /// 0 for none, or twice the member's place counted from 1, plus 1 if it is giving it up.
    fn encode(&self) -> Vec<u8> {
        let mut out = VERSION.to_be_bytes().to_vec();
        let (subscriptions, indexes) =
            self.subscriptions.group_by(|entry| (&entry.asked.pattern, &entry.asked.topics));
        put_length(&mut out, subscriptions.len());
        for (pattern, topics) in subscriptions {
            put_text(&mut out, pattern.as_deref());
            put_texts(&mut out, topics.iter().map(TopicName::as_str));
        }
        put_length(&mut out, self.members.len());
        let mut holders = BTreeMap::<TopicId, Vec<u16>>::new();
        for (member, place) in self.members.values().zip(1..) {
            put_length(&mut out, indexes[&member.subscription]);
            put_member(&mut out, member);
            for (partitions, flag) in [(&member.assigned, 0), (&member.revoking, 1)] {
                for &(topic, index) in partitions {
                    let (holders, index) = (holders.entry(topic).or_default(), index as usize);
                    holders.resize(holders.len().max(index + 1), 0);
                    holders[index] = 2 * place + flag;
                }
            }
        }
        put_length(&mut out, holders.len());
        for (topic, holders) in holders {
            out.put_slice(&topic.0);
            put_length(&mut out, holders.len());
            holders.into_iter().for_each(|holder| out.put_u16(holder));
        }
        out
    }

    fn decode(&mut self, reader: &mut Reader<'_>) -> Result<(), Unreadable> {
        const DAMAGED: Unreadable = Unreadable("its members and partitions do not fit together");
        if reader.i16()? != VERSION {
            return Err(Unreadable("a newer zooka wrote it"));
        }
        let mut ids = Vec::new();
        for _ in 0..reader.length()? {
            let pattern = text(reader)?;
            let topics = texts(reader)?.iter().flat_map(|name| TopicName::new(name)).collect();
            ids.push(self.subscriptions.hold(&Subscription { topics, pattern }));
        }
        let mut members = Vec::new();
        for _ in 0..reader.length()? {
            let id = *ids.get(reader.length()?).ok_or(DAMAGED)?;
            let subscription = self.subscriptions.hold_again(id);
            members.push(Box::new(Member { subscription, ..member(reader)? }));
        }
        ids.into_iter().for_each(|id| self.subscriptions.release(id));
        for _ in 0..reader.length()? {
            let topic = Uuid(reader.array()?);
            for index in 0..reader.i32()? {
                let holder = usize::from(u16::from_be_bytes(reader.array()?));
                let Some(place) = (holder / 2).checked_sub(1) else { continue };
                let Member { assigned, revoking, .. } =
                    &mut **members.get_mut(place).ok_or(DAMAGED)?;
                if holder % 2 == 0 { assigned } else { revoking }.insert((topic, index));
            }
        }
        let count = members.len();
        for mut member in members {
            (member.target, member.is_settled) =
                (member.assigned.clone(), member.revoking.is_empty());
            // It may have been told of the group's epoch after this was written.
            if member.is_settled && !member.is_guest() && member.epoch != Generation::JOIN {
                member.epoch = self.epoch;
            }
            self.insert(member);
        }
        if self.members.len() == count && (1..=MAX_MEMBERS).contains(&count) {
            Ok(())
        } else {
            Err(DAMAGED)
        }
    }
}

fn put_member(out: &mut Vec<u8>, member: &Member) {
    let Member { identity, profile, .. } = member;
    put_text(out, Some(&identity.member_id));
    put_text(out, identity.instance_id.as_deref());
    put_text(out, Some(&profile.client_id));
    put_text(out, Some(&profile.client_host));
    put_text(out, profile.rack.as_deref());
    put_millis(out, profile.rebalance_timeout);
    put_text(out, profile.assignor.map(Assignor::name));
    out.put_u8(member.is_guest().into());
    if let Some(guest) = &profile.guest {
        put_millis(out, guest.session_timeout);
        put_texts(out, guest.protocols.iter().map(|name| &**name));
    }
    [member.epoch, member.fence, member.heard].iter().for_each(|epoch| out.put_i32(epoch.0));
    out.put_u8(member.is_away.into());
}

fn member(reader: &mut Reader<'_>) -> Result<Member, Unreadable> {
    Ok(Member {
        identity: Identity { member_id: reader.text()?.into(), instance_id: text(reader)? },
        profile: Profile {
            client_id: reader.text()?.into(),
            client_host: reader.text()?.into(),
            rack: text(reader)?,
            rebalance_timeout: reader.millis()?,
            assignor: reader.nullable_text()?.and_then(Assignor::named),
            guest: match reader.array()? {
                [0] => None,
                _ => Some(Guest { session_timeout: reader.millis()?, protocols: texts(reader)? }),
            },
        },
        epoch: Generation(reader.i32()?),
        fence: Generation(reader.i32()?),
        heard: Generation(reader.i32()?),
        is_away: reader.array()? != [0],
        ..Member::default()
    })
}

fn put_millis(out: &mut Vec<u8>, span: Duration) {
    out.put_i32(i32::try_from(span.as_millis()).unwrap_or(i32::MAX));
}

fn put_texts<'a>(out: &mut Vec<u8>, texts: impl ExactSizeIterator<Item = &'a str>) {
    put_length(out, texts.len());
    texts.for_each(|text| put_text(out, Some(text)));
}

fn text(reader: &mut Reader<'_>) -> Result<Option<Text>, Unreadable> {
    Ok(reader.nullable_text()?.map(Text::from))
}

fn texts(reader: &mut Reader<'_>) -> Result<Vec<Text>, Unreadable> {
    (0..reader.length()?).map(|_| reader.text().map(Text::from)).collect()
}

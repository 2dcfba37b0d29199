//! Produce and Fetch responses can name a partition's new leader, which saves the client a
//! Metadata request.

use bytes::BufMut;
use zooka_types::{BrokerId, HostPort, LeaderEpoch};

use crate::fields::Writer;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Redirect {
    pub leader: BrokerId,
    pub epoch: LeaderEpoch,
    pub address: HostPort,
    pub rack: Option<String>,
}

impl Redirect {
    pub(crate) fn write_leader(&self, writer: &mut Writer) {
        writer.out.put_i32(self.leader.0);
        writer.out.put_i32(self.epoch.0);
        writer.tag_count(0);
    }
}

/// Ends a response with its one tagged field: the address of each leader that it named.
pub(crate) fn write_endpoints(writer: &mut Writer, mut redirects: Vec<&Redirect>) {
    redirects.sort_by_key(|redirect| redirect.leader);
    redirects.dedup_by_key(|redirect| redirect.leader);
    if redirects.is_empty() {
        return writer.tag_count(0);
    }
    writer.tag_count(1);
    writer.tagged(0, |field| {
        field.length(Some(redirects.len()));
        for redirect in redirects {
            field.out.put_i32(redirect.leader.0);
            field.string(Some(&redirect.address.host));
            field.out.put_i32(redirect.address.port.into());
            field.string(redirect.rack.as_deref());
            field.tag_count(0);
        }
    });
}

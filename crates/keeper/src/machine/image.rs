//! The durable state as a stream of records, for snapshots. This is a stored format.

use std::sync::Arc;
use std::time::Duration;

use bytes::BufMut;
use foldhash::HashMap;
use zooka_types::{SessionId, Timestamp};

use super::acl::SharedAcl;
use super::nodes::{Lifetime, Node, Nodes};
use super::sessions::Session;
use super::{Machine, Password, Zxid};
use crate::codec::{Decoded, Malformed, Put, Reader};

const ZXID: u8 = 1;
const SESSION: u8 = 2;
/// Nodes name a list by its place among these records.
const ACL: u8 = 3;
const NODE: u8 = 4;

const PIECE_BYTES: usize = 256 << 10;

/// The durable state at one moment. Later writes do not reach it.
pub struct Image {
    zxid: Zxid,
    sessions: Vec<(SessionId, Duration, Password)>,
    nodes: Nodes,
}

impl Machine {
    pub(crate) fn image(&self) -> Image {
        let sessions = self.sessions.iter().map(|(id, found)| (*id, found.timeout, found.password));
        Image { zxid: self.zxid, sessions: sessions.collect(), nodes: self.nodes.clone() }
    }
}

impl Image {
    /// Gives `emit` pieces that each hold whole records, and are never empty.
    pub fn encode<E>(&self, mut emit: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let mut out = vec![ZXID];
        out.put_i64(self.zxid.0);
        for (id, timeout, password) in &self.sessions {
            out.put_u8(SESSION);
            out.put_i64(id.0);
            out.put_u32(timeout.as_millis() as u32);
            out.put_slice(password);
        }
        let mut acl_numbers = HashMap::default();
        for node in self.nodes.iter() {
            if out.len() >= PIECE_BYTES {
                emit(&out)?;
                out.clear();
            }
            let next_number = acl_numbers.len() as u32;
            let acl_number = *acl_numbers.entry(Arc::as_ptr(&node.acl)).or_insert_with(|| {
                out.put_u8(ACL);
                out.put_acl(&node.acl);
                next_number
            });
            put_node(&mut out, node, acl_number);
        }
        emit(&out)
    }

    pub fn loader() -> Loader {
        Loader { machine: Machine::without_nodes(), acls: Vec::new() }
    }
}

fn put_node(out: &mut Vec<u8>, node: &Node, acl_number: u32) {
    out.put_u8(NODE);
    out.put_sized(node.path());
    out.put_nullable(node.data());
    out.put_u32(acl_number);
    let (kind, number) = match node.lifetime() {
        Lifetime::Persistent => (0, None),
        Lifetime::Ephemeral(owner) => (1, Some(owner.0)),
        Lifetime::Container => (2, None),
        Lifetime::Ttl { ms } => (3, Some(ms)),
    };
    out.put_u8(kind);
    let longs = [node.czxid.0, node.ctime.0, node.mzxid.0, node.mtime.0, node.pzxid.0];
    number.into_iter().chain(longs).for_each(|value| out.put_i64(value));
    for value in [node.version, node.aversion, node.creates, node.children] {
        out.put_i32(value);
    }
}

pub struct Loader {
    machine: Machine,
    acls: Vec<SharedAcl>,
}

impl Loader {
    pub fn load(&mut self, piece: &[u8]) -> Decoded<()> {
        let input = &mut Reader(piece);
        while !input.0.is_empty() {
            match input.u8()? {
                ZXID => self.machine.zxid = Zxid(input.i64()?),
                SESSION => {
                    let id = SessionId(input.i64()?);
                    let timeout = Duration::from_millis(input.u32()?.into());
                    self.machine.sessions.insert(id, Session::new(timeout, input.array()?));
                }
                ACL => self.acls.push(self.machine.acls.share(input.acl()?)),
                NODE => self.machine.insert(self.node(input)?),
                _ => return Err(Malformed),
            }
        }
        Ok(())
    }

    fn node(&self, input: &mut Reader) -> Decoded<Node> {
        let (path, data) = (input.text()?, input.nullable()?);
        let acl = self.acls.get(input.u32()? as usize).ok_or(Malformed)?.clone();
        let lifetime = match input.u8()? {
            0 => Lifetime::Persistent,
            1 => Lifetime::Ephemeral(SessionId(input.i64()?)),
            2 => Lifetime::Container,
            3 => Lifetime::Ttl { ms: input.i64()? },
            _ => return Err(Malformed),
        };
        let (czxid, ctime) = (Zxid(input.i64()?), Timestamp(input.i64()?));
        let mut node = Node::new(path, data, acl, lifetime, czxid, ctime);
        (node.mzxid, node.mtime) = (Zxid(input.i64()?), Timestamp(input.i64()?));
        node.pzxid = Zxid(input.i64()?);
        (node.version, node.aversion) = (input.i32()?, input.i32()?);
        (node.creates, node.children) = (input.i32()?, input.i32()?);
        Ok(node)
    }

    pub fn finish(self) -> Machine {
        self.machine
    }
}

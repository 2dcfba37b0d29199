//! All nodes in one sorted sequence, where the children of a node lie side by side.

use std::sync::Arc;

use zooka_types::{SessionId, Timestamp};

use super::acl::SharedAcl;
use super::{Stat, Zxid};

const MAX_CHUNK_NODES: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Persistent,
    Ephemeral(SessionId),
    Container,
    Ttl { ms: i64 },
}

/// `Lifetime` without its number, which a node keeps apart to save padding.
#[derive(Clone, Copy)]
enum LifetimeKind {
    Persistent,
    Ephemeral,
    Container,
    Ttl,
}

#[derive(Clone)]
pub struct Node {
    /// The path, then the data.
    bytes: Arc<[u8]>,
    path_len: u32,
    has_data: bool,
    lifetime_kind: LifetimeKind,
    owner_or_ttl: i64,
    pub acl: SharedAcl,
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub pzxid: Zxid,
    pub ctime: Timestamp,
    pub mtime: Timestamp,
    pub version: i32,
    pub aversion: i32,
    /// How many children were ever created. It is the next sequential child's number.
    pub creates: i32,
    pub children: i32,
}

const _: () = assert!(size_of::<Node>() <= 96, "a large tree's memory depends on this");

impl Node {
    pub fn new(
        path: &str,
        data: Option<&[u8]>,
        acl: SharedAcl,
        lifetime: Lifetime,
        zxid: Zxid,
        time: Timestamp,
    ) -> Node {
        let (lifetime_kind, owner_or_ttl) = match lifetime {
            Lifetime::Persistent => (LifetimeKind::Persistent, 0),
            Lifetime::Ephemeral(owner) => (LifetimeKind::Ephemeral, owner.0),
            Lifetime::Container => (LifetimeKind::Container, 0),
            Lifetime::Ttl { ms } => (LifetimeKind::Ttl, ms),
        };
        Node {
            bytes: [path.as_bytes(), data.unwrap_or_default()].concat().into(),
            path_len: path.len() as u32,
            has_data: data.is_some(),
            lifetime_kind,
            owner_or_ttl,
            acl,
            czxid: zxid,
            mzxid: zxid,
            pzxid: zxid,
            ctime: time,
            mtime: time,
            version: 0,
            aversion: 0,
            creates: 0,
            children: 0,
        }
    }

    fn path_bytes(&self) -> &[u8] {
        &self.bytes[..self.path_len as usize]
    }

    pub fn path(&self) -> &str {
        str::from_utf8(self.path_bytes()).expect("it was copied from a str")
    }

    pub fn name(&self) -> &str {
        self.path().rsplit('/').next().unwrap_or_default()
    }

    pub fn data(&self) -> Option<&[u8]> {
        self.has_data.then(|| &self.bytes[self.path_len as usize..])
    }

    pub fn set_data(&mut self, data: Option<&[u8]>) {
        self.bytes = [self.path_bytes(), data.unwrap_or_default()].concat().into();
        self.has_data = data.is_some();
    }

    pub fn lifetime(&self) -> Lifetime {
        match self.lifetime_kind {
            LifetimeKind::Persistent => Lifetime::Persistent,
            LifetimeKind::Ephemeral => Lifetime::Ephemeral(SessionId(self.owner_or_ttl)),
            LifetimeKind::Container => Lifetime::Container,
            LifetimeKind::Ttl => Lifetime::Ttl { ms: self.owner_or_ttl },
        }
    }

    pub fn stat(&self) -> Stat {
        Stat {
            czxid: self.czxid,
            mzxid: self.mzxid,
            ctime: self.ctime,
            mtime: self.mtime,
            version: self.version,
            // Creates plus deletes.
            cversion: self.creates.wrapping_mul(2).wrapping_sub(self.children),
            aversion: self.aversion,
            ephemeral_owner: match self.lifetime() {
                Lifetime::Ephemeral(owner) => Some(owner),
                _ => None,
            },
            data_length: self.data().map_or(0, |data| data.len() as i32),
            num_children: self.children,
            pzxid: self.pzxid,
        }
    }

    fn key(&self) -> Key<'_> {
        key(self.path_bytes())
    }
}

/// A path up to and with its last slash, and the name behind that.
type Key<'a> = (&'a [u8], &'a [u8]);

fn key(path: &[u8]) -> Key<'_> {
    path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
}

/// A clone shares its chunks until one side changes them, so a snapshot starts at once.
#[derive(Clone, Default)]
pub struct Nodes {
    /// None is empty.
    chunks: Vec<Chunk>,
    len: usize,
}

#[derive(Clone, Default)]
struct Chunk {
    /// The least path that belongs here, unless this is the first chunk, and where its name begins.
    /// A copy spares a search two cache misses at each step.
    floor: (Arc<[u8]>, usize),
    nodes: Arc<Vec<Node>>,
}

impl Nodes {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The chunk for this key, and the place in it where the node is or would go.
    fn find(&self, key: Key) -> (usize, Result<usize, usize>) {
        let later = self.chunks.get(1..).unwrap_or_default();
        let chunk = later.partition_point(|Chunk { floor, .. }| floor.0.split_at(floor.1) <= key);
        let search = |chunk: &Chunk| chunk.nodes.binary_search_by(|node| node.key().cmp(&key));
        (chunk, self.chunks.get(chunk).map_or(Err(0), search))
    }

    pub fn get(&self, path: &str) -> Option<&Node> {
        let (chunk, place) = self.find(key(path.as_bytes()));
        place.ok().map(|place| &self.chunks[chunk].nodes[place])
    }

    pub fn get_mut(&mut self, path: &str) -> Option<&mut Node> {
        let (chunk, place) = self.find(key(path.as_bytes()));
        place.ok().map(|place| &mut Arc::make_mut(&mut self.chunks[chunk].nodes)[place])
    }

    /// Replaces a node of the same path.
    pub fn insert(&mut self, node: Node) {
        let (chunk, place) = self.find(node.key());
        if self.chunks.is_empty() {
            self.chunks.push(Chunk::default());
        }
        let nodes = Arc::make_mut(&mut self.chunks[chunk].nodes);
        let place = match place {
            Ok(place) => return nodes[place] = node,
            Err(place) => place,
        };
        if nodes.len() == nodes.capacity() {
            // Doubling would leave a third of the tree's memory unused.
            nodes.reserve_exact(8);
        }
        nodes.insert(place, node);
        self.len += 1;
        if nodes.len() >= MAX_CHUNK_NODES {
            let upper = nodes.split_off(MAX_CHUNK_NODES / 2);
            // A new allocation, since an allocator need not give back half of an old one.
            let mut lower = Vec::with_capacity(nodes.len());
            lower.append(nodes);
            *nodes = lower;
            let floor = (upper[0].path_bytes().into(), upper[0].key().0.len());
            self.chunks.insert(chunk + 1, Chunk { floor, nodes: Arc::new(upper) });
        }
    }

    pub fn remove(&mut self, path: &str) -> Option<Node> {
        let (chunk, place) = self.find(key(path.as_bytes()));
        let place = place.ok()?;
        let nodes = Arc::make_mut(&mut self.chunks[chunk].nodes);
        let node = nodes.remove(place);
        self.len -= 1;
        if nodes.is_empty() {
            self.chunks.remove(chunk);
        } else if nodes.len() < nodes.capacity() / 4 {
            nodes.shrink_to_fit();
        }
        Some(node)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        self.chunks.iter().flat_map(|chunk| chunk.nodes.iter())
    }

    /// Everything below `path`, its children first.
    pub fn descendants(&self, path: &str) -> impl Iterator<Item = &Node> + use<'_> {
        let prefix = [path.trim_end_matches('/').as_bytes(), b"/"].concat();
        let (chunk, place) = self.find((&prefix, b""));
        // Only the root has an empty name, and it is not below itself.
        let first = place.map_or_else(|place| place, |root| root + 1);
        let onwards = self.chunks[chunk..].iter().flat_map(|chunk| chunk.nodes.iter()).skip(first);
        onwards.take_while(move |node| node.path_bytes().starts_with(&prefix))
    }
}

//! The client's side of ZooKeeper's wire format.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut};
use zooka_types::{SessionId, Timestamp};
use zooka_znodes::{
    Change, CreateMode, Failure, Node, Op, OpResult, Outcome, Reply, Request, Stat, WatchEvent,
    ZkError, paths,
};

pub const NOTIFICATION_XID: i32 = -1;
const PING_XID: i32 = -2;
const SET_WATCHES_XID: i32 = -8;

const ERROR: i32 = -1;
const CREATE: i32 = 1;
const DELETE: i32 = 2;
const EXISTS: i32 = 3;
const GET_DATA: i32 = 4;
const SET_DATA: i32 = 5;
const GET_CHILDREN: i32 = 8;
const SYNC: i32 = 9;
const PING: i32 = 11;
const CHECK: i32 = 13;
const MULTI: i32 = 14;
const SET_WATCHES: i32 = 101;
const SASL: i32 = 102;
const CLOSE_SESSION: i32 = -11;

const READ: i32 = 1;
const ALL_PERMISSIONS: i32 = 31;

/// What resumes a session.
#[derive(Clone)]
pub struct Session {
    pub id: SessionId,
    pub timeout: Duration,
    password: Vec<u8>,
}

fn frame(out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_i32(0);
    body(out);
    let length = (out.len() - start - 4) as i32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

pub fn call(out: &mut Vec<u8>, xid: i32, code: i32, body: impl FnOnce(&mut Vec<u8>)) {
    frame(out, |out| {
        out.put_i32(xid);
        out.put_i32(code);
        body(out);
    });
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_i32(bytes.len() as i32);
    out.put_slice(bytes);
}

pub fn put_path(out: &mut Vec<u8>, chroot: &str, path: &str) {
    let path = if path == "/" && !chroot.is_empty() { "" } else { path };
    out.put_i32((chroot.len() + path.len()) as i32);
    out.put_slice(chroot.as_bytes());
    out.put_slice(path.as_bytes());
}

pub fn put_connect(out: &mut Vec<u8>, old: Option<&Session>, last_zxid: i64, timeout: Duration) {
    frame(out, |out| {
        out.put_i32(0); // protocol version
        out.put_i64(last_zxid);
        out.put_i32(i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX));
        out.put_i64(old.map_or(0, |session| session.id.0));
        put_bytes(out, old.map_or(&[0; 16], |session| &session.password));
        out.put_u8(0); // a read-only server will not do
    });
}

pub fn put_ping(out: &mut Vec<u8>) {
    call(out, PING_XID, PING, |_| {});
}

pub fn put_sasl(out: &mut Vec<u8>, token: &[u8]) {
    call(out, 0, SASL, |out| put_bytes(out, token));
}

pub fn put_close(out: &mut Vec<u8>, xid: i32) {
    call(out, xid, CLOSE_SESSION, |_| {});
}

/// The lists are of data watches, watches on missing znodes, and watches on children.
pub fn put_watches(out: &mut Vec<u8>, chroot: &str, last_zxid: i64, lists: &[Vec<&str>; 3]) {
    call(out, SET_WATCHES_XID, SET_WATCHES, |out| {
        out.put_i64(last_zxid);
        for paths in lists {
            out.put_i32(paths.len() as i32);
            paths.iter().for_each(|path| put_path(out, chroot, path));
        }
    });
}

/// With `protects`, new znodes get Kafka's ACLs. It holds what lies before Kafka's part of a path.
pub fn put_request(
    out: &mut Vec<u8>,
    chroot: &str,
    protects: Option<&str>,
    xid: i32,
    request: &Request,
) {
    let mut read = |code, path: &str, watch: bool| {
        call(out, xid, code, |out| {
            put_path(out, chroot, path);
            out.put_u8(watch.into());
        });
    };
    match request {
        Request::Get { path, watch } => read(GET_DATA, path, *watch),
        Request::Children { path, watch } => read(GET_CHILDREN, path, *watch),
        Request::Exists { path, watch } => read(EXISTS, path, *watch),
        Request::Sync => call(out, xid, SYNC, |out| put_path(out, chroot, "/")),
        Request::Multi(ops) => call(out, xid, MULTI, |out| {
            ops.iter().for_each(|op| put_op(out, chroot, protects, op));
            put_op_header(out, ERROR, true);
        }),
    }
}

fn put_op_header(out: &mut Vec<u8>, code: i32, done: bool) {
    out.put_i32(code);
    out.put_u8(done.into());
    out.put_i32(-1);
}

fn put_op(out: &mut Vec<u8>, chroot: &str, protects: Option<&str>, op: &Op) {
    let code = match op {
        Op::Create { .. } => CREATE,
        Op::Set { .. } => SET_DATA,
        Op::Delete { .. } => DELETE,
        Op::Check { .. } => CHECK,
    };
    put_op_header(out, code, false);
    put_path(out, chroot, op.path());
    match op {
        Op::Create { data, mode, .. } => {
            match data {
                Some(data) => put_bytes(out, data),
                None => out.put_i32(-1),
            }
            let acl = acl_of(op.path(), protects);
            out.put_i32(acl.len() as i32);
            for (permissions, scheme, id) in acl {
                out.put_i32(*permissions);
                put_bytes(out, scheme.as_bytes());
                put_bytes(out, id.as_bytes());
            }
            out.put_i32(match mode {
                CreateMode::Persistent => 0,
                CreateMode::Ephemeral => 1,
                CreateMode::Sequential => 2,
            });
        }
        Op::Set { data, version, .. } => {
            put_bytes(out, data);
            out.put_i32(version.unwrap_or(-1));
        }
        Op::Delete { version, .. } => out.put_i32(version.unwrap_or(-1)),
        Op::Check { version, .. } => out.put_i32(*version),
    }
}

/// Kafka's choice. `auth` stands for whoever creates the znode.
fn acl_of(path: &str, protects: Option<&str>) -> &'static [(i32, &'static str, &'static str)] {
    let path = path.strip_prefix(protects.unwrap_or_default()).unwrap_or(path);
    if protects.is_none() || path == "/consumers" {
        &[(ALL_PERMISSIONS, "world", "anyone")]
    } else if paths::SENSITIVE.iter().any(|prefix| path.starts_with(prefix)) {
        &[(ALL_PERMISSIONS, "auth", "")]
    } else {
        &[(ALL_PERMISSIONS, "auth", ""), (READ, "world", "anyone")]
    }
}

pub fn not_zookeeper() -> io::Error {
    io::Error::other("the answer is not ZooKeeper's protocol; is that a port for TLS?")
}

fn error(code: i32) -> ZkError {
    match code {
        // The second says that this connection no longer carries the session.
        -4 | -118 => ZkError::ConnectionLoss,
        -101 => ZkError::NoNode,
        -102 | -124 => ZkError::NoAuth,
        -103 => ZkError::BadVersion,
        -108 => ZkError::NoChildrenForEphemerals,
        -110 => ZkError::NodeExists,
        -111 => ZkError::NotEmpty,
        -112 => ZkError::SessionExpired,
        -119 => ZkError::ReadOnly,
        other => ZkError::Other(other),
    }
}

pub struct Header {
    pub xid: i32,
    pub zxid: i64,
    pub error: Option<ZkError>,
}

/// One frame from the server, without its length.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn i32(&mut self) -> io::Result<i32> {
        self.0.try_get_i32().map_err(|_| not_zookeeper())
    }

    pub fn i64(&mut self) -> io::Result<i64> {
        self.0.try_get_i64().map_err(|_| not_zookeeper())
    }

    /// Null reads as empty.
    pub fn bytes(&mut self) -> io::Result<&'a [u8]> {
        let length = usize::try_from(self.i32()?).unwrap_or(0);
        self.0.split_off(..length).ok_or_else(not_zookeeper)
    }

    pub fn text(&mut self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(self.bytes()?).into_owned())
    }

    pub fn path(&mut self, chroot: &str) -> io::Result<String> {
        let path = self.text()?;
        Ok(match path.strip_prefix(chroot) {
            Some("") => "/".to_owned(),
            Some(below) => below.to_owned(),
            None => path,
        })
    }

    fn stat(&mut self) -> io::Result<Stat> {
        let (czxid, mzxid) = (self.i64()?, self.i64()?);
        let (ctime, mtime) = (Timestamp(self.i64()?), Timestamp(self.i64()?));
        let (version, cversion, _aversion) = (self.i32()?, self.i32()?, self.i32()?);
        let owner = Some(self.i64()?).filter(|owner| *owner != 0).map(SessionId);
        let (_length, children, _pzxid) = (self.i32()?, self.i32()?, self.i64()?);
        Ok(Stat { czxid, mzxid, ctime, mtime, version, cversion, owner, children })
    }

    /// `None` if the session that we asked for has expired.
    pub fn connected(mut self) -> io::Result<Option<Session>> {
        let (_protocol, timeout_ms, id) = (self.i32()?, self.i32()?, SessionId(self.i64()?));
        let password = self.bytes()?.to_vec();
        let timeout = Duration::from_millis(timeout_ms.unsigned_abs().into());
        Ok((timeout_ms > 0).then_some(Session { id, timeout, password }))
    }

    pub fn header(&mut self) -> io::Result<Header> {
        let (xid, zxid, code) = (self.i32()?, self.i64()?, self.i32()?);
        Ok(Header { xid, zxid, error: (code != 0).then(|| error(code)) })
    }

    pub fn notification(mut self, chroot: &str) -> io::Result<Option<WatchEvent>> {
        let (kind, _state) = (self.i32()?, self.i32()?);
        let change = match kind {
            1 => Change::Created,
            2 => Change::Deleted,
            3 => Change::Data,
            4 => Change::Children,
            _ => return Ok(None),
        };
        Ok(Some(WatchEvent { path: self.path(chroot)?, change }))
    }

    pub fn outcome(mut self, chroot: &str, header: &Header, to: &Request) -> io::Result<Outcome> {
        Ok(Ok(match (to, header.error) {
            (Request::Multi(ops), _) if !self.0.is_empty() => return self.multi(chroot, ops.len()),
            (Request::Exists { .. }, Some(ZkError::NoNode)) => Reply::Exists(None),
            (_, Some(error)) => return Ok(Err(error.into())),
            (Request::Multi(_), None) => return Err(not_zookeeper()),
            (Request::Exists { .. }, None) => Reply::Exists(Some(self.stat()?)),
            (Request::Get { .. }, None) => {
                Reply::Data(Node { data: self.bytes()?.to_vec(), stat: self.stat()? })
            }
            (Request::Children { .. }, None) => {
                Reply::Children((0..self.i32()?).map(|_| self.text()).collect::<Result<_, _>>()?)
            }
            (Request::Sync, None) => Reply::Synced,
        }))
    }

    fn multi(mut self, chroot: &str, count: usize) -> io::Result<Outcome> {
        let mut results = Vec::with_capacity(count);
        for op in 0..count {
            let code = self.i32()?;
            let _done_and_error = self.0.split_off(..5).ok_or_else(not_zookeeper)?;
            results.push(match code {
                CREATE => OpResult::Created(self.path(chroot)?),
                SET_DATA => OpResult::Set(self.stat()?),
                DELETE => OpResult::Deleted,
                CHECK => OpResult::Checked,
                ERROR => match self.i32()? {
                    0 => continue, // rolled back because a later one failed
                    code => return Ok(Err(Failure { error: error(code), op })),
                },
                _ => return Err(not_zookeeper()),
            });
        }
        if results.len() == count { Ok(Ok(Reply::Multi(results))) } else { Err(not_zookeeper()) }
    }
}

/// Reads the bytes as each kind of frame that a server sends. For fuzzing.
pub fn check_reply(frame: &[u8]) {
    let _ = (Reader(frame).connected(), Reader(frame).notification("/k"));
    for request in [
        Request::Children { path: "/".into(), watch: false },
        Request::Get { path: "/".into(), watch: false },
        Request::Multi(vec![Op::create_empty("/a"), Op::set("/a", Vec::new(), None)]),
    ] {
        let mut reader = Reader(frame);
        let _ = reader.header().and_then(|header| reader.outcome("/k", &header, &request));
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn read(frame: &[u8], request: &Request) -> io::Result<Outcome> {
        let mut reader = Reader(frame);
        let header = reader.header()?;
        reader.outcome("/k", &header, request)
    }

    #[test]
    fn cut_replies_are_refused_and_damaged_ones_do_no_harm() {
        let mut names = vec![0; 16];
        names.put_i32(1);
        put_bytes(&mut names, b"a");
        let mut created = vec![0; 16];
        put_op_header(&mut created, CREATE, false);
        put_bytes(&mut created, b"/k/a");
        let cases = [
            (names, Request::Children { path: "/".into(), watch: false }),
            (created, Request::Multi(vec![Op::create_empty("/a")])),
            (vec![0; 16 + 4 + 68], Request::Get { path: "/a".into(), watch: false }),
        ];
        let created = Reply::Multi(vec![OpResult::Created("/a".into())]);
        assert_eq!(read(&cases[1].0, &cases[1].1).unwrap(), Ok(created));

        let mut random = StdRng::seed_from_u64(1);
        for (frame, request) in cases {
            assert!(read(&frame, &request).unwrap().is_ok());
            assert!((0..frame.len()).all(|length| read(&frame[..length], &request).is_err()));
            for _ in 0..2_000 {
                let mut damaged = frame.clone();
                damaged[random.random_range(0..frame.len())] = random.random();
                if let Ok(Ok(Reply::Children(names))) = read(&damaged, &request) {
                    assert!(names.len() <= 1);
                }
                let _ = Reader(&damaged[16..]).notification("/k");
                let _ = Reader(&damaged).connected();
            }
        }
    }
}

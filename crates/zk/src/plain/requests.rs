//! Each request, and the reading of its answer.

use std::io;

use bytes::{BufMut, BytesMut};
use zooka_types::Timestamp;

use super::{AUTH, Answer, Call, Code, Held, Notice, Session};
use crate::codec::{Reader, put_bytes, put_path};

const CREATE: i32 = 1;
const DELETE: i32 = 2;
const EXISTS: i32 = 3;
const GET_DATA: i32 = 4;
const SET_DATA: i32 = 5;
const GET_ACL: i32 = 6;
const SET_ACL: i32 = 7;
const SYNC: i32 = 9;
const GET_CHILDREN: i32 = 12;
const RECONFIG: i32 = 16;
const REMOVE_WATCHES: i32 = 18;
const CREATE_CONTAINER: i32 = 19;
const CREATE_TTL: i32 = 21;
const GET_EPHEMERALS: i32 = 103;
const COUNT_DESCENDANTS: i32 = 104;
const ADD_WATCH: i32 = 106;
const WHO_AM_I: i32 = 107;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    pub czxid: i64,
    pub mzxid: i64,
    pub ctime: Timestamp,
    pub mtime: Timestamp,
    pub version: i32,
    pub cversion: i32,
    pub aversion: i32,
    /// Zero unless the node is ephemeral.
    pub owner: i64,
    pub length: i32,
    pub children: i32,
    pub pzxid: i64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Acl {
    pub perms: i32,
    pub scheme: String,
    pub id: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Persistent,
    Ephemeral,
    Container,
    Ttl { ms: i64 },
}

/// Which watches to remove, with ZooKeeper's numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WatchKind {
    Children = 1,
    Data,
    Any,
    Persistent,
    Recursive,
}

/// Each list is separated by commas. With `members`, the other two do not count.
pub struct Reconfig {
    pub joining: Option<String>,
    pub leaving: Option<String>,
    pub members: Option<String>,
    /// Of the configuration that is to be changed, or -1.
    pub version: i64,
}

fn stat(input: &mut Reader) -> io::Result<Stat> {
    Ok(Stat {
        czxid: input.i64()?,
        mzxid: input.i64()?,
        ctime: Timestamp(input.i64()?),
        mtime: Timestamp(input.i64()?),
        version: input.i32()?,
        cversion: input.i32()?,
        aversion: input.i32()?,
        owner: input.i64()?,
        length: input.i32()?,
        children: input.i32()?,
        pzxid: input.i64()?,
    })
}

fn list<T>(input: &mut Reader, item: impl Fn(&mut Reader) -> io::Result<T>) -> io::Result<Vec<T>> {
    (0..input.i32()?).map(|_| item(input)).collect()
}

fn data(answer: &[u8]) -> Answer<(Option<Vec<u8>>, Stat)> {
    let (is_null, input) = (answer.starts_with(&[0xff]), &mut Reader(answer));
    Ok((Some(input.bytes()?.to_vec()).filter(|_| !is_null), stat(input)?))
}

fn children(answer: &[u8]) -> Answer<(Vec<String>, Stat)> {
    let input = &mut Reader(answer);
    let mut names = list(input, |input| input.text())?;
    names.sort_unstable();
    Ok((names, stat(input)?))
}

fn put_acl(out: &mut Vec<u8>, acl: &[Acl]) {
    out.put_i32(acl.len() as i32);
    for entry in acl {
        out.put_i32(entry.perms);
        put_bytes(out, entry.scheme.as_bytes());
        put_bytes(out, entry.id.as_bytes());
    }
}

/// A `version` of -1 matches any.
impl Session {
    fn call(&self, code: i32, path: &str, rest: impl FnOnce(&mut Vec<u8>)) -> Call {
        let mut body = Vec::new();
        put_path(&mut body, &self.chroot, path);
        rest(&mut body);
        (code, body)
    }

    async fn ask(&mut self, call: Call) -> Answer<BytesMut> {
        self.exchange(vec![call]).await?.pop().unwrap_or(Err(Code::CONNECTION_LOSS))
    }

    async fn read_all<T>(
        &mut self,
        code: i32,
        paths: &[String],
        watch: Option<Held>,
        decode: fn(&[u8]) -> Answer<T>,
    ) -> Answer<Vec<Answer<T>>> {
        let call = |path: &String| self.call(code, path, |out| out.put_u8(watch.is_some().into()));
        let answers = self.exchange(paths.iter().map(call).collect()).await?;
        let read = paths.iter().zip(answers).map(|(path, answer)| {
            match (&answer, watch) {
                (Ok(_), Some(watch)) => self.hold(path, watch),
                (Err(Code::NO_NODE), Some(_)) if code == EXISTS => self.hold(path, Held::Missing),
                _ => {}
            }
            decode(&answer?)
        });
        Ok(read.collect())
    }

    async fn read<T>(
        &mut self,
        code: i32,
        path: &str,
        watch: Option<Held>,
        decode: fn(&[u8]) -> Answer<T>,
    ) -> Answer<T> {
        let mut answers = self.read_all(code, &[path.to_owned()], watch, decode).await?;
        answers.pop().unwrap_or(Err(Code::CONNECTION_LOSS))
    }

    /// Data of `None` is ZooKeeper's null.
    pub async fn get(&mut self, path: &str, watch: bool) -> Answer<(Option<Vec<u8>>, Stat)> {
        self.read(GET_DATA, path, watch.then_some(Held::Data), data).await
    }

    /// Pipelined.
    pub async fn get_all(
        &mut self,
        paths: &[String],
    ) -> Answer<Vec<Answer<(Option<Vec<u8>>, Stat)>>> {
        self.read_all(GET_DATA, paths, None, data).await
    }

    pub async fn stat(&mut self, path: &str, watch: bool) -> Answer<Stat> {
        let decode = |answer: &[u8]| Ok(stat(&mut Reader(answer))?);
        self.read(EXISTS, path, watch.then_some(Held::Data), decode).await
    }

    /// Pipelined.
    pub async fn stat_all(&mut self, paths: &[String]) -> Answer<Vec<Answer<Stat>>> {
        self.read_all(EXISTS, paths, None, |answer| Ok(stat(&mut Reader(answer))?)).await
    }

    /// Sorted.
    pub async fn children(&mut self, path: &str, watch: bool) -> Answer<(Vec<String>, Stat)> {
        self.read(GET_CHILDREN, path, watch.then_some(Held::Children), children).await
    }

    /// Pipelined.
    pub async fn children_of_all(
        &mut self,
        paths: &[String],
        watch: bool,
    ) -> Answer<Vec<Answer<(Vec<String>, Stat)>>> {
        self.read_all(GET_CHILDREN, paths, watch.then_some(Held::Children), children).await
    }

    /// Gives the path, with its sequence number if it has one.
    pub async fn create(
        &mut self,
        path: &str,
        data: Option<&[u8]>,
        acl: &[Acl],
        lifetime: Lifetime,
        sequential: bool,
    ) -> Answer<String> {
        let (code, flags) = match lifetime {
            Lifetime::Persistent => (CREATE, if sequential { 2 } else { 0 }),
            Lifetime::Ephemeral => (CREATE, if sequential { 3 } else { 1 }),
            Lifetime::Container => (CREATE_CONTAINER, 4),
            Lifetime::Ttl { .. } => (CREATE_TTL, if sequential { 6 } else { 5 }),
        };
        let call = self.call(code, path, |out| {
            match data {
                Some(data) => put_bytes(out, data),
                None => out.put_i32(-1),
            }
            put_acl(out, acl);
            out.put_i32(flags);
            if let Lifetime::Ttl { ms } = lifetime {
                out.put_i64(ms);
            }
        });
        Ok(Reader(&self.ask(call).await?).path(&self.chroot)?)
    }

    pub async fn set(&mut self, path: &str, data: &[u8], version: i32) -> Answer<Stat> {
        let call = self.call(SET_DATA, path, |out| {
            put_bytes(out, data);
            out.put_i32(version);
        });
        Ok(stat(&mut Reader(&self.ask(call).await?))?)
    }

    /// Pipelined, and carried out in order. Each may fail by itself.
    pub async fn delete_all(&mut self, paths: &[String], version: i32) -> Answer<Vec<Answer<()>>> {
        let calls = paths.iter().map(|path| self.call(DELETE, path, |out| out.put_i32(version)));
        let answers = self.exchange(calls.collect()).await?;
        Ok(answers.into_iter().map(|answer| answer.map(drop)).collect())
    }

    pub async fn acl(&mut self, path: &str) -> Answer<(Vec<Acl>, Stat)> {
        let answer = self.ask(self.call(GET_ACL, path, |_| {})).await?;
        let input = &mut Reader(&answer);
        let acl = list(input, |input| {
            Ok(Acl { perms: input.i32()?, scheme: input.text()?, id: input.text()? })
        });
        Ok((acl?, stat(input)?))
    }

    pub async fn set_acl(&mut self, path: &str, acl: &[Acl], version: i32) -> Answer<Stat> {
        let call = self.call(SET_ACL, path, |out| {
            put_acl(out, acl);
            out.put_i32(version);
        });
        Ok(stat(&mut Reader(&self.ask(call).await?))?)
    }

    /// A refusal ends the session.
    pub async fn add_auth(&mut self, scheme: &str, secret: &[u8]) -> Answer<()> {
        let mut body = vec![0; 4];
        put_bytes(&mut body, scheme.as_bytes());
        put_bytes(&mut body, secret);
        self.ask((AUTH, body.clone())).await?;
        self.credentials.push((AUTH, body));
        Ok(())
    }

    /// Each scheme and user.
    pub async fn who_am_i(&mut self) -> Answer<Vec<(String, String)>> {
        let answer = self.ask((WHO_AM_I, Vec::new())).await?;
        Ok(list(&mut Reader(&answer), |input| Ok((input.text()?, input.text()?)))?)
    }

    /// The ensemble's servers, whatever the chroot.
    pub async fn config(&mut self, watch: bool) -> Answer<(Vec<u8>, Stat)> {
        const PATH: &str = "/zookeeper/config";
        let mut body = Vec::new();
        put_path(&mut body, "", PATH);
        body.put_u8(watch.into());
        let (text, stat) = data(&self.ask((GET_DATA, body)).await?)?;
        if watch && self.chroot.is_empty() {
            self.hold(PATH, Held::Data);
        }
        Ok((text.unwrap_or_default(), stat))
    }

    /// Gives the new configuration.
    pub async fn reconfig(&mut self, change: &Reconfig) -> Answer<(Vec<u8>, Stat)> {
        let mut body = Vec::new();
        for list in [&change.joining, &change.leaving, &change.members] {
            match list {
                Some(list) => put_bytes(&mut body, list.as_bytes()),
                None => body.put_i32(-1),
            }
        }
        body.put_i64(change.version);
        let (text, stat) = data(&self.ask((RECONFIG, body)).await?)?;
        Ok((text.unwrap_or_default(), stat))
    }

    pub async fn sync(&mut self, path: &str) -> Answer<()> {
        self.ask(self.call(SYNC, path, |_| {})).await.map(drop)
    }

    pub async fn ephemerals(&mut self, prefix: &str) -> Answer<Vec<String>> {
        let answer = self.ask(self.call(GET_EPHEMERALS, prefix, |_| {})).await?;
        Ok(list(&mut Reader(&answer), |input| input.path(&self.chroot))?)
    }

    pub async fn count_descendants(&mut self, path: &str) -> Answer<i32> {
        Ok(Reader(&self.ask(self.call(COUNT_DESCENDANTS, path, |_| {})).await?).i32()?)
    }

    pub async fn add_watch(&mut self, path: &str, recursive: bool) -> Answer<()> {
        self.ask(self.call(ADD_WATCH, path, |out| out.put_i32(recursive.into()))).await?;
        self.hold(path, if recursive { Held::Recursive } else { Held::Persistent });
        Ok(())
    }

    pub async fn remove_watches(&mut self, path: &str, kind: WatchKind) -> Answer<()> {
        self.ask(self.call(REMOVE_WATCHES, path, |out| out.put_i32(kind as i32))).await?;
        let all = [
            (Held::Children, WatchKind::Children),
            (Held::Data, WatchKind::Data),
            (Held::Missing, WatchKind::Data),
            (Held::Persistent, WatchKind::Persistent),
            (Held::Recursive, WatchKind::Recursive),
        ];
        let removed = all.into_iter().filter(|(held, its_kind)| {
            [WatchKind::Any, *its_kind].contains(&kind) && self.watches[*held as usize].remove(path)
        });
        self.notices.extend(removed.map(|(_, kind)| Notice::WatchRemoved(path.to_owned(), kind)));
        Ok(())
    }
}

#[test]
fn cut_answers_are_refused_and_damaged_ones_give_no_more_than_they_hold() {
    use rand::{RngExt, SeedableRng};

    let answer = [&[0, 0, 0, 1, 0, 0, 0, 1, b'a'][..], &[0; 68]].concat();
    assert_eq!(children(&answer).unwrap().0, ["a"]);
    assert!((0..answer.len()).all(|length| children(&answer[..length]).is_err()));
    let mut random = rand::rngs::StdRng::seed_from_u64(1);
    for _ in 0..2_000 {
        let mut damaged = answer.clone();
        damaged[random.random_range(0..9)] = random.random();
        assert!(children(&damaged).map_or(0, |(names, _)| names.len()) <= 1);
        assert!(data(&damaged).map_or(0, |(data, _)| data.unwrap_or_default().len()) <= 5);
    }
}

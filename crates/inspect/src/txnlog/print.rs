//! One line for each change, and for each entry of a snapshot.

use std::io::{self, BufWriter, StdoutLock, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use zooka_keeper::Logged;
use zooka_keeper::changes::{Change, SnapshotEntry, SnapshotNode};
use zooka_keeper::machine::{Acl, CreateMode, Perms};
use zooka_tools::output::{self, joined};

use crate::text::{error_name, json_line, one_line, rights, with_millis};

pub struct Printer {
    pub out: BufWriter<StdoutLock<'static>>,
    /// With no slash at its end.
    below: Option<String>,
    json: bool,
    has_warned: bool,
}

/// What happened to which znode.
#[derive(Default)]
struct Line<'a> {
    op: &'static str,
    path: Option<&'a str>,
    details: Vec<(&'static str, Value)>,
    data: Option<&'a [u8]>,
}

impl<'a> Line<'a> {
    fn new(op: &'static str, path: Option<&'a str>) -> Line<'a> {
        Line { op, path, ..Line::default() }
    }

    fn with(mut self, name: &'static str, value: impl Into<Value>) -> Line<'a> {
        self.details.push((name, value.into()));
        self
    }

    /// The keeper does not know the version of a write that it cannot replay.
    fn with_version(self, version: i32) -> Line<'a> {
        if version == -1 { self } else { self.with("version", version) }
    }

    fn with_acl(self, acl: &[Acl]) -> Line<'a> {
        let entry =
            |Acl { perms, who }: &Acl| format!("{}:{}:{}", who.scheme, who.id, rights(perms.0));
        self.with("acl", joined(acl.iter().map(entry)))
    }

    /// Leaves out the usual: a persistent node that is open to all.
    fn with_node(self, mode: CreateMode, acl: &[Acl], data: &'a Option<Vec<u8>>) -> Line<'a> {
        let line = match mode {
            CreateMode::Persistent => self,
            CreateMode::Ephemeral => self.with("mode", "ephemeral"),
            CreateMode::Container => self.with("mode", "container"),
            CreateMode::Ttl { ms } => self.with("mode", "ttl").with("ttl_ms", ms),
        };
        let line = if acl == [Acl::anyone(Perms::ALL)] { line } else { line.with_acl(acl) };
        Line { data: data.as_deref(), ..line }
    }
}

fn lines(change: &Change) -> Vec<Line<'_>> {
    vec![match change {
        Change::OpenSession { timeout } => {
            Line::new("open-session", None).with("timeout_ms", timeout.as_millis() as u64)
        }
        Change::CloseSession { ephemerals } => {
            let gone = ephemerals.iter().map(|path| Line::new("delete", Some(path)));
            let gone = gone.map(|line| line.with("mode", "ephemeral"));
            return [Line::new("close-session", None)].into_iter().chain(gone).collect();
        }
        Change::Create { path, data, acl, mode, .. } => {
            Line::new("create", Some(path)).with_node(*mode, acl, data)
        }
        Change::Delete { path } => Line::new("delete", Some(path)),
        Change::SetData { path, data, version } => {
            Line { data: data.as_deref(), ..Line::new("set", Some(path)).with_version(*version) }
        }
        Change::SetAcl { path, acl, version } => {
            Line::new("set-acl", Some(path)).with_version(*version).with_acl(acl)
        }
        Change::Check { .. } => return Vec::new(),
        Change::Refused { code, path } => {
            Line::new("refused", path.as_deref()).with("error", error_name(*code))
        }
    }]
}

fn hex(number: i64) -> String {
    format!("{number:#x}")
}

impl Printer {
    pub fn new(below: Option<String>, json: bool) -> Printer {
        Printer { out: output::stdout(), below, json, has_warned: false }
    }

    pub fn txn(&mut self, logged: &Logged) -> io::Result<()> {
        let (txn, zxid) = match logged {
            Logged::Applied(txn) => (txn, Some(hex(txn.zxid.0))),
            Logged::Requested(txn) => (txn, None),
        };
        if zxid.is_none() && !std::mem::replace(&mut self.has_warned, true) {
            output::note(
                "note: lines with no zxid are requests from before the keeper's snapshot, and \
                 some may have been refused",
            );
        }
        let session = txn.session.map(|id| id.to_string());
        for line in txn.changes.iter().flat_map(lines) {
            if !self.shows(&line) {
                continue;
            }
            if self.json {
                self.object(json!({ "time": txn.time.0, "zxid": zxid, "session": session }), line)?;
            } else {
                let (zxid, session) = (zxid.as_deref(), session.as_deref());
                let time = with_millis(txn.time, c"%F %T");
                write!(self.out, "{time} {} {} ", zxid.unwrap_or("?"), session.unwrap_or("-"))?;
                self.words(line)?;
            }
        }
        Ok(())
    }

    pub fn entry(&mut self, entry: &SnapshotEntry) -> io::Result<()> {
        let line = match entry {
            SnapshotEntry::Session { id, timeout } => Line::new("session", None)
                .with("id", id.to_string())
                .with("timeout_ms", timeout.as_millis() as u64),
            SnapshotEntry::Node(node) => self.node_line(node),
        };
        match (self.shows(&line), self.json) {
            (false, _) => Ok(()),
            (true, true) => self.object(json!({}), line),
            (true, false) => self.words(line),
        }
    }

    fn node_line<'a>(&self, node: &'a SnapshotNode) -> Line<'a> {
        let stat = &node.stat;
        let mut line = Line::new("node", Some(&node.path))
            .with("mzxid", hex(stat.mzxid.0))
            .with("version", stat.version)
            .with_node(node.mode, &node.acl, &node.data);
        line.details.extend(stat.ephemeral_owner.map(|id| ("owner", id.to_string().into())));
        if !self.json {
            return line;
        }
        line.with("czxid", hex(stat.czxid.0))
            .with("pzxid", hex(stat.pzxid.0))
            .with("ctime", stat.ctime.0)
            .with("mtime", stat.mtime.0)
            .with("cversion", stat.cversion)
            .with("aversion", stat.aversion)
            .with("children", stat.num_children)
    }

    fn shows(&self, line: &Line) -> bool {
        self.below.as_ref().is_none_or(|below| {
            let rest = line.path.and_then(|path| path.strip_prefix(below));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        })
    }

    fn words(&mut self, line: Line) -> io::Result<()> {
        write!(self.out, "{}", line.op)?;
        if let Some(path) = line.path {
            write!(self.out, " {}", one_line(path))?;
        }
        for (name, value) in line.details {
            match value {
                Value::String(text) => write!(self.out, " {name}={}", one_line(text))?,
                number => write!(self.out, " {name}={number}")?,
            }
        }
        match line.data {
            Some(data) if !data.is_empty() => writeln!(self.out, " {}", one_line(data)),
            _ => writeln!(self.out),
        }
    }

    fn object(&mut self, mut object: Value, line: Line) -> io::Result<()> {
        let data = line.data.map(|data| match str::from_utf8(data) {
            Ok(text) => ("data", text.into()),
            Err(_) => ("data_base64", BASE64_STANDARD.encode(data).into()),
        });
        let path = line.path.map(|path| ("path", path.into()));
        let fields = [("op", Value::from(line.op))].into_iter().chain(path).chain(line.details);
        fields.chain(data).for_each(|(name, value)| object[name] = value);
        writeln!(self.out, "{}", json_line(&object))
    }
}

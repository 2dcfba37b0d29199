//! What the shell prints. Scripts parse it, so it keeps the form that ZooKeeper's shell has.

use std::io::{self, Write};

use zooka_zk::plain::{Code, Notice, Stat, State, WatchKind};
use zooka_znodes::{Change, Explanation};

use crate::text::{error_name, local_time, one_line};

pub fn refusal(Code(code): Code, path: &str) -> String {
    let opening = match code {
        -8 => "Arguments are not valid ",
        -101 => "Node does not exist",
        -102 => "Insufficient permission ",
        -103 => "version No is not valid ",
        -108 => "Ephemerals cannot have children",
        -110 => "Node already exists",
        -111 => "Node not empty",
        -114 => "Acl is not valid ",
        -119 => "Not a read-only call",
        -125 => "Quota has exceeded ",
        _ => return format!("KeeperErrorCode = {} for {path}", error_name(code)),
    };
    format!("{opening}: {path}")
}

pub fn stat(stat: &Stat, out: &mut impl Write) -> io::Result<()> {
    let date = |time| local_time(time, c"%a %b %d %T %Z %Y");
    writeln!(out, "cZxid = {:#x}\nctime = {}", stat.czxid, date(stat.ctime))?;
    writeln!(out, "mZxid = {:#x}\nmtime = {}", stat.mzxid, date(stat.mtime))?;
    writeln!(out, "pZxid = {:#x}\ncversion = {}", stat.pzxid, stat.cversion)?;
    writeln!(out, "dataVersion = {}\naclVersion = {}", stat.version, stat.aversion)?;
    writeln!(out, "ephemeralOwner = {:#x}", stat.owner)?;
    writeln!(out, "dataLength = {}\nnumChildren = {}", stat.length, stat.children)
}

pub fn notice(notice: &Notice) -> String {
    const CONNECTED: &str = "SyncConnected";
    let (state, kind, path, zxid) = match notice {
        Notice::Became(State::Connected) => (CONNECTED, "None", "null", -1),
        Notice::Became(State::Disconnected) => ("Disconnected", "None", "null", -1),
        Notice::Became(State::Expired) => ("Expired", "None", "null", -1),
        Notice::Became(State::AuthFailed) => ("AuthFailed", "None", "null", -1),
        Notice::Became(State::Closed) => ("Closed", "None", "null", -1),
        Notice::Watch(event, zxid) => {
            let kind = match event.change {
                Change::Created => "NodeCreated",
                Change::Deleted => "NodeDeleted",
                Change::Data => "NodeDataChanged",
                Change::Children => "NodeChildrenChanged",
            };
            (CONNECTED, kind, event.path.as_str(), *zxid)
        }
        Notice::WatchRemoved(path, kind) => {
            let kind = match kind {
                WatchKind::Children => "ChildWatchRemoved",
                WatchKind::Data => "DataWatchRemoved",
                _ => "PersistentWatchRemoved",
            };
            (CONNECTED, kind, path.as_str(), -1)
        }
    };
    let path = one_line(path);
    format!("\nWATCHER::\n\nWatchedEvent state:{state} type:{kind} path:{path} zxid: {zxid}\n")
}

pub fn hex_dump(data: &[u8], out: &mut impl Write) -> io::Result<()> {
    if data.is_empty() {
        return writeln!(out);
    }
    let columns: String = (0..16).map(|column| format!("{column:3x}")).collect();
    writeln!(out, "{:9}+{:-<49}+\n{:9}|{columns} |", "", "", "")?;
    let rule = format!("+{:-<8}+{:-<49}+{:-<16}+", "", "", "");
    writeln!(out, "{rule}")?;
    for (row, bytes) in data.chunks(16).enumerate() {
        let hex: String = bytes.iter().map(|byte| format!(" {byte:02x}")).collect();
        let letter = |&byte: &u8| if matches!(byte, b' '..=b'~') { char::from(byte) } else { '.' };
        let letters: String = bytes.iter().map(letter).collect();
        writeln!(out, "|{:08x}|{hex:<49}|{letters:<16}|", row * 16)?;
    }
    writeln!(out, "{rule}")
}

pub fn explanation(found: &Explanation, exists: bool, out: &mut impl Write) -> io::Result<()> {
    if !found.chroot.is_empty() {
        writeln!(out, "If {} is a Kafka cluster's chroot:", found.chroot)?;
    }
    writeln!(out, "{}\n", found.purpose.replace(". ", ".\n"))?;
    writeln!(out, "Written by: {}\nWatched by: {}", found.writer, found.watcher)?;
    if !found.fields.is_empty() {
        writeln!(out)?;
    }
    for field in &found.fields {
        let (name, value) = (one_line(&field.name), one_line(&field.value));
        writeln!(out, "{name} = {value}\n    {}", field.meaning)?;
    }
    match &found.problem {
        Some(problem) => writeln!(out, "\nBut {}.", one_line(problem.to_string())),
        None if exists => Ok(()),
        None => writeln!(out, "\nIt does not exist now."),
    }
}

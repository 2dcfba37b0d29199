//! The commands that list connections, sessions and watches.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::net::SocketAddr;

use zooka_types::{SessionId, Time, Timestamp};

use crate::Role;
use crate::server::Shared;
use crate::server::link::Link;
use crate::wire::opcode::*;

pub fn connections(shared: &Shared, in_full: bool) -> String {
    let mut lines = BTreeMap::new();
    for (host, open) in &shared.peers.lock().hosts {
        let without_session = "[0](queued=0,recved=1,sent=0".to_owned();
        lines.extend(
            open.iter().map(|(port, _)| (SocketAddr::new(*host, *port), without_session.clone())),
        );
    }
    for (session, link) in &shared.hub.lock().links {
        let (queued, received, sent) = (link.waiting(), link.traffic.received, link.traffic.sent);
        let details = if in_full { details(*session, link) } else { String::new() };
        let text = format!("[1](queued={queued},recved={received},sent={sent}{details}");
        lines.insert(link.peer, text);
    }
    lines.iter().map(|(peer, text)| format!(" /{peer}{text})\n")).collect::<String>() + "\n"
}

fn details(session: SessionId, link: &Link) -> String {
    let ((opcode, xid), (min, mean, max)) = (link.traffic.last_request, link.traffic.latencies());
    let (zxid, replied, latency) = link
        .traffic
        .last_reply
        .map_or((-1, 0, 0), |(zxid, at, took)| (zxid.0, on_the_calendar(at), took.as_millis()));
    format!(
        ",sid={:#x},lop={},est={},to={}{},lzxid={zxid:#x},lresp={replied},llat={latency},\
         minlat={min},avglat={mean:.0},maxlat={max}",
        session.0,
        opcode.map_or("NA", short_name),
        on_the_calendar(link.since),
        link.timeout.unwrap_or_default().as_millis(),
        xid.map(|xid| format!(",lcxid={xid:#x}")).unwrap_or_default(),
    )
}

/// Milliseconds since 1970.
fn on_the_calendar(time: Time) -> i64 {
    let (now, time) = (Time::now().instant(), time.instant());
    let [ahead, ago] = [time.duration_since(now), now.duration_since(time)];
    Timestamp::now().0 + ahead.as_millis() as i64 - ago.as_millis() as i64
}

fn short_name(opcode: i32) -> &'static str {
    match opcode {
        OPEN_SESSION => "SESS",
        CLOSE_SESSION => "CLOS",
        CREATE | CREATE2 | CREATE_CONTAINER | CREATE_TTL => "CREA",
        DELETE => "DELE",
        EXISTS => "EXIS",
        GET_DATA => "GETD",
        SET_DATA => "SETD",
        GET_ACL => "GETA",
        SET_ACL => "SETA",
        GET_CHILDREN | GET_CHILDREN2 => "GETC",
        SYNC => "SYNC",
        PING => "PING",
        MULTI => "MULT",
        MULTI_READ => "MLTR",
        RECONFIG => "RECO",
        CHECK_WATCHES => "CHKW",
        REMOVE_WATCHES => "REMW",
        SET_WATCHES => "SETW",
        SET_WATCHES2 => "STW2",
        ADD_WATCH => "ADDW",
        GET_EPHEMERALS => "GETE",
        GET_ALL_CHILDREN_NUMBER => "GETACN",
        WHO_AM_I => "HOMI",
        _ => "NA",
    }
}

pub fn sessions(shared: &Shared) -> String {
    let knows_deadlines = matches!(*shared.role.borrow(), Role::Standalone | Role::Leader);
    let (connections, hub) = (connections(shared, false), shared.hub.lock());
    let (mut text, count) = ("SessionTracker dump:\n".to_owned(), hub.machine.session_count());
    if knows_deadlines {
        let deadlines = hub.machine.sessions().map(|(id, session)| {
            let deadline = session.deadline.unwrap_or_else(|| Time::now() + session.timeout);
            (on_the_calendar(deadline), *id)
        });
        let _ = writeln!(text, "Session Sets ({count})/({count}):");
        for (deadline, id) in BTreeSet::from_iter(deadlines) {
            let _ = writeln!(text, "1 expire at {deadline}:\n\t{:#x}", id.0);
        }
    } else {
        let _ = writeln!(text, "Global Sessions({count}):");
        for (id, session) in hub.machine.sessions() {
            let _ = writeln!(text, "{:#x}\t{}ms", id.0, session.timeout.as_millis());
        }
    }
    let owners = || hub.machine.sessions().filter(|(_, session)| !session.ephemerals.is_empty());
    let owned = owners().flat_map(|(id, session)| {
        session.ephemerals.iter().map(|path| (format!("{:#x}:", id.0), path.clone()))
    });
    format!(
        "{text}ephemeral nodes dump:\nSessions with Ephemerals ({}):\n{}Connections dump:\n\
         {connections}",
        owners().count(),
        under_headings(owned)
    )
}

pub fn watch_summary(shared: &Shared) -> String {
    let hub = shared.hub.lock();
    let watches = hub.machine.data_watches();
    let (sessions, paths): (BTreeSet<_>, BTreeSet<_>) = watches.iter().copied().unzip();
    let (sessions, paths, all) = (sessions.len(), paths.len(), watches.len());
    format!("{sessions} connections watching {paths} paths\nTotal watches:{all}\n")
}

pub fn watches_by_session(shared: &Shared) -> String {
    under_headings(watches(shared)) + "\n"
}

pub fn watches_by_path(shared: &Shared) -> String {
    let watches = watches(shared).into_iter().map(|(session, path)| (path, session));
    under_headings(BTreeSet::from_iter(watches)) + "\n"
}

/// Any text may be watched, so control characters are spelled out.
fn watches(shared: &Shared) -> Vec<(String, String)> {
    let shown = |(session, path): (SessionId, &str)| {
        let is_plain = !path.contains(char::is_control);
        (format!("{:#x}", session.0), if is_plain { path.to_owned() } else { format!("{path:?}") })
    };
    shared.hub.lock().machine.data_watches().into_iter().map(shown).collect()
}

/// Items of one heading lie side by side.
fn under_headings(items: impl IntoIterator<Item = (String, String)>) -> String {
    let (mut text, mut last) = (String::new(), None);
    for (heading, item) in items {
        if last.as_ref() != Some(&heading) {
            let _ = writeln!(text, "{heading}");
        }
        let _ = writeln!(text, "\t{item}");
        last = Some(heading);
    }
    text
}

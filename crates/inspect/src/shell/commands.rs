//! The commands that ask the server.

use std::io::{self, IsTerminal, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use zooka_tools::output::{note, printable};
use zooka_zk::plain::{Code, Lifetime, Session, WatchKind};

use super::print::{self, refusal};
use super::syntax::{self, Call};
use super::{Failure, ensemble, quotas, walk};
use crate::text::{one_line, rights};

type Done = Result<(), Failure>;

/// A server answers a larger request by closing the connection, unless it was set to take more.
const USUAL_REQUEST_LIMIT: usize = 0xf_ffff;

pub async fn carry_out(call: &Call, zk: &mut Session, out: &mut impl Write) -> Done {
    let path = match call.name {
        "addauth" | "whoami" => return identity(call, zk, out).await,
        "config" => return ensemble::show(call, zk, out).await,
        "reconfig" => return ensemble::change(call, zk, out).await,
        "setquota" | "listquota" | "delquota" => return quotas::carry_out(call, zk, out).await,
        _ => call.path()?,
    };
    let refused = |code| refusal(code, path);
    let watch = call.has('w') || call.arguments.len() == 2;
    let mut stat = None;
    match call.name {
        "ls" if call.has('R') => walk::list(zk, path, watch, out).await?,
        "ls" | "ls2" => {
            let (names, found) = zk.children(path, watch).await.map_err(refused)?;
            writeln!(out, "[{}]", one_line(names.join(", ")))?;
            stat = Some(found);
        }
        "get" => {
            let (data, found) = zk.get(path, watch).await.map_err(refused)?;
            write_data(call, data.as_deref().unwrap_or(b"null"), out)?;
            stat = Some(found);
        }
        "stat" => stat = Some(zk.stat(path, watch).await.map_err(refused)?),
        "create" => note(format_args!("Created {}", create(call, path, zk).await?)),
        "set" => {
            let text = &call.arguments[1];
            let data =
                if call.has('b') { BASE64_STANDARD.decode(text) } else { Ok(text.clone().into()) };
            let data = data.map_err(|error| format!("The data is not base64: {error}"))?;
            let set = zk.set(path, &data, call.version(2)?).await;
            stat = Some(set.map_err(|code| write_refusal(code, path, data.len()))?);
        }
        "delete" => {
            let deleted = zk.delete_all(&[path.to_owned()], call.version(1)?).await;
            deleted
                .and_then(|each| each.into_iter().collect::<Result<(), _>>())
                .map_err(refused)?;
        }
        "deleteall" | "rmr" => walk::delete(zk, path, call.value('b')?.unwrap_or(1000)).await?,
        "getAcl" => {
            let (acl, found) = zk.acl(path).await.map_err(refused)?;
            for entry in acl {
                let (scheme, id) = (one_line(entry.scheme), one_line(entry.id));
                writeln!(out, "'{scheme},'{id}\n: {}", rights(entry.perms))?;
            }
            stat = Some(found);
        }
        "setAcl" => {
            let (acl, version) = (syntax::acl(&call.arguments[1])?, call.version(2)?);
            if call.has('R') {
                walk::set_acl(zk, path, &acl, version).await?;
            } else {
                stat = Some(zk.set_acl(path, &acl, version).await.map_err(refused)?);
            }
        }
        "sync" => {
            zk.sync(path).await.map_err(refused)?;
            writeln!(out, "Sync is OK")?;
        }
        "getEphemerals" => {
            let paths = zk.ephemerals(path).await.map_err(refused)?;
            writeln!(out, "[{}]", one_line(paths.join(", ")))?;
        }
        "getAllChildrenNumber" => {
            writeln!(out, "{}", zk.count_descendants(path).await.map_err(refused)?)?;
        }
        "addWatch" => {
            let recursive = match call.value::<String>('m')?.map(|m| m.to_uppercase()).as_deref() {
                None | Some("PERSISTENT_RECURSIVE") => true,
                Some("PERSISTENT") => false,
                Some(_) => Err("-m is PERSISTENT or PERSISTENT_RECURSIVE".to_owned())?,
            };
            zk.add_watch(path, recursive).await.map_err(refused)?;
        }
        "removewatches" => {
            use WatchKind::*;
            let kinds = [('c', Children), ('d', Data), ('p', Persistent), ('r', Recursive)];
            let kind = kinds.iter().find(|(flag, _)| call.has(*flag)).map_or(Any, |found| found.1);
            zk.remove_watches(path, kind).await.map_err(refused)?;
        }
        "tree" => walk::draw(zk, path, call.value('d')?.unwrap_or(usize::MAX), out).await?,
        "explain" => explain(path, zk, out).await?,
        other => return Err(Failure::Unknown(other.to_owned())),
    }
    let shows_stat = call.has('s') || matches!(call.name, "stat" | "ls2");
    stat.filter(|_| shows_stat).map_or(Ok(()), |stat| Ok(print::stat(&stat, out)?))
}

async fn identity(call: &Call, zk: &mut Session, out: &mut impl Write) -> Done {
    if let Some(scheme) = call.argument(0) {
        let added = zk.add_auth(scheme, call.argument(1).unwrap_or_default().as_bytes()).await;
        return Ok(added.map_err(|code| refusal(code, scheme))?);
    }
    let identities = zk.who_am_i().await.map_err(|code| refusal(code, "whoami"))?;
    writeln!(out, "Auth scheme: User")?;
    for (scheme, user) in identities {
        writeln!(out, "{}: {}", one_line(scheme), one_line(user))?;
    }
    Ok(())
}

/// A file or a pipe gets the very bytes.
fn write_data(call: &Call, data: &[u8], out: &mut impl Write) -> io::Result<()> {
    if call.has('x') {
        print::hex_dump(data, out)
    } else if call.has('b') {
        writeln!(out, "{}", BASE64_STANDARD.encode(data))
    } else if io::stdout().is_terminal() {
        writeln!(out, "{}", printable(data))
    } else {
        out.write_all(data).and_then(|()| writeln!(out))
    }
}

async fn create(call: &Call, path: &str, zk: &mut Session) -> Result<String, String> {
    let lifetime = match (call.has('e'), call.has('c'), call.value('t')?) {
        (false, false, None) => Lifetime::Persistent,
        (true, false, None) => Lifetime::Ephemeral,
        (false, true, None) if !call.has('s') => Lifetime::Container,
        (false, false, Some(ms)) => Lifetime::Ttl { ms },
        _ => return Err("Choose one of -e, -c and -t; -c cannot be combined with -s".to_owned()),
    };
    let acl = syntax::acl(call.argument(2).unwrap_or("world:anyone:cdrwa"))?;
    let data = call.argument(1).map(str::as_bytes);
    let created = zk.create(path, data, &acl, lifetime, call.has('s')).await;
    created.map_err(|code| write_refusal(code, path, data.map_or(0, <[u8]>::len)))
}

fn write_refusal(code: Code, path: &str, bytes: usize) -> String {
    if code == Code::CONNECTION_LOSS && bytes + path.len() + 64 > USUAL_REQUEST_LIMIT {
        return format!("{bytes} bytes are too many for {path}; a request holds at most 1 MiB");
    }
    refusal(code, path)
}

async fn explain(path: &str, zk: &mut Session, out: &mut impl Write) -> Done {
    let node = match zk.get(path, false).await {
        Ok((data, stat)) => Some((data.unwrap_or_default(), stat)),
        Err(Code::NO_NODE) => None,
        Err(code) => Err(refusal(code, path))?,
    };
    let value = node.as_ref().map(|(data, stat)| (&data[..], stat.version));
    match zooka_znodes::explain(path, value) {
        Some(explanation) => Ok(print::explanation(&explanation, node.is_some(), out)?),
        None if node.is_some() => Ok(writeln!(out, "Kafka defines no znode at this path.")?),
        None => Err(refusal(Code::NO_NODE, path))?,
    }
}

//! `setquota`, `listquota` and `delquota`. A quota is two znodes below `/zookeeper/quota`.

use std::io::Write;

use zooka_tools::output::note;
use zooka_zk::plain::{Code, Lifetime, Session};

use super::print::refusal;
use super::syntax::{self, Call};
use super::{Failure, walk};
use crate::text::one_line;

const ROOT: &str = "/zookeeper/quota";
const LIMITS: &str = "zookeeper_limits";
const STATS: &str = "zookeeper_stats";
/// Each limit's flag and name, in the order in which they are stored.
const KINDS: [(char, &str); 4] =
    [('n', "count"), ('b', "bytes"), ('B', "byteHardLimit"), ('N', "countHardLimit")];

pub async fn carry_out(call: &Call, zk: &mut Session, out: &mut impl Write) -> Result<(), Failure> {
    let path = call.path()?;
    let refused = |code| refusal(code, path);
    let (limits_path, stats_path) =
        (format!("{ROOT}{path}/{LIMITS}"), format!("{ROOT}{path}/{STATS}"));
    let stored = text_of(zk, &limits_path).await.map_err(refused)?;
    let has_flags = KINDS.iter().any(|(flag, _)| call.has(*flag));
    match (call.name, stored) {
        ("setquota", _) if !has_flags => Err("Give a limit: -n, -N, -b or -B".to_owned())?,
        ("setquota", None) => create(zk, path, &edited(call, "")?).await?,
        (_, None) => note(format_args!("quota for {path} does not exist.")),
        ("listquota", Some(limits)) => {
            let stats = text_of(zk, &stats_path).await.map_err(refused)?.unwrap_or_default();
            writeln!(out, "Output quota for {path} {limits}\nOutput stat for {path} {stats}")?;
        }
        (_, Some(limits)) if has_flags => {
            zk.set(&limits_path, edited(call, &limits)?.as_bytes(), -1).await.map_err(refused)?;
        }
        (_, Some(_)) => {
            let mut doomed = vec![limits_path, stats_path];
            // Those that lead to other quotas are not empty, and stay.
            doomed.extend(down_to(path).rev().map(|above| format!("{ROOT}{above}")));
            let deleted = zk.delete_all(&doomed, -1).await.map_err(refused)?;
            deleted.into_iter().next().transpose().map_err(refused)?;
        }
    }
    Ok(())
}

async fn text_of(zk: &mut Session, path: &str) -> Result<Option<String>, Code> {
    match zk.get(path, false).await {
        Ok((data, _)) => Ok(Some(one_line(data.unwrap_or_default()))),
        Err(Code::NO_NODE) => Ok(None),
        Err(code) => Err(code),
    }
}

/// `/a`, then `/a/b`.
fn down_to(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    let ends = path.match_indices('/').map(|(at, _)| at).filter(|at| *at > 0);
    ends.chain([path.len()]).map(|end| &path[..end])
}

/// The stored limits, with those that the call names set or taken away.
fn edited(call: &Call, stored: &str) -> Result<String, String> {
    let mut pairs = Vec::new();
    for (flag, name) in KINDS {
        let old = stored.split([',', ';']).find_map(|pair| {
            pair.strip_prefix(name)?.strip_prefix('=')?.trim_end_matches('=').parse().ok()
        });
        let limit = match call.name {
            "delquota" => old.filter(|_| !call.has(flag)),
            _ => call.value::<u64>(flag)?.or(old),
        };
        pairs.push(format!("{name}={}", limit.map_or(-1, i128::from)));
    }
    Ok(format!("{},{}=;{};{}", pairs[0], pairs[1], pairs[2], pairs[3]))
}

async fn create(zk: &mut Session, path: &str, limits: &str) -> Result<(), String> {
    let refused = |code| refusal(code, path);
    if down_to(path).any(|above| above == "/" || above == "/zookeeper") {
        return Err(format!("{path} cannot have a quota; choose a subtree of your own"));
    }
    zk.stat(path, false).await.map_err(refused)?;
    for other in walk::paths(zk, ROOT).await? {
        let other = other.strip_prefix(ROOT).and_then(|other| other.strip_suffix(LIMITS));
        let Some(other) = other.and_then(|other| other.strip_suffix('/')) else { continue };
        if down_to(path).any(|above| above == other) || down_to(other).any(|above| above == path) {
            return Err(format!("{} has a quota, and quotas do not nest", one_line(other)));
        }
    }
    let open = syntax::acl("world:anyone:cdrwa")?;
    let leaves = [(LIMITS, limits), (STATS, "count=0,bytes=0")]
        .map(|(name, text)| (format!("{ROOT}{path}/{name}"), Some(text.as_bytes())));
    for (node, data) in down_to(path).map(|above| (format!("{ROOT}{above}"), None)).chain(leaves) {
        match zk.create(&node, data, &open, Lifetime::Persistent, false).await {
            Ok(_) | Err(Code::NODE_EXISTS) => {}
            Err(code) => return Err(refusal(code, &node)),
        }
    }
    Ok(())
}

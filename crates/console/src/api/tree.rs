//! One znode, explained, with its children.

use serde_json::{Value, json};
use tokio::sync::Mutex;
use zooka_zk::plain::{Answer, Code, Session, Stat};
use zooka_znodes::{Explanation, explain};

use super::payload::payload;
use super::secrets;
use crate::http::{Request, Result, Status};

const MAX_CHILDREN: usize = 200;

const BAD_ARGUMENTS: Code = Code(-8);
const NO_AUTH: Code = Code(-102);

/// One session for all visitors, opened when the first asks.
#[derive(Default)]
pub struct Tree(Mutex<Option<Session>>);

impl Tree {
    pub async fn read(&self, options: &zooka_zk::Options, request: &Request) -> Result<Value> {
        let path = request.parameter("path")?.unwrap_or_else(|| "/".to_owned());
        let search = request.parameter::<String>("search")?.unwrap_or_default().to_lowercase();
        let is_name = |name| !matches!(name, "" | "." | "..");
        let wrong = || Status::BadRequest.because(format_args!("{path:?} is not a znode's path"));
        if path != "/" && !path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_name)) {
            return Err(wrong());
        }
        let mut held = self.0.lock().await;
        // A session that was idle has been dropped by its server, and a new one is tried.
        for _ in 0..2 {
            let session = match &mut *held {
                Some(session) => session,
                None => held.insert(Session::open(options.clone()).await?),
            };
            let (status, cause) = match describe(session, &path, &search).await {
                Ok(node) => return Ok(node),
                Err(Code::NO_NODE) => (Status::NotFound, "does not exist"),
                Err(NO_AUTH) => (Status::Forbidden, "is kept from the console by its ACL"),
                Err(BAD_ARGUMENTS) => return Err(wrong()),
                Err(_) => {
                    *held = None;
                    continue;
                }
            };
            return Err(status.because(format_args!("the znode {path:?} {cause}")));
        }
        Err(Status::Unavailable.because("ZooKeeper does not answer; check that it has a quorum"))
    }

    pub async fn rest(&self) {
        let held = self.0.lock().await.take();
        if let Some(mut session) = held {
            session.close().await;
        }
    }
}

async fn describe(session: &mut Session, path: &str, search: &str) -> Answer<Value> {
    while session.take_notice().is_some() {}
    let (data, stat) = session.get(path, false).await?;
    let (mut names, _) = session.children(path, false).await?;
    names.retain(|name| name.to_lowercase().contains(search));
    let matching = names.len();
    // So that partition 10 comes after partition 9.
    names.sort_by_key(|name| name.parse::<u64>().unwrap_or(u64::MAX));
    names.truncate(MAX_CHILDREN);
    let parent = path.trim_end_matches('/');
    let paths: Vec<_> = names.iter().map(|name| format!("{parent}/{name}")).collect();
    let children = names.iter().zip(session.stat_all(&paths).await?).filter_map(|(name, stat)| {
        let stat = match stat {
            Err(Code::NO_NODE) => return None,
            other => other.ok(),
        };
        Some(json!({ "name": name, "stat": stat.as_ref().map(describe_stat) }))
    });
    let children: Value = children.collect();

    let cleaned = data.as_deref().and_then(|data| secrets::hide(path, data));
    let shown = cleaned.as_deref().or(data.as_deref());
    let explanation = explain(path, Some((shown.unwrap_or_default(), stat.version)));
    let problem = data.as_deref().and_then(|data| {
        let mut problem = explain(path, Some((data, stat.version)))?.problem?;
        secrets::hide_in_error(&mut problem);
        Some(problem.cause)
    });
    Ok(json!({
        "path": path,
        "data": payload(shown),
        "has_hidden_parts": cleaned.is_some(),
        "stat": describe_stat(&stat),
        "explanation": explanation.map(describe_explanation),
        "problem": problem,
        "matching": matching,
        "children": children,
    }))
}

/// With ZooKeeper's names. Numbers of 64 bits are text, which JavaScript does not round.
fn describe_stat(stat: &Stat) -> Value {
    let hex = |number: i64| format!("{number:#x}");
    json!({
        "czxid": hex(stat.czxid),
        "mzxid": hex(stat.mzxid),
        "pzxid": hex(stat.pzxid),
        "ctime": stat.ctime.0,
        "mtime": stat.mtime.0,
        "version": stat.version,
        "cversion": stat.cversion,
        "aversion": stat.aversion,
        "ephemeralOwner": (stat.owner != 0).then(|| hex(stat.owner)),
        "dataLength": stat.length,
        "numChildren": stat.children,
    })
}

fn describe_explanation(explanation: Explanation) -> Value {
    let fields = explanation
        .fields
        .iter()
        .map(|field| json!({ "name": field.name, "value": field.value, "meaning": field.meaning }));
    json!({
        "purpose": explanation.purpose,
        "writer": explanation.writer,
        "watcher": explanation.watcher,
        "fields": fields.collect::<Value>(),
    })
}

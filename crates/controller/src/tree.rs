//! Typed reads and fenced writes of the tree, over the port.

use std::mem;

use zooka_znodes::{
    Failure, MAX_REQUEST_BYTES, Op, Outcome, Payload, Reply, Request, Stat, ZkError, paths,
};

use crate::Severity;
use crate::port::{Flow, Halt, Port};
use crate::subject::Subject;

/// ZooKeeper serves nobody else while it applies a multi, and its reply must fit a packet too.
const MAX_OPS_IN_MULTI: usize = 1000;

pub(crate) enum Read<P> {
    Missing,
    Found(P, Stat),
    /// It has been reported. There is no `Stat` if ZooKeeper refused the read.
    Unreadable(Option<Stat>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Watching {
    No,
    /// Its parent's watch tells of its creation.
    IfPresent,
    EvenIfMissing,
}

/// The data version of `/controller_epoch` during one term.
#[derive(Clone, Copy)]
pub(crate) struct Fence(pub i32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfLost {
    /// The outcome is then certain, though a write that was applied shows as a conflict.
    Resend,
    /// For a znode that others may have made anew meanwhile, which its version would not show.
    GiveUp,
}

/// Why a group of operations is not known to be written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unwritten {
    /// It shared a multi with one that failed.
    Bystander,
    /// The tree is not as we thought, or the reply was lost. Read it again.
    Conflict,
    /// It has been reported. Trying again at once would not help.
    Refused(ZkError),
}

impl Port {
    /// Sends again what a lost connection left unanswered.
    async fn insist(&mut self, requests: Vec<Request>) -> Flow<Vec<Outcome>> {
        let is_lost = |outcome: &Outcome| {
            matches!(outcome, Err(Failure { error: ZkError::ConnectionLoss, .. }))
        };
        let mut outcomes = self.call(requests.clone()).await?;
        loop {
            let lost: Vec<_> = (0..outcomes.len()).filter(|at| is_lost(&outcomes[*at])).collect();
            if lost.is_empty() {
                return Ok(outcomes);
            }
            let again = lost.iter().map(|at| requests[*at].clone()).collect();
            for (at, outcome) in lost.into_iter().zip(self.call(again).await?) {
                outcomes[at] = outcome;
            }
        }
    }

    pub async fn stats(&mut self, paths: Vec<String>, watch: bool) -> Flow<Vec<Option<Stat>>> {
        let requests = paths.into_iter().map(|path| Request::Exists { path, watch }).collect();
        let stat = |outcome| if let Ok(Reply::Exists(stat)) = outcome { stat } else { None };
        Ok(self.insist(requests).await?.into_iter().map(stat).collect())
    }

    /// The names below each path, sorted.
    pub async fn list_all(
        &mut self,
        paths: &[String],
        watch: bool,
    ) -> Flow<Vec<Result<Vec<String>, ZkError>>> {
        let requests = paths.iter().map(|path| Request::Children { path: path.clone(), watch });
        let names = |outcome: Outcome| {
            let reply = outcome.map_err(|failure| failure.error)?;
            let mut names = if let Reply::Children(names) = reply { names } else { Vec::new() };
            names.sort_unstable();
            Ok(names)
        };
        Ok(self.insist(requests.collect()).await?.into_iter().map(names).collect())
    }

    /// Lists and watches one of the parents that the controller cannot do without.
    pub async fn list(&mut self, path: &str) -> Flow<Vec<String>> {
        let paths = vec![path.to_owned()];
        match self.list_all(&paths, true).await?.remove(0) {
            Ok(names) => Ok(names),
            Err(ZkError::NoNode) => self.await_creation(paths).await.map(|()| Vec::new()),
            Err(error) => Err(Halt::Failed(format!("{path} cannot be listed: {error}"))),
        }
    }

    async fn await_creation(&mut self, paths: Vec<String>) -> Flow {
        for (stat, path) in self.stats(paths.clone(), true).await?.into_iter().zip(paths) {
            self.stale.extend(stat.and_then(|_| Subject::of(&path)));
        }
        Ok(())
    }

    pub async fn read<P: Payload>(&mut self, path: &str, watching: Watching) -> Flow<Read<P>> {
        Ok(self.read_all(vec![path.to_owned()], watching).await?.remove(0))
    }

    pub async fn read_all<P: Payload>(
        &mut self,
        paths: Vec<String>,
        watching: Watching,
    ) -> Flow<Vec<Read<P>>> {
        let watch = watching != Watching::No;
        let requests = paths.iter().map(|path| Request::Get { path: path.clone(), watch });
        let outcomes = self.insist(requests.collect()).await?;
        let mut reads = Vec::with_capacity(paths.len());
        let mut awaited = Vec::new();
        for (path, outcome) in paths.into_iter().zip(outcomes) {
            let read = self.decode(&path, outcome);
            if !matches!(read, Read::Unreadable(_)) {
                self.faults.remove(&path);
            }
            if matches!(read, Read::Missing) && watching == Watching::EvenIfMissing {
                awaited.push(path);
            }
            reads.push(read);
        }
        self.await_creation(awaited).await?;
        Ok(reads)
    }

    fn decode<P: Payload>(&mut self, path: &str, outcome: Outcome) -> Read<P> {
        match outcome {
            Ok(Reply::Data(node)) => match P::decode(path, &node.data) {
                Ok(payload) => Read::Found(payload, node.stat),
                Err(error) => {
                    self.report_fault(path, error);
                    Read::Unreadable(Some(node.stat))
                }
            },
            Ok(_) | Err(Failure { error: ZkError::NoNode, .. }) => Read::Missing,
            Err(Failure { error, .. }) => {
                self.report_fault(path, format_args!("the znode {path:?} cannot be read: {error}"));
                self.postponed.extend(Subject::of(path));
                Read::Unreadable(None)
            }
        }
    }

    /// Writes each group wholly or not at all, in order, many groups to a multi.
    pub async fn write_all(
        &mut self,
        fence: Fence,
        groups: Vec<Vec<Op>>,
        if_lost: IfLost,
    ) -> Flow<Vec<Result<(), Unwritten>>> {
        let (multis, sizes) = pack(fence, groups);
        let requests = multis.iter().cloned().map(Request::Multi).collect();
        let outcomes = match if_lost {
            IfLost::Resend => self.insist(requests).await?,
            IfLost::GiveUp => self.call(requests).await?,
        };
        let mut results = Vec::new();
        for ((ops, sizes), outcome) in multis.iter().zip(sizes).zip(outcomes) {
            let Err(Failure { error, op }) = outcome else {
                ops.iter().for_each(|op| _ = self.refused.remove(op.path()));
                results.extend(sizes.iter().map(|_| Ok(())));
                continue;
            };
            let cause = match error {
                ZkError::BadVersion | ZkError::NoNode if op == 0 => return Err(Halt::Deposed),
                ZkError::BadVersion
                | ZkError::NoNode
                | ZkError::NodeExists
                | ZkError::ConnectionLoss => Unwritten::Conflict,
                _ => {
                    let path = ops.get(op.max(1)).map_or("", Op::path);
                    if self.refused.insert(path.to_owned()) {
                        let fault = format!("the znode {path:?} cannot be written: {error}");
                        self.report(Severity::Error, fault);
                    }
                    Unwritten::Refused(error)
                }
            };
            let mut start = 1;
            for size in sizes {
                let is_cause = op == 0 || (start..start + size).contains(&op);
                results.push(Err(if is_cause { cause } else { Unwritten::Bystander }));
                start += size;
            }
        }
        Ok(results)
    }

    /// Writes what follows from reading `subject`, and reads that again if any of it fails.
    pub async fn write_for(&mut self, fence: Fence, subject: Subject, ops: Vec<Op>) -> Flow<bool> {
        let groups = ops.into_iter().map(|op| vec![op]).collect();
        let results = self.write_all(fence, groups, IfLost::GiveUp).await?;
        for cause in results.iter().filter_map(|result| result.err()) {
            self.retry(subject.clone(), cause);
        }
        Ok(results.iter().all(Result::is_ok))
    }

    pub fn retry(&mut self, subject: Subject, cause: Unwritten) {
        match cause {
            Unwritten::Conflict => self.stale.insert(subject),
            Unwritten::Bystander | Unwritten::Refused(_) => self.postponed.insert(subject),
        };
    }
}

/// Returns the multis, each headed by the fence, and the sizes of the groups in each.
fn pack(fence: Fence, groups: Vec<Vec<Op>>) -> (Vec<Vec<Op>>, Vec<Vec<usize>>) {
    let check = Op::check(paths::CONTROLLER_EPOCH, fence.0);
    let (mut multis, mut sizes) = (Vec::new(), Vec::new());
    let (mut ops, mut lengths, mut bytes) = (vec![check.clone()], Vec::new(), check.size());
    for group in groups {
        let size: usize = group.iter().map(Op::size).sum();
        let is_full = bytes + size > MAX_REQUEST_BYTES || ops.len() >= MAX_OPS_IN_MULTI;
        if is_full && !lengths.is_empty() {
            multis.push(mem::replace(&mut ops, vec![check.clone()]));
            sizes.push(mem::take(&mut lengths));
            bytes = check.size();
        }
        bytes += size;
        lengths.push(group.len());
        ops.extend(group);
    }
    if !lengths.is_empty() {
        multis.push(ops);
        sizes.push(lengths);
    }
    (multis, sizes)
}

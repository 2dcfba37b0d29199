//! Turns logged commands into the changes that they made.

use std::collections::VecDeque;

use openraft::EntryPayload;
use zooka_types::Timestamp;

use crate::changes::{Change, Txn};
use crate::codec::{Decoded, Reader};
use crate::command::{Batch, Command};
use crate::machine::{Caller, Machine, Op, Outcome, Zxid};
use crate::raft::{Payload, seat};
use crate::server_lines;
use crate::wire::Write;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Logged {
    Applied(Txn),
    /// The tree that it met is no longer on disk. It may have been refused, and its zxid,
    /// versions and sequence numbers are unknown.
    Requested(Txn),
}

pub fn replay(
    machine: Option<&mut Machine>,
    payload: &Payload,
    out: &mut VecDeque<Logged>,
) -> Decoded<()> {
    match (payload, machine) {
        (EntryPayload::Normal(batch), machine) => return replay_batch(machine, batch, out),
        (EntryPayload::Membership(membership), Some(machine)) => {
            machine.set_config(&server_lines::text(&seat::members_of(membership)));
        }
        _ => {}
    }
    Ok(())
}

fn replay_batch(
    mut machine: Option<&mut Machine>,
    batch: &Batch,
    out: &mut VecDeque<Logged>,
) -> Decoded<()> {
    let (input, time) = (&mut Reader(&batch.commands), batch.time);
    while !input.0.is_empty() {
        let (origin, command) = Command::decode(input)?;
        let (id, session) = (origin.session, Some(origin.session));
        let Some(machine) = &mut machine else {
            let txn = |changes| Txn { zxid: Zxid::default(), time, session, changes };
            out.extend(requested(&command).map(txn).map(Logged::Requested));
            continue;
        };
        let before = machine.zxid();
        let changes = match command {
            Command::OpenSession { timeout, password } => {
                machine.open_session(id, timeout, password);
                vec![Change::OpenSession { timeout }]
            }
            Command::ResumeSession { timeout } => {
                machine.set_session_timeout(id, timeout);
                continue;
            }
            Command::Sync => continue,
            Command::CloseSession => {
                let paths = machine.get_ephemerals(id, "/");
                let ephemerals = paths.into_iter().map(str::to_owned).collect();
                machine.close_session(id);
                vec![Change::CloseSession { ephemerals }]
            }
            Command::Write { caller, opcode, body } => match Write::decode(opcode, body) {
                Ok(write) => apply(machine, &caller, write.ops(), time),
                Err(_) => continue,
            },
            Command::Sweep => {
                for (path, zxid) in machine.spent_nodes(time).cloned().zip(before.0 + 1..) {
                    let (zxid, changes) = (Zxid(zxid), vec![Change::Delete { path }]);
                    out.push_back(Logged::Applied(Txn { zxid, time, session: None, changes }));
                }
                machine.sweep(time);
                continue;
            }
        };
        if machine.zxid() > before {
            out.push_back(Logged::Applied(Txn { zxid: machine.zxid(), time, session, changes }));
        }
    }
    Ok(())
}

fn apply(machine: &mut Machine, caller: &Caller, ops: &[Op], time: Timestamp) -> Vec<Change> {
    match machine.multi(caller, ops, time) {
        Ok(outcomes) => ops.iter().zip(&outcomes).map(|(op, got)| change(op, Some(got))).collect(),
        Err(failed) => {
            let path = ops.get(failed.index).map(|op| op.path().to_owned());
            vec![Change::Refused { code: failed.error as i32, path }]
        }
    }
}

fn requested(command: &Command) -> Option<Vec<Change>> {
    Some(match *command {
        Command::OpenSession { timeout, .. } => vec![Change::OpenSession { timeout }],
        Command::CloseSession => vec![Change::CloseSession { ephemerals: Vec::new() }],
        Command::Write { opcode, body, .. } => {
            Write::decode(opcode, body).ok()?.ops().iter().map(|op| change(op, None)).collect()
        }
        Command::ResumeSession { .. } | Command::Sweep | Command::Sync => return None,
    })
}

fn change(op: &Op, outcome: Option<&Outcome>) -> Change {
    let (path, (version, acl_version)) = match outcome {
        Some(Outcome::Created { path, .. }) => (path.clone(), (0, 0)),
        Some(Outcome::Changed(stat)) => (op.path().to_owned(), (stat.version, stat.aversion)),
        _ => (op.path().to_owned(), (-1, -1)),
    };
    match op {
        Op::Create { data, acl, mode, .. } => {
            let data = data.map(<[u8]>::to_vec);
            Change::Create { path, data, acl: acl.clone(), mode: *mode, parent_creates: None }
        }
        Op::Delete { .. } => Change::Delete { path },
        Op::SetData { data, .. } => {
            Change::SetData { path, data: data.map(<[u8]>::to_vec), version }
        }
        Op::SetAcl { acl, .. } => Change::SetAcl { path, acl: acl.clone(), version: acl_version },
        Op::Check { .. } => Change::Check { path },
    }
}

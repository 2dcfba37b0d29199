//! Winning `/controller`, and what follows when it is lost.

use zooka_types::{ControllerEpoch, SessionId, Time, Timestamp};
use zooka_znodes::{Failure, Op, Payload, Request, ZkError, paths};

use crate::port::{Flow, Halt, Port, RETRY_PAUSE};
use crate::subject::Subject;
use crate::term::{Mandate, Term};
use crate::tree::{Fence, Read, Watching};
use crate::{Effect, Severity};

pub(crate) struct Candidate {
    port: Port,
    session: SessionId,
    clock: (Time, Timestamp),
    /// We have tried to win since our last term. A `/controller` that this session holds from
    /// before that is given up, so that no epoch serves two terms.
    has_claimed: bool,
}

impl Candidate {
    pub fn new(port: Port, session: SessionId, clock: (Time, Timestamp)) -> Candidate {
        Candidate { port, session, clock, has_claimed: false }
    }

    /// Ends with the session.
    pub async fn run(mut self) {
        self.port.pause(None).await;
        let mut not_before = Time::default();
        while let Ok(mandate) = self.win(not_before).await {
            self.has_claimed = false;
            self.port.emit(Effect::Elected(mandate.epoch));
            let Err(halt) = Term::new(&mut self.port, mandate).run().await;
            self.port.end_term();
            match halt {
                Halt::Deposed => {}
                Halt::SessionExpired => break,
                Halt::Failed(cause) => {
                    self.port.report(Severity::Error, format!("the controller resigns: {cause}"));
                    not_before = self.port.now + RETRY_PAUSE;
                }
            }
        }
        self.port.refuse_requests();
    }

    /// Judges every attempt by reading, so a lost reply needs no care of its own.
    async fn win(&mut self, not_before: Time) -> Flow<Mandate> {
        loop {
            self.port.stale.clear();
            // The epoch is read first: if `/controller` is ours after that, so is this epoch.
            let epoch = self.port.read(paths::CONTROLLER_EPOCH, Watching::No).await?;
            let holder = self.port.stats(vec![paths::CONTROLLER.into()], true).await?.remove(0);
            let ops = match (holder, epoch) {
                (Some(_), Read::Found(epoch, stat)) if self.port.to_overthrow == Some(epoch) => {
                    let mut ops = vec![Op::delete(paths::CONTROLLER, None)];
                    ops.extend(self.claim(epoch, stat.version));
                    ops
                }
                (Some(holder), _) if holder.owner != Some(self.session) => {
                    self.wait(None).await;
                    continue;
                }
                (Some(ours), Read::Found(epoch, stat)) if self.has_claimed => {
                    if stat.mzxid < ours.czxid {
                        // A claim whose reply was lost has been applied between the two reads.
                        continue;
                    }
                    return Ok(Mandate { epoch, fence: Fence(stat.version), czxid: ours.czxid });
                }
                (Some(_), Read::Found(_, stat) | Read::Unreadable(Some(stat))) => vec![
                    Op::check(paths::CONTROLLER_EPOCH, stat.version),
                    Op::delete(paths::CONTROLLER, None),
                ],
                (Some(_), Read::Missing) => vec![Op::delete(paths::CONTROLLER, None)],
                (None, _) if self.port.now < not_before => {
                    self.wait(Some(not_before)).await;
                    continue;
                }
                (None, Read::Found(epoch, stat)) => self.claim(epoch, stat.version),
                (None, Read::Missing) => {
                    let first = ControllerEpoch(0);
                    let mut ops = vec![Op::create(paths::CONTROLLER_EPOCH, first.encode())];
                    ops.extend(self.claim(first, 0));
                    ops
                }
                (_, Read::Unreadable(_)) => {
                    self.wait(Some(self.port.now + RETRY_PAUSE)).await;
                    continue;
                }
            };
            self.attempt(ops).await?;
        }
    }

    fn claim(&mut self, previous: ControllerEpoch, version: i32) -> Vec<Op> {
        self.has_claimed = true;
        let holder = zooka_znodes::Controller {
            broker: self.port.settings.broker,
            timestamp: self.clock.1 + (self.port.now - self.clock.0),
            kraft_epoch: None,
        };
        vec![
            Op::ephemeral(paths::CONTROLLER, holder.encode()),
            Op::set(paths::CONTROLLER_EPOCH, previous.next().encode(), Some(version)),
        ]
    }

    async fn attempt(&mut self, ops: Vec<Op>) -> Flow {
        use ZkError::{BadVersion, ConnectionLoss, NoNode, NodeExists};
        match self.port.call(vec![Request::Multi(ops)]).await?.remove(0) {
            Ok(_) => {}
            Err(Failure { error: BadVersion | NodeExists | NoNode | ConnectionLoss, .. }) => {}
            Err(Failure { error, .. }) => {
                let fault = format!("the znode {:?} cannot be written: {error}", paths::CONTROLLER);
                self.port.report_fault(paths::CONTROLLER, fault);
                self.wait(Some(self.port.now + RETRY_PAUSE)).await;
            }
        }
        Ok(())
    }

    /// Waits until `/controller` changes, or until `until`.
    async fn wait(&mut self, until: Option<Time>) {
        loop {
            self.port.refuse_requests();
            let is_time = until.is_some_and(|until| until <= self.port.now);
            if is_time || self.port.stale.contains(&Subject::Controller) {
                return;
            }
            self.port.pause(until).await;
        }
    }
}

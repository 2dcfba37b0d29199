//! A follower's own connection to its leader. Commands and signs of life of sessions go up; word
//! that the leader still has its majority comes back.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use openraft::raft::TransferLeaderRequest;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use zooka_types::Time;

use super::Quorum;
use super::connection::{Connection, decode, malformed};
use super::messages::{Card, Request, ToFollower, ToLeader};
use super::status::{log_end_of, majority_silence, silence_of};
use crate::raft::{LeaderId, Vote, seat};
use crate::server::check_parcel;

const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// Between the campaigns of voters who all saw the leader go at once.
const STAGGER: Duration = Duration::from_millis(25);

impl Quorum {
    pub(super) async fn follow(&self, leader: LeaderId) -> Infallible {
        let mut pause = FIRST_PAUSE;
        loop {
            let began = Instant::now();
            let Err(error) = self.forward(leader).await;
            tracing::debug!("The connection to the quorum's leader ended: {error}");
            if error.kind() == ErrorKind::ConnectionRefused {
                self.campaign_against(leader).await;
                pause = pause.max(STAGGER);
            } else if began.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    /// A leader that refuses connections is gone, so its lease need not run out. This ends the
    /// lease here only: an election still takes a majority that has seen the same.
    async fn campaign_against(&self, leader: LeaderId) {
        let vote = Vote { leader_id: leader, committed: true };
        let end_lease = TransferLeaderRequest::new(vote, leader.node_id, None);
        // A failure of Raft is reported by the task that watches for it.
        let _ = self.raft.handle_transfer_leader(end_lease).await;
        let membership = self.metrics().membership_config;
        let ahead =
            membership.voter_ids().filter(|id| *id != leader.node_id && *id > self.id()).count();
        sleep(STAGGER * ahead as u32).await;
        // With another vote, an election is under way, and a second would only undo it.
        let unchanged = self.raft.with_raft_state(move |state| *state.vote_ref() == vote).await;
        if unchanged.unwrap_or(false) {
            let _ = self.raft.trigger().elect(true).await;
        }
    }

    /// `ConnectionRefused` also if the server is there, but no longer that leader.
    async fn forward(&self, leader: LeaderId) -> io::Result<Infallible> {
        let known =
            seat::member_at(self.metrics().membership_config.membership(), leader.node_id).cloned();
        let mut connection = self.identity.dial(leader.node_id, known).await?;
        let request = Request::Follow { leader, run: self.run };
        if !timeout(2 * self.timeout(), connection.call::<bool>(&request)).await?? {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        self.shared.hub.lock().send_again();
        let mut reports = interval(REPORT_INTERVAL);
        reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let opened = Instant::now();
        let mut heard = opened;
        loop {
            if connection.is_flushed()
                && let Some(bytes) = self.shared.hub.lock().take_parcel(leader)
            {
                connection.queue(&ToLeader::Parcel { bytes });
            }
            tokio::select! {
                frame = connection.step() => if let Some(frame) = frame? {
                    heard = Instant::now();
                    match decode(&frame)? {
                        ToFollower::NoRoom { ticket } => self.shared.hub.lock().refuse(leader, ticket),
                        ToFollower::Heard { silence: None, .. } => {}
                        ToFollower::Heard { sent, silence: Some(silence) } => {
                            self.confirm(opened + sent.min(heard - opened), silence);
                        }
                    }
                },
                _ = reports.tick() => {
                    let now = Instant::now();
                    if now - heard > 2 * self.timeout() {
                        return Err(ErrorKind::TimedOut.into());
                    }
                    let has_room = self.has_room().await?;
                    let sessions = self.shared.hub.lock().take_touched();
                    connection.queue(&ToLeader::Report { sent: now - opened, sessions, has_room });
                }
                () = self.shared.proposed.notified(), if connection.is_flushed() => {}
            }
        }
    }

    pub(super) async fn serve_follower(
        &self,
        connection: &mut Connection,
        card: &Card,
        leader: LeaderId,
        run: u64,
    ) -> io::Result<()> {
        // A no starts an election, so it must not come from metrics that lag.
        let vote = Vote { leader_id: leader, committed: true };
        let leads = self.raft.with_raft_state(move |state| {
            state.server_state.is_leader() && *state.vote_ref() == vote
        });
        if !leads.await.map_err(io::Error::other)? {
            return connection.send(&false).await;
        }
        // The follower may have applied this leader's first entry sooner than it has.
        let mut intakes = self.intake.subscribe();
        let opened =
            intakes.wait_for(|open| open.as_ref().is_some_and(|open| open.leader == leader));
        let intake = timeout(self.timeout(), opened).await?.ok().and_then(|open| open.clone());
        let over = || io::Error::other("this server no longer leads");
        let intake = intake.ok_or_else(over)?;
        connection.send(&true).await?;
        let (refuse, mut refused) = mpsc::unbounded_channel();
        let (mut last_end, mut kept_up) = (None, Time::now());
        loop {
            let message = tokio::select! {
                message = timeout(4 * self.timeout(), connection.receive()) => message??,
                Some(ticket) = refused.recv() => {
                    connection.queue(&ToFollower::NoRoom { ticket });
                    continue;
                }
            };
            match message {
                ToLeader::Parcel { bytes } => {
                    check_parcel(&bytes).map_err(|_| malformed())?;
                    intake.put(run, bytes, &refuse).await.ok_or_else(over)?;
                }
                ToLeader::Report { .. } if self.leads_as() != Some(leader) => return Err(over()),
                ToLeader::Report { sent, sessions, has_room } => {
                    self.followers_have_room.lock().insert(card.raft_id, has_room);
                    let (metrics, now) = (self.metrics(), Time::now());
                    let membership = metrics.membership_config.membership();
                    // One that takes no entries, as on a full disk, still answers heartbeats.
                    let end = log_end_of(&metrics, card.raft_id);
                    let has_moved = std::mem::replace(&mut last_end, end) != end;
                    if has_moved || end == log_end_of(&metrics, self.id()) {
                        kept_up = now;
                    }
                    let silences =
                        majority_silence(&metrics).zip(silence_of(&metrics, card.raft_id));
                    let silence = silences
                        .map(|(majority, member)| majority.max(member).max(now - kept_up))
                        .filter(|_| seat::may_serve(membership, card.raft_id));
                    {
                        let mut hub = self.shared.hub.lock();
                        sessions.into_iter().for_each(|session| hub.machine.touch(session, now));
                    }
                    connection.send(&ToFollower::Heard { sent, silence }).await?;
                }
            }
        }
    }
}

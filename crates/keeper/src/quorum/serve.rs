//! Answers the connections of other members, and of tools.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use bytes::Bytes;
use openraft::raft::AppendEntriesRequest;
use openraft::{EntryPayload, Snapshot};
use tokio::time::timeout;
use zooka_security::tls::Stream;

use super::Quorum;
use super::connection::{Connection, accept, malformed};
use super::election_guard::covers_committed_entries;
use super::messages::{AppendResponse, Card, Request, check_append};
use super::network::ANSWER_PATIENCE;
use crate::raft::{Types, Vote, on_disk};
use crate::storage::Record;

impl Quorum {
    pub async fn serve(&self, stream: Stream, from: SocketAddr) {
        let seats = self.metrics().membership_config;
        let known = seats.nodes().filter_map(|(_, seat)| seat.member.clone());
        let members = known.chain(self.identity.configured().iter().cloned());
        let hosts = Vec::from_iter(members.map(|member| member.peer.host));
        let served = async {
            let (mut connection, card) = accept(stream, from.ip(), &hosts, &self.identity).await?;
            card.iter().for_each(|card| self.identity.record_peer(card));
            loop {
                let request = match &card {
                    Some(_) => connection.receive().await?,
                    None => timeout(ANSWER_PATIENCE, connection.receive()).await??,
                };
                self.answer(&mut connection, card.as_ref(), request).await?;
            }
        };
        let Err(error): io::Result<std::convert::Infallible> = served.await;
        self.report(from, &error);
    }

    pub fn report(&self, from: SocketAddr, error: &io::Error) {
        if error.kind() == ErrorKind::InvalidData {
            let warning = format!("Closing the quorum's connection from {}: {error}", from.ip());
            self.identity.warn_once(-1, warning);
        } else {
            tracing::debug!("The quorum's connection from {from} ended: {error}");
        }
    }

    async fn answer(
        &self,
        connection: &mut Connection,
        card: Option<&Card>,
        request: Request,
    ) -> io::Result<()> {
        if let Some(card) = card.filter(|card| self.identity.is_foreign(card)) {
            let reason = format!("server {} belongs to another cluster", card.server);
            return Err(io::Error::new(ErrorKind::InvalidData, reason));
        }
        match (request, card) {
            // A member asks only the one that it takes for the leader, so nothing goes in circles.
            (Request::Status {}, Some(_)) => connection.send(&self.status_here()).await,
            (Request::Status {}, None) => connection.send(&self.status().await).await,
            (Request::Change { change }, Some(_)) => {
                connection.send(&self.change_as_leader(&change, true).await).await
            }
            (Request::Change { change }, None) => {
                connection.send(&self.change_anywhere(change).await).await
            }
            (_, None) => Err(malformed()),
            (Request::Append { request }, Some(card)) => {
                connection.send(&self.append(card, request).await?).await
            }
            (Request::Vote { request } | Request::PreVote { request }, _)
                if !self.identity.election_guard.allows(&request) =>
            {
                connection.send(&self.reject_vote()).await
            }
            (Request::Vote { request }, _) if !request.vote.committed => {
                connection.send(&self.raft.vote(request).await.map_err(io::Error::other)?).await
            }
            (Request::Vote { .. }, _) => Err(malformed()),
            (Request::PreVote { request }, _) => {
                connection.send(&self.raft.pre_vote(request).await.map_err(io::Error::other)?).await
            }
            (Request::Transfer { request }, _) => {
                let taken = self.raft.handle_transfer_leader(request).await;
                connection.send(&taken.map_err(io::Error::other)?.is_ok()).await
            }
            (Request::Snapshot { vote }, Some(card)) => {
                self.join(card.cluster.ok_or_else(malformed)?).await?;
                let vote = self.receive_snapshot(connection, card, vote).await?;
                connection.send(&vote).await
            }
            (Request::Follow { leader, run }, Some(card)) => {
                self.serve_follower(connection, card, leader, run).await
            }
        }
    }

    /// An empty directory belongs to the first cluster that gives it data.
    pub(super) async fn join(&self, cluster: u64) -> io::Result<()> {
        if *self.identity.cluster.lock().get_or_insert(cluster) != cluster {
            return Err(io::Error::other("this server has joined another cluster"));
        }
        if self.storage.log.cluster() != Some(cluster) {
            let record = Record::Cluster(cluster);
            on_disk(&self.storage, move |storage| storage.log.write(&[record])).await?;
        }
        Ok(())
    }

    async fn append(
        &self,
        card: &Card,
        request: AppendEntriesRequest<Types>,
    ) -> io::Result<AppendResponse> {
        check_append(&request).map_err(|_| malformed())?;
        if !request.entries.is_empty() {
            self.join(card.cluster.ok_or_else(malformed)?).await?;
            let sizes = request.entries.iter().map(|entry| match &entry.payload {
                EntryPayload::Normal(batch) => batch.commands.len() as u64 + 64,
                _ => 64,
            });
            let bytes = sizes.sum();
            if self.room_for(bytes).await?.urgent < bytes {
                let warning = "The keeper's disk is full: it falls behind until space is freed";
                self.identity.warn_once(self.identity.server(), warning.to_owned());
                return Err(ErrorKind::StorageFull.into());
            }
            self.snapshot_if_due().await?;
        }
        let verifies_copy = self.storage.log.is_copy() && covers_committed_entries(&request);
        let result = self.raft.append_entries(request).await.map_err(io::Error::other)?;
        if verifies_copy && result.is_ok() {
            self.accept_copy().await?;
        }
        Ok(result.into())
    }

    async fn receive_snapshot(
        &self,
        connection: &mut Connection,
        card: &Card,
        vote: Vote,
    ) -> io::Result<Vote> {
        if !vote.committed {
            return Err(malformed());
        }
        let _only_one = self.receiving_snapshot.lock().await;
        let received = async {
            let mut file = on_disk(&self.storage, |storage| storage.snapshots.incoming()).await?;
            loop {
                let piece: Bytes = timeout(ANSWER_PATIENCE, connection.receive()).await??;
                if piece.is_empty() {
                    break;
                }
                file = on_disk(&self.storage, move |_| file.write(&piece).map(|()| file)).await?;
            }
            let (meta, snapshot) = on_disk(&self.storage, move |_| file.finish()).await?;
            tracing::info!("Installing a snapshot from server {}", card.server);
            let installed = self.raft.install_full_snapshot(vote, Snapshot { meta, snapshot });
            Ok::<_, io::Error>(installed.await.map_err(io::Error::other)?.vote)
        };
        let received = received.await;
        on_disk(&self.storage, |storage| storage.snapshots.discard_incoming()).await?;
        received.inspect_err(|error| {
            let warning =
                format!("The snapshot from server {} did not arrive: {error}", card.server);
            self.identity.warn_once(card.server, warning);
        })
    }
}

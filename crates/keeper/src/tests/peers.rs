//! The port for members, given what no sound member sends.

use std::io::Write;

use openraft::EntryPayload;
use openraft::raft::AppendEntriesRequest;
use zooka_types::{SessionId, Timestamp};

use super::client::*;
use super::damaged_input::mutate;
use super::ensemble::Ensemble;
use crate::check_peer_message;
use crate::command::{Batch, Command};
use crate::quorum::{Card, Greeting, MAGIC, Request, ToLeader};
use crate::raft::{Entry, LeaderId, LogId, Vote};
use crate::server::{Outbox, Part};
use crate::storage::Stored;

fn encoded(message: &impl Stored) -> Vec<u8> {
    let mut out = Vec::new();
    message.put(&mut out);
    out
}

fn greeting(cluster: u64) -> Vec<u8> {
    let (cluster, configured) = (Some(cluster), Vec::new());
    let card = Card { server: 9, raft_id: 9, cluster, is_only_voter: false, configured };
    encoded(&Greeting::from(Some(card)))
}

/// From a leader of a far later term.
fn append(index: u64) -> Vec<u8> {
    let leader_id = LeaderId { term: 1000, node_id: 9 };
    let batch = Batch { time: Timestamp(1), commands: Default::default() };
    let entry =
        Entry { log_id: LogId::new(leader_id, index), payload: EntryPayload::Normal(batch) };
    let vote = Vote { leader_id, committed: true };
    let request =
        AppendEntriesRequest { vote, prev_log_id: None, entries: vec![entry], leader_commit: None };
    encoded(&Request::Append { request })
}

#[test]
fn damaged_messages_never_panic() {
    let mut outbox = Outbox::default();
    outbox.push(SessionId(1), &Command::CloseSession, Part::Closes, true);
    let parcel = ToLeader::Parcel { bytes: outbox.take_parcel().into() };
    for message in [greeting(1), append(0), encoded(&parcel)] {
        mutate(&message, check_peer_message);
    }
}

#[test]
fn a_stranger_is_turned_away_and_changes_nothing() {
    let keepers = Ensemble::planned(1, 1).started();
    let before = keepers.status(0);
    let mut newer = greeting(before.cluster);
    newer[3] += 1;
    let tool = encoded(&Greeting::from(None));
    for (greeting, request) in [
        (greeting(before.cluster ^ 1), append(0)),
        (greeting(before.cluster), append(5)),
        (greeting(before.cluster), vec![99]),
        (newer, append(0)),
        (tool, append(0)),
    ] {
        let mut stranger = Client::unintroduced(keepers.nodes[0].address);
        stranger.socket.write_all(&MAGIC).unwrap();
        stranger.send_frame(&greeting);
        stranger.frame();
        stranger.send_frame(&request);
        assert_eq!(stranger.rest(), "");
    }
    assert_eq!(keepers.status(0).term, before.term);
    keepers.client(0).run([create("/served", 0)]);
}

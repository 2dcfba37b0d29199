//! What clients see of a quorum.

use std::io::Write;
use std::time::Duration;

use super::client::*;
use super::ensemble::Ensemble;
use super::{FULL_DIRS, wait_until};
use crate::wire::opcode::*;

pub fn sync() -> Request {
    request(SYNC, "/", &[])
}

#[test]
fn every_member_takes_writes_and_shows_them_after_a_sync() {
    let keepers = Ensemble::of_three();
    let mut clients = [0, 1, 2].map(|id| keepers.client(id));
    clients[0].run([create("/n", 0)]);
    for version in 0..9 {
        clients[version as usize % 3].run([set("/n", &[version as u8], version)]);
        let reader = &mut clients[(version as usize + 1) % 3];
        reader.run([sync()]);
        assert_eq!(reader.data("/n"), Some(vec![version as u8]));
    }
    let stats = clients.map(|mut client| (client.call(sync()).is_ok(), client.stat("/n")));
    assert!(stats[0] == stats[1] && stats[1] == stats[2]);
}

#[test]
fn pipelined_writes_keep_their_order_and_their_connection_when_the_leader_dies() {
    let mut keepers = Ensemble::planned(3, 3);
    // Longer than a test may take: only the refused connection can bring on the election.
    keepers.election_timeout = Duration::from_secs(100);
    let mut keepers = keepers.started();
    let [leader, follower, other] = keepers.leader_first();
    let mut client = keepers.client(follower);
    client.run([create("/n", 1)]);
    // Each holds only if all before it happened, once.
    for version in 0..600 {
        client.send(set("/n", b"", version));
        match version {
            100 | 150 => keepers.reset_connections(),
            300 => keepers.kill(leader),
            _ => {}
        }
    }
    assert!((0..600).all(|_| client.receive().is_ok()));
    assert_eq!(keepers.client(other).stat("/n").unwrap().version, 600);
}

#[test]
fn a_paused_leader_is_replaced_and_then_follows() {
    let keepers = Ensemble::of_three();
    let [leader, follower, _] = keepers.leader_first();
    let paused = keepers.pause(leader);
    keepers.leader_but(leader);
    keepers.client(follower).run([create("/meanwhile", 0)]);
    drop(paused);
    wait_until(|| keepers.role(leader) == crate::Role::Follower);
    assert!(keepers.client(leader).stat("/meanwhile").is_some());
}

#[test]
fn a_minority_takes_no_write_and_drops_its_clients() {
    let keepers = Ensemble::of_three();
    let [leader, follower, _] = keepers.leader_first();
    let mut stranded = keepers.client(leader);
    keepers.isolate(leader);
    stranded.send(create("/lost", 0));
    keepers.client(follower).run([create("/kept", 0)]);
    assert_eq!(stranded.rest(), "");
    keepers.await_quorum(leader, false);
    let mut refused = Client::unintroduced(keepers.nodes[leader].address);
    refused.send_frame(&hello(0, 10_000, 0, [0; 16]));
    assert_eq!(refused.rest(), "");

    keepers.heal();
    keepers.await_quorum(leader, true);
    let mut back = stranded.resume(keepers.nodes[leader].address);
    assert_eq!(back.session, stranded.session);
    assert!(back.stat("/kept").is_some());
    assert!(back.stat("/lost").is_none());
}

#[test]
fn a_member_that_returns_brings_no_election() {
    let mut keepers = Ensemble::planned(3, 3);
    keepers.election_timeout = Duration::from_secs(4);
    let keepers = keepers.started();
    let [leader, follower, _] = keepers.leader_first();
    let term = keepers.status(leader).term;
    keepers.isolate(follower);
    keepers.await_quorum(follower, false);
    keepers.heal();
    keepers.client(follower).run([create("/back", 0)]);
    assert_eq!(keepers.status(follower).term, term);
}

#[test]
fn a_client_is_dropped_before_a_leader_out_of_reach_can_end_its_session() {
    let mut keepers = Ensemble::planned(3, 3);
    keepers.election_timeout = Duration::from_secs(2);
    let keepers = keepers.started();
    let [_, follower, _] = keepers.leader_first();
    let (mut brief, mut patient) = (keepers.client_for(follower, 4000), keepers.client(follower));
    keepers.isolate(follower);
    assert_eq!(brief.rest(), "");
    assert!(patient.stat("/").is_some());
}

#[test]
fn a_session_moves_and_its_old_connection_can_write_no_more() {
    let mut keepers = Ensemble::planned(3, 3);
    keepers.election_timeout = Duration::from_secs(100);
    let keepers = keepers.started();
    let [leader, first, second] = keepers.leader_first();
    let mut old = keepers.client(first);
    old.run([create("/mine", 1)]);
    keepers.isolate(first);
    old.send(create("/late", 0));
    let mut moved = old.resume(keepers.nodes[second].address);
    assert_eq!(moved.stat("/mine").unwrap().owner, old.session);
    keepers.heal();
    assert_eq!(old.rest(), "");
    // This passes through the same queue, behind the late write.
    keepers.client(first).run([create("/fence", 0)]);
    assert!(keepers.client(leader).stat("/late").is_none());
}

#[test]
fn a_member_that_lags_catches_up_before_it_judges_a_client() {
    let mut keepers = Ensemble::planned(3, 3);
    keepers.election_timeout = Duration::from_secs(100);
    let keepers = keepers.started();
    let [leader, lagging, _] = keepers.leader_first();
    keepers.isolate(lagging);
    let mut first = keepers.client(leader);
    first.run([create("/seen", 0)]);
    let mut second = Client::unintroduced(keepers.nodes[lagging].address);
    second.send_frame(&hello(first.zxid, 60_000, first.session, first.password));
    keepers.heal();
    assert_eq!(second.frame()[8..16], first.session.to_be_bytes());
    assert!(second.stat("/seen").is_some());

    let mut foreign = Client::unintroduced(keepers.nodes[lagging].address);
    foreign.send_frame(&hello(first.zxid + 1000, 60_000, 0, [0; 16]));
    assert_eq!(foreign.rest(), "");
}

#[test]
fn a_followers_session_lives_by_its_pings_and_expires_once_without_them() {
    let mut keepers = Ensemble::planned(3, 3);
    keepers.election_timeout = Duration::from_secs(5);
    let mut keepers = keepers.started();
    let [leader, follower, other] = keepers.leader_first();
    let (mut alive, mut silent) =
        (keepers.client_for(follower, 5000), keepers.client_for(other, 7000));
    let mut watcher = keepers.client(other);
    alive.run([create("/alive", 1)]);
    silent.run([create("/silent", 1)]);
    watcher.run([sync(), read(EXISTS, "/silent", true)]);
    keepers.kill(leader);
    wait_until(|| alive.stat("/silent").is_none());
    assert_eq!(watcher.events(), ["2 /silent"]);
    assert!(watcher.stat("/alive").is_some());
    assert_eq!(silent.resume(keepers.nodes[follower].address).session, 0);
}

#[test]
fn a_member_that_was_away_catches_up_by_snapshot() {
    let mut keepers = Ensemble::planned(3, 3);
    keepers.adjust = |config| config.segment_bytes = 4096;
    let mut keepers = keepers.started();
    let [leader, away, other] = keepers.leader_first();
    keepers.kill(away);
    let mut client = keepers.client(leader);
    client.run((0..8).map(|n| create_as(CREATE, &format!("/{n}"), Some(&[n; 200_000]), 0)));
    let has_start =
        |id: usize| keepers.nodes[id].dir.path().join("zooka-keeper.log.0000000001").exists();
    wait_until(|| {
        client.call(set("/0", &[0; 200_000], -1)).is_ok() && !has_start(leader) && !has_start(other)
    });
    keepers.start(away);
    let expected = client.stat("/0");
    for _ in 0..2 {
        // Installing the snapshot ends the connections that came before.
        wait_until(|| keepers.status(leader).members[away].lag == Some(0));
        let mut back = keepers.client(away);
        assert_eq!((back.data("/7"), &back.stat("/0")), (Some(vec![7; 200_000]), &expected));
        keepers.kill(away);
        keepers.start(away);
    }
}

#[test]
fn all_killed_at_once_keep_the_tree_and_the_sessions() {
    let mut keepers = Ensemble::of_three();
    let mut client = keepers.client(0);
    client.run([create("/mine", 1)]);
    (0..3).for_each(|id| keepers.kill(id));
    (1..3).for_each(|id| keepers.start(id));
    keepers.await_quorum(1, true);
    let owner = client.resume(keepers.nodes[1].address).stat("/mine").unwrap().owner;
    assert_eq!(owner, client.session);
}

fn set_full(keepers: &Ensemble, id: usize, is_full: bool) {
    let (dir, mut full) = (keepers.nodes[id].dir.path(), FULL_DIRS.lock());
    full.retain(|other| other != dir);
    full.extend(is_full.then(|| dir.to_owned()));
}

fn large() -> Request {
    set("/a", &[1; 300_000], -1)
}

#[test]
fn a_full_leader_hands_over_and_once_it_lags_drops_its_clients() {
    let mut keepers = Ensemble::planned(3, 3);
    keepers.election_timeout = Duration::from_secs(2);
    let keepers = keepers.started();
    let [leader, follower, other] = keepers.leader_first();
    let (mut client, mut stranded) = (keepers.client(follower), keepers.client(leader));
    keepers.client(other).run([create("/a", 0)]);
    set_full(&keepers, leader, true);
    client.run((0..15).map(|_| large()));
    assert_eq!(stranded.rest(), "");
    set_full(&keepers, leader, false);
    assert_eq!(keepers.client(leader).stat("/a").unwrap().version, 15);
}

#[test]
fn a_full_majority_refuses_writes_in_their_order_but_takes_deletes() {
    let mut keepers = Ensemble::planned(3, 3);
    keepers.election_timeout = Duration::from_secs(100);
    let keepers = keepers.started();
    let [_, follower, other] = keepers.leader_first();
    let mut client = keepers.client(follower);
    client.run([create("/a", 0), create("/b", 0)]);
    [follower, other].into_iter().for_each(|id| set_full(&keepers, id, true));
    let mut accepted = 0;
    wait_until(|| {
        // Slower than followers report, or their reserve would be spent first.
        std::thread::sleep(Duration::from_millis(200));
        client.call(large()).inspect(|_| accepted += 1).is_err()
    });
    [large(), delete("/b"), large()].into_iter().for_each(|request| client.send(request));
    assert_eq!([(); 3].map(|()| client.receive().err()), [Some(-119), None, Some(-119)]);
    set_full(&keepers, other, false);
    wait_until(|| client.call(large()).is_ok());
    assert_eq!(client.stat("/a").unwrap().version, accepted + 1);
}

#[test]
fn a_kafka_request_on_the_shared_port_is_turned_away() {
    let keepers = Ensemble::planned(1, 1).started();
    let mut kafka = Client::unintroduced(keepers.nodes[0].address);
    // The start of an ApiVersions request, whose rest never comes.
    kafka.socket.write_all(&[0, 0, 0, 44, 0, 18, 0, 3]).unwrap();
    kafka.socket.set_read_timeout(Some(Duration::from_secs(9))).unwrap();
    assert_eq!(kafka.rest(), "");
    keepers.client(0).run([create("/served", 0)]);
}

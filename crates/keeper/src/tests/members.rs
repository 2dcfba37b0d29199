//! How a quorum forms, grows, shrinks and mends.

use std::time::Duration;

use super::client::*;
use super::ensemble::Ensemble;
use super::wait_until;
use crate::machine::Machine;
use crate::*;

fn ids(status: &QuorumStatus) -> Vec<ServerId> {
    status.members.iter().filter(|it| !it.joining).map(|it| it.member.id).collect()
}

fn add(member: &Member) -> MemberChange {
    MemberChange { add: vec![member.clone()], ..Default::default() }
}

fn remove(id: usize) -> MemberChange {
    MemberChange { remove: vec![id as ServerId], ..Default::default() }
}

/// Three servers whose leader stays, unless it is killed or hands over.
fn steady(servers: usize) -> Ensemble {
    let mut keepers = Ensemble::planned(servers, 3);
    keepers.election_timeout = Duration::from_secs(3);
    keepers.started()
}

/// Leaves a lone keeper's files, with one node, in that server's directory.
fn run_alone(keepers: &mut Ensemble, id: usize, path: &str) {
    let mut config = keepers.config(id);
    config.listen = config.quorum.take().unwrap().listen;
    keepers.start_with(id, config).unwrap();
    keepers.client(id).run([create(path, 0)]);
    keepers.kill(id);
}

#[test]
fn a_wiped_voter_comes_back_under_a_new_id_and_votes_again() {
    let mut keepers = Ensemble::of_three();
    let [leader, wiped, other] = keepers.leader_first();
    keepers.client(leader).run([create("/kept", 0)]);
    let before = keepers.status(leader).members[wiped].directory;
    keepers.kill(wiped);
    keepers.wipe(wiped);
    keepers.start(wiped);
    assert!(keepers.client(wiped).stat("/kept").is_some());
    wait_until(|| keepers.status(other).members.len() == 3);
    assert_ne!(keepers.status(other).members[wiped].directory, before);
    keepers.kill(leader);
    keepers.client(other).run([create("/after", 0)]);
}

#[test]
fn a_voter_with_a_damaged_log_stops_and_is_rebuilt_from_the_others() {
    let mut keepers = Ensemble::of_three();
    keepers.client(2).run([create("/first", 0), create("/second", 0)]);
    keepers.kill(2);
    let log = keepers.nodes[2].dir.path().join("zooka-keeper.log.0000000001");
    let mut bytes = std::fs::read(&log).unwrap();
    let at = bytes.windows(6).position(|window| window == b"/first").unwrap();
    bytes[at] ^= 1;
    std::fs::write(&log, bytes).unwrap();
    let refusal = keepers.start_with(2, keepers.config(2)).unwrap_err();
    assert!(matches!(&refusal, KeeperError::Damaged { path, .. } if *path == log), "{refusal}");
    std::fs::remove_file(log).unwrap();
    keepers.start(2);
    assert!(keepers.client(2).stat("/second").is_some());
}

#[test]
fn a_removed_leader_can_ask_to_be_a_member_again() {
    let keepers = steady(3);
    let leader = keepers.leader();
    keepers.change(leader, remove(leader)).unwrap();
    keepers.leader_but(leader);
    keepers.await_quorum(leader, false);
    assert_eq!(keepers.change(leader, add(&keepers.listed[leader])).unwrap(), keepers.listed);
    wait_until(|| keepers.role(leader) == Role::Follower);
    keepers.client(leader).run([create("/back", 0)]);
}

#[test]
fn a_server_can_be_added_again_right_after_its_removal() {
    let keepers = steady(3);
    let [leader, removed, _] = keepers.leader_first();
    keepers.change(leader, remove(removed)).unwrap();
    assert_eq!(keepers.change(leader, add(&keepers.listed[removed])).unwrap(), keepers.listed);
    wait_until(|| keepers.role(removed) == Role::Follower);
    keepers.client(removed).run([create("/back", 0)]);
}

#[test]
fn a_removed_server_answers_its_clients_a_little_longer() {
    for place in 0..2 {
        let keepers = steady(3);
        let order @ [_, _, kept] = keepers.leader_first();
        let removed = order[place];
        let mut client = keepers.client(removed);
        keepers.change(removed, remove(removed)).unwrap();
        client.run([create("/last", 0)]);
        assert_eq!(keepers.status(kept).members.len(), 2);
        assert_eq!(client.rest(), "");
        keepers.await_quorum(removed, false);
    }
}

#[test]
fn wiped_voters_cannot_vote_away_a_committed_write() {
    let mut keepers = Ensemble::of_three();
    let [leader, wiped, behind] = keepers.leader_first();
    keepers.kill(behind);
    keepers.client(leader).run([create("/committed", 0)]);
    keepers.kill(leader);
    keepers.kill(wiped);
    keepers.wipe(wiped);
    [wiped, behind].into_iter().for_each(|id| keepers.start(id));
    // Time for several elections, none of which may succeed.
    std::thread::sleep(4 * keepers.election_timeout);
    assert_eq!([keepers.role(wiped), keepers.role(behind)], [Role::Looking; 2]);
    keepers.start(leader);
    assert!((0..3).all(|id| keepers.client(id).stat("/committed").is_some()));
}

#[test]
fn an_empty_majority_forms_no_quorum_and_a_lone_keeper_grows_into_one() {
    let mut keepers = Ensemble::planned(3, 3);
    run_alone(&mut keepers, 2, "/from-alone");
    (0..2).for_each(|id| keepers.start(id));
    std::thread::sleep(keepers.election_timeout);
    assert_eq!(keepers.status(0).cluster, 0);
    keepers.start(2);
    assert!((0..3).all(|id| keepers.client(id).stat("/from-alone").is_some()));
    keepers.kill(2);
    keepers.client(0).run([create("/after", 0)]);

    let alone = KeeperConfig::on_free_port(keepers.nodes[2].dir.path());
    let refusal = keepers.start_with(2, alone).unwrap_err().to_string();
    assert!(refusal.contains("belongs to a quorum of 3 voters"), "{refusal}");
    let mut renamed = keepers.config(2);
    renamed.quorum.as_mut().unwrap().id = 1;
    let refusal = keepers.start_with(2, renamed).unwrap_err().to_string();
    assert!(refusal.contains("belongs to server 2, but this is server 1"), "{refusal}");
}

#[test]
fn the_first_releases_files_grow_into_a_quorum() {
    let keepers = Ensemble::planned(3, 3);
    let write = |name, bytes: &[u8]| std::fs::write(keepers.nodes[1].dir.path().join(name), bytes);
    write("zooka-keeper.log.0000000001", include_bytes!("format-1.log")).unwrap();
    write("zooka-keeper.snapshot", include_bytes!("format-1.snapshot")).unwrap();
    let keepers = keepers.started();
    let mut client = keepers.client(0);
    assert_eq!(client.data("/in-snapshot"), Some(b"one".to_vec()));
    assert_eq!(client.data("/in-log"), Some(b"two".to_vec()));
}

#[test]
fn data_on_an_observer_keeps_empty_voters_from_forming_another_cluster() {
    let mut keepers = Ensemble::planned(2, 2);
    keepers.listed[1].observer = true;
    run_alone(&mut keepers, 1, "/from-alone");
    [1, 0].into_iter().for_each(|id| keepers.start(id));
    assert!(keepers.client(0).stat("/from-alone").is_some());
    wait_until(|| [keepers.role(0), keepers.role(1)] == [Role::Leader, Role::Observer]);
}

#[test]
fn a_seeded_tree_becomes_a_quorums_first_state() {
    let mut keepers = Ensemble::planned(3, 3);
    let mut machine = Machine::default();
    machine.open_session(zooka_types::SessionId(7), Duration::from_secs(60), [7; 16]);
    seed(&keepers.config(1), &machine).unwrap();
    assert!(matches!(seed(&keepers.config(1), &machine), Err(KeeperError::NotEmpty(_))));
    keepers = keepers.started();
    assert_eq!(Client::connect(keepers.nodes[2].address, 60_000, 7, [7; 16]).session, 7);
}

#[test]
fn members_are_added_and_removed_while_clients_write() {
    let mut keepers = steady(5);
    let [leader, follower, _] = keepers.leader_first();
    let mut client = keepers.client(follower);
    client.run([create("/n", 0)]);
    keepers.nodes[4].member.observer = true;
    let (voter, observer) = (keepers.nodes[3].member.clone(), keepers.nodes[4].member.clone());
    keepers.listed.extend([voter.clone(), observer.clone()]);
    keepers.start(3);
    let remote = RemoteQuorum::new(
        vec![observer.peer.clone(), keepers.listed[follower].peer.clone()],
        Default::default(),
    );
    assert_eq!(keepers.runtime.block_on(remote.change_members(add(&voter))).unwrap().len(), 4);
    assert!(keepers.client(3).stat("/n").is_some());

    keepers.change(follower, add(&observer)).unwrap();
    keepers.start(4);
    keepers.client(4).run([set("/n", b"", 0)]);
    assert_eq!(keepers.role(4), Role::Observer);

    (1..100).for_each(|version| client.send(set("/n", b"", version)));
    keepers.change(follower, remove(leader)).unwrap();
    assert!((1..100).all(|_| client.receive().is_ok()));
    keepers.await_quorum(leader, false);
    keepers.leader_but(leader);
    client.run([set("/n", b"", 100)]);
    let status = keepers.runtime.block_on(remote.status()).unwrap();
    assert!(ids(&status).into_iter().eq((0..5).filter(|id| *id != leader as ServerId)));
}

#[test]
fn a_change_that_would_break_the_quorum_is_refused() {
    let mut keepers = steady(4);
    let [leader, follower, down] = keepers.leader_first();
    keepers.kill(down);
    wait_until(|| keepers.status(leader).members[down].last_contact > Some(Duration::from_secs(2)));
    let stranger = keepers.nodes[3].member.clone();
    let refusal = |keepers: &Ensemble, change| keepers.change(follower, change).unwrap_err();
    assert_eq!(refusal(&keepers, add(&stranger)), QuorumError::NoQuorumAfterChange);
    assert_eq!(refusal(&keepers, remove(follower)), QuorumError::NoQuorumAfterChange);
    let stale = MemberChange { only_if: Some(Vec::new()), ..remove(down) };
    assert_eq!(refusal(&keepers, stale), QuorumError::Changed);
    let nobody = MemberChange { replace: true, ..Default::default() };
    assert!(refusal(&keepers, nobody).to_string().contains("at least one voter"));

    run_alone(&mut keepers, 3, "/foreign");
    keepers.listed.push(stranger.clone());
    keepers.start(3);
    let reason = refusal(&keepers, add(&stranger)).to_string();
    assert!(reason.contains("server 3 holds the data of another cluster"), "{reason}");
    assert_eq!(keepers.role(3), Role::Looking);
    assert_eq!(ids(&keepers.status(follower)), [0, 1, 2]);
    assert!(keepers.client(leader).stat("/foreign").is_none());
}

#[test]
fn members_follow_a_majority_of_the_files_until_an_operator_changes_them() {
    let mut keepers = Ensemble::planned(4, 3).started();
    keepers.listed.push(keepers.nodes[3].member.clone());
    keepers.start(3);
    for id in 0..3 {
        keepers.kill(id);
        keepers.start(id);
        keepers.await_quorum(id, true);
    }
    keepers.await_quorum(3, true);
    wait_until(|| keepers.change(0, remove(3)).is_ok());
    keepers.await_quorum(3, false);
    std::thread::sleep(keepers.election_timeout);
    assert_eq!(ids(&keepers.status(0)), [0, 1, 2]);
}

//! Data directories that are started at other addresses: copies and moves.

use std::fs;
use std::path::Path;

use super::client::*;
use super::ensemble::Ensemble;
use super::{Server, wait_until};
use crate::{Member, MemberChange, Role};

const EPHEMERAL: i32 = 1;

fn copy_files(source: &Path, target: &Path) {
    for file in source.read_dir().unwrap().map(Result::unwrap) {
        fs::copy(file.path(), target.join(file.file_name())).unwrap();
    }
}

fn copy_directories(from: &Ensemble, to: &Ensemble) {
    for (source, target) in from.nodes.iter().zip(&to.nodes) {
        copy_files(source.dir.path(), target.dir.path());
    }
}

fn get_members(keepers: &Ensemble, id: usize) -> Vec<Member> {
    keepers.status(id).members.into_iter().map(|status| status.member).collect()
}

#[test]
fn a_copy_at_other_addresses_runs_alone_without_the_originals_sessions() {
    for is_pinned in [false, true] {
        let original = Ensemble::of_three();
        if is_pinned {
            original.change(0, MemberChange::default()).unwrap();
        }
        let mut client = original.client(0);
        client.run([create("/shared", 0), create("/registration", EPHEMERAL)]);
        (0..3).for_each(|id| wait_until(|| original.client(id).stat("/registration").is_some()));
        let term = original.status(0).term;
        let copy = Ensemble::planned(3, 3);
        copy_directories(&original, &copy);
        let copy = copy.started();

        for id in 0..3 {
            let mut copy_client = copy.client(id);
            assert!(copy_client.stat("/registration").is_none());
            assert!(copy_client.stat("/shared").is_some());
            copy_client.run([create(&format!("/copy-{id}"), 0)]);
        }
        wait_until(|| get_members(&copy, 0) == copy.listed);
        client.run([create("/original", 0)]);
        assert!((0..3).all(|id| client.stat(&format!("/copy-{id}")).is_none()));
        assert!(client.stat("/registration").is_some());
        assert!(copy.client(0).stat("/original").is_none());
        assert_eq!(
            (original.status(0).term, get_members(&original, 0)),
            (term, original.listed.clone())
        );
    }
}

#[test]
fn a_copy_of_one_server_does_not_join_the_original_quorum() {
    let original = Ensemble::of_three();
    let [_, follower, _] = original.leader_first();
    original.client(follower).run([create("/shared", 0)]);
    let mut copy = Ensemble::planned(3, 3);
    copy_directories(&original, &copy);
    copy.listed = original.listed.clone();
    copy.listed[follower] = copy.nodes[follower].member.clone();
    copy.start(follower);
    // A status request is forwarded to the stored leader, if that may be dialed.
    assert_eq!(copy.status(follower).leader, None);
    assert_eq!(copy.role(follower), Role::Looking);
}

#[test]
fn one_server_moves_by_its_operator_and_sessions_survive() {
    let mut keepers = Ensemble::of_three();
    let [leader, moved, other] = keepers.leader_first();
    let mut client = keepers.client(leader);
    client.run([create("/registration", EPHEMERAL)]);
    keepers.kill(moved);
    let member = Ensemble::planned(3, 3).listed.remove(moved);
    (keepers.nodes[moved].member, keepers.listed[moved]) = (member.clone(), member.clone());
    keepers.start(moved);
    keepers.change(leader, MemberChange { add: vec![member], ..Default::default() }).unwrap();
    assert!(keepers.client(moved).stat("/registration").is_some());
    keepers.kill(other);
    client.run([create("/after", 0)]);
}

/// Adds server 3. Only its own settings list it, as `listed_as`.
fn add_fourth_server(keepers: &mut Ensemble, listed_as: Member) {
    keepers.listed.push(listed_as);
    keepers.start(3);
    keepers.listed.pop();
    let add = vec![keepers.nodes[3].member.clone()];
    keepers.change(0, MemberChange { add, ..Default::default() }).unwrap();
    keepers.await_quorum(3, true);
}

#[test]
fn a_server_that_is_added_under_another_spelling_of_its_address_serves() {
    let mut keepers = Ensemble::planned(4, 3).started();
    let mut listed_as = keepers.nodes[3].member.clone();
    listed_as.peer.host = "localhost".to_owned();
    add_fourth_server(&mut keepers, listed_as);
    keepers.client(3).run([create("/served", 0)]);
}

#[test]
fn a_moved_server_reaches_a_member_that_its_settings_do_not_list() {
    let mut keepers = Ensemble::planned(4, 3).started();
    let fourth = keepers.nodes[3].member.clone();
    add_fourth_server(&mut keepers, fourth);
    keepers.kill(0);
    let member = Ensemble::planned(3, 3).listed.remove(0);
    (keepers.nodes[0].member, keepers.listed[0]) = (member.clone(), member.clone());
    keepers.start(0);
    keepers.await_quorum(1, true);
    keepers.change(1, MemberChange { add: vec![member], ..Default::default() }).unwrap();
    keepers.await_quorum(0, true);

    // Whichever of the two leads, the moved server must dial server 3.
    keepers.change(1, MemberChange { remove: vec![1, 2], ..Default::default() }).unwrap();
    [1, 2].into_iter().for_each(|id| keepers.kill(id));
    wait_until(|| [0, 3].into_iter().any(|id| keepers.role(id) == Role::Leader));
    for id in [0, 3] {
        keepers.await_quorum(id, true);
        keepers.client(id).run([create(&format!("/served-{id}"), 0)]);
    }
}

#[test]
fn one_server_moves_by_the_settings_files_and_sessions_survive() {
    let mut keepers = Ensemble::of_three();
    let mut client = keepers.client(0);
    client.run([create("/registration", EPHEMERAL)]);
    let member = Ensemble::planned(3, 3).listed.remove(0);
    (keepers.nodes[0].member, keepers.listed[0]) = (member.clone(), member);
    for id in 0..3 {
        keepers.kill(id);
        keepers.start(id);
    }
    assert!(keepers.client(0).stat("/registration").is_some());
    wait_until(|| get_members(&keepers, 0) == keepers.listed);
}

#[test]
fn a_copy_of_a_standalone_keeper_closes_the_originals_sessions_once() {
    let (original, mut copy) = (Server::new(), Server::new());
    original.client().run([create("/registration", EPHEMERAL)]);
    copy.stop();
    copy_files(original.dir.path(), copy.dir.path());
    copy.start().unwrap();
    let mut client = copy.client();
    assert!(client.stat("/registration").is_none());
    client.run([create("/registration", EPHEMERAL)]);
    copy.restart();
    assert!(copy.client().stat("/registration").is_some());
}

#[test]
fn a_voter_restored_from_an_older_copy_elects_no_leader_that_lacks_a_committed_write() {
    let mut keepers = Ensemble::planned(3, 3);
    keepers.election_timeout /= 3;
    let mut keepers = keepers.started();
    let backup = tempfile::TempDir::new().unwrap();
    let [_, restored, lagging] = keepers.leader_first();
    keepers.kill(restored);
    copy_files(keepers.nodes[restored].dir.path(), backup.path());
    keepers.start(restored);
    keepers.await_quorum(restored, true);
    keepers.kill(lagging);
    keepers.client(restored).run([create("/committed", 0)]);
    let up_to_date = 3 - restored - lagging;
    [up_to_date, restored].into_iter().for_each(|id| keepers.kill(id));

    copy_files(backup.path(), keepers.nodes[restored].dir.path());
    [restored, lagging].into_iter().for_each(|id| keepers.start(id));
    // Time for several elections, none of which may succeed.
    std::thread::sleep(6 * keepers.election_timeout);
    assert_eq!([keepers.role(restored), keepers.role(lagging)], [Role::Looking; 2]);
    keepers.start(up_to_date);
    assert!((0..3).all(|id| keepers.client(id).stat("/committed").is_some()));

    // Once it has caught up, it is an ordinary voter.
    keepers.client(restored).run([create("/caught-up", 0)]);
    keepers.kill(up_to_date);
    keepers.leader();
    keepers.client(restored).run([create("/after", 0)]);
}

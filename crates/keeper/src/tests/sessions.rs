//! Handshakes, expiry, and what ends a connection.

use std::io::Write;

use super::client::*;
use super::{Server, wait_until};
use crate::wire::opcode::*;

fn assert_told_expired(mut client: Client) {
    assert_eq!((client.session, client.timeout_ms), (0, 0));
    assert_eq!(client.rest(), "");
}

#[test]
fn a_resumed_session_keeps_its_nodes_and_ends_its_old_connection() {
    let server = Server::new();
    let mut first = server.client();
    first.run([create("/mine", 1)]);
    let mut second = first.resume(&server);
    assert_eq!((second.session, second.timeout_ms), (first.session, 60_000));
    assert_eq!(second.stat("/mine").unwrap().owner, first.session);
    assert_eq!(first.rest(), "");
}

#[test]
fn a_wrong_password_is_told_expired_and_harms_nothing() {
    let server = Server::new();
    let mut owner = server.client();
    assert_told_expired(Client::connect(&server, 60_000, owner.session, [7; 16]));
    owner.run([create("/alive", 1)]);
}

#[test]
fn a_silent_session_expires() {
    let server = Server::new();
    let (mut observer, mut silent) = (server.client(), server.client());
    silent.run([create("/mine", 1)]);
    observer.run([read(EXISTS, "/mine", true)]);
    let mut silent = Client::connect(&server, 200, silent.session, silent.password);
    assert_eq!(silent.rest(), "");
    assert_eq!(observer.events(), ["2 /mine"]);
    assert_told_expired(silent.resume(&server));
}

#[test]
fn sessions_outlive_a_restart_and_then_expire_as_usual() {
    let mut server = Server::new();
    let (mut kept, mut lost) = (server.client(), server.client());
    kept.run([create("/kept", 1)]);
    lost.run([create("/lost", 1)]);
    Client::connect(&server, 1000, lost.session, lost.password);
    server.restart();
    let mut resumed = kept.resume(&server);
    wait_until(|| resumed.stat("/lost").is_none());
    assert_eq!(resumed.stat("/kept").unwrap().owner, kept.session);
}

#[test]
fn timeouts_are_kept_within_bounds() {
    let server = Server::new();
    for (asked, granted) in [(i32::MAX, 600_000), (30_000, 30_000), (-1, 200)] {
        assert_eq!(Client::connect(&server, asked, 0, [0; 16]).timeout_ms, granted);
    }
}

#[test]
fn a_client_without_the_read_only_flag_gets_none() {
    let server = Server::new();
    let mut client = Client::unintroduced(&server);
    client.send_frame(&hello(0, 60_000, 0, [0; 16]));
    assert_eq!(client.frame().len(), 36);
    client.run([create("/old", 0)]);
}

#[test]
fn a_client_that_has_seen_a_later_zxid_is_turned_away() {
    let server = Server::new();
    let mut client = Client::unintroduced(&server);
    client.send_frame(&hello(99, 60_000, 0, [0; 16]));
    assert_eq!(client.rest(), "");
}

#[test]
fn a_bad_frame_closes_only_its_connection() {
    let server = Server::new();
    let mut bystander = server.client();
    for bytes in [&0x10_0000_i32.to_be_bytes()[..], &[0xff; 4], &[0, 0, 0, 1, 0]] {
        let mut client = server.client();
        client.socket.write_all(bytes).unwrap();
        assert_eq!(client.rest(), "");
    }
    let mut client = server.client();
    assert_eq!(client.call((CREATE, vec![0x7f; 4])), Err(-5));
    assert_eq!(client.call((999, Vec::new())), Err(-6));
    assert_eq!(client.rest(), "");
    bystander.run([create("/fine", 0)]);
}

#[test]
fn a_host_gets_no_more_connections_than_its_limit() {
    let server = Server::with(|config| config.max_connections_per_host = 2);
    let (mut first, _second) = (server.client(), server.client());
    assert_eq!(Client::unintroduced(&server).rest(), "");
    first.run([(CLOSE_SESSION, Vec::new())]);
    wait_until(|| ask(&server, "ruok") == "imok");
}

fn ask(server: &Server, word: &str) -> String {
    let mut client = Client::unintroduced(server);
    // A server that is turning connections away may have closed this one already.
    let _ = client.socket.write_all(format!("{word}\n").as_bytes());
    client.rest()
}

#[test]
fn four_letter_commands_follow_the_allow_list() {
    let server = Server::with(|config| config.allowed_words = vec!["mntr".to_owned()]);
    let mut client = server.client();
    client.run([create("/a", 1), read(GET_DATA, "/a", true)]);
    assert_eq!(ask(&server, "ruok"), "ruok is not executed because it is not in the whitelist.\n");
    assert!(ask(&server, "srvr").ends_with("Zxid: 0x2\nMode: standalone\nNode count: 6\n"));
    assert!(ask(&server, "mntr").contains("zk_watch_count\t1\nzk_ephemerals_count\t1\n"));
}

#[test]
fn a_real_client_logs_in_and_is_held_to_acls() {
    use zookeeper_client::{Acls, Client, CreateMode, Error};
    let server = Server::with(|config| {
        config.super_digest = Some(crate::machine::Identity::digest(b"root:secret").id);
    });
    server.runtime.block_on(async {
        let client = Client::connect(&server.address().to_string()).await.unwrap();
        let other = Client::connect(&server.address().to_string()).await.unwrap();
        client.auth("digest", b"ann:pass").await.unwrap();
        let private = CreateMode::Persistent.with_acls(Acls::creator_all());
        client.create("/private", b"text", &private).await.unwrap();
        assert_eq!(client.get_data("/private").await.unwrap().0, b"text");
        assert_eq!(other.get_data("/private").await.unwrap_err(), Error::NoAuth);
        other.auth("digest", b"root:secret").await.unwrap();
        assert_eq!(other.get_data("/private").await.unwrap().0, b"text");
    });
}

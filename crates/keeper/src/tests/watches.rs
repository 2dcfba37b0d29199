//! Events are written `type path`: 1 created, 2 deleted, 3 data changed, 4 children changed.

use super::Server;
use super::client::*;
use crate::codec::Reader;
use crate::wire::opcode::*;

#[test]
fn a_child_watch_fires_once() {
    let server = Server::new();
    let (mut watcher, mut owner) = (server.client(), server.client());
    watcher.run([create("/q", 0), read(GET_CHILDREN, "/q", true)]);
    owner.run([create("/q/n", 3), create("/q/n", 3)]);
    assert_eq!(watcher.events(), ["4 /q"]);
    let names = watcher.call(read(GET_CHILDREN, "/q", true)).unwrap();
    assert_eq!(Reader(&names).list(Reader::text).unwrap(), ["n0000000000", "n0000000001"]);
    owner.run([(CLOSE_SESSION, Vec::new())]);
    assert_eq!(watcher.events(), ["4 /q"]);
}

#[test]
fn a_persistent_watch_outlives_its_node() {
    let server = Server::new();
    let mut client = server.client();
    assert_eq!(client.call(with_number(ADD_WATCH, "/a", 0)), Ok(vec![0; 4]));
    client.run([create("/a", 0), read(GET_DATA, "/a", true), set("/a", b"", -1)]);
    client.run([create("/a/b", 0), delete("/a/b"), delete("/a"), create("/a", 0)]);
    assert_eq!(client.events(), ["1 /a", "3 /a", "4 /a", "4 /a", "2 /a", "1 /a"]);
}

#[test]
fn a_recursive_watch_covers_its_subtree_only() {
    let server = Server::new();
    let mut client = server.client();
    client.run([with_number(ADD_WATCH, "/a", 1), create("/a", 0), create("/ax", 0)]);
    client.run([create("/a/b", 0), set("/a/b", b"", -1), delete("/a/b")]);
    assert_eq!(client.events(), ["1 /a", "1 /a/b", "3 /a/b", "2 /a/b"]);
}

#[test]
fn a_removed_watch_is_gone() {
    let server = Server::new();
    let mut client = server.client();
    client.run([with_number(ADD_WATCH, "/a", 0), with_number(CHECK_WATCHES, "/a", 3)]);
    client.run([with_number(REMOVE_WATCHES, "/a", 3), create("/a", 0)]);
    for opcode in [CHECK_WATCHES, REMOVE_WATCHES] {
        assert_eq!(client.call(with_number(opcode, "/a", 3)), Err(-121));
    }
    assert_eq!(client.events(), [""; 0]);
}

#[test]
fn after_a_reconnect_only_one_shot_watches_report_the_gap() {
    let server = Server::new();
    let (mut away, mut other) = (server.client(), server.client());
    away.run(["/changed", "/deleted", "/same", "/parent"].map(|path| create(path, 0)));
    other.run([set("/changed", b"", -1), delete("/deleted"), create("/new", 0)]);
    other.run([create("/parent/child", 0), create("/p", 0), create("/r", 0)]);
    let mut back = away.resume(&server);
    let data = ["/changed", "/deleted", "/same"];
    let lists: [&[&str]; 5] = [&data, &["/new", "/later"], &["/parent"], &["/p"], &["/r"]];
    back.run([set_watches(SET_WATCHES2, away.zxid, &lists)]);
    assert_eq!(back.events(), ["3 /changed", "2 /deleted", "1 /new", "4 /parent"]);
    other.run([set("/same", b"", -1), create("/later", 0), delete("/p"), create("/r/x", 0)]);
    assert_eq!(back.events(), ["3 /same", "1 /later", "2 /p", "1 /r/x"]);
}

#[test]
fn a_connection_with_too_many_watches_is_closed_but_fired_ones_do_not_count() {
    let server = Server::with(|config| config.max_watch_bytes = 2500);
    let mut client = server.client();
    for number in 0..30 {
        let path = format!("/fired-{number}");
        assert!(client.call(read(EXISTS, &path, true)).is_err());
        client.run([create(&path, 0)]);
    }
    let long = |letter: &str| read(EXISTS, &format!("/{}", letter.repeat(1000)), true);
    assert!(["a", "a", "b"].into_iter().all(|letter| client.call(long(letter)).is_err()));
    client.send(long("c"));
    assert_eq!(client.rest(), "");
    assert!(client.resume(&server).call(long("c")).is_err());
}

//! Requests that clients have been seen to depend on, byte for byte.

use std::time::Duration;

use zooka_types::Timestamp;

use super::client::*;
use super::{Server, wait_until};
use crate::codec::Reader;
use crate::wire::opcode::*;

fn path_and_stat(body: &[u8]) -> (String, Stat) {
    let mut input = Reader(body);
    (input.text().unwrap().to_owned(), stat(&mut input))
}

#[test]
fn create2_gives_the_path_and_the_stat() {
    let server = Server::new();
    let (mut client, before) = (server.client(), Timestamp::now());
    let (path, stat) = path_and_stat(&client.call(create_as(CREATE2, "/a", None, 1)).unwrap());
    assert_eq!((&*path, stat.owner, stat.ctime), ("/a", client.session, stat.mtime));
    assert!((before.0..=Timestamp::now().0).contains(&stat.ctime));
    for (path, code) in [("/a", -110), ("/none/b", -101), ("/a/b", -108), ("/.", -8)] {
        assert_eq!(client.call(create_as(CREATE2, path, None, 0)), Err(code));
    }
}

#[test]
fn a_broker_registers_in_one_multi() {
    let server = Server::new();
    let register = multi(MULTI, &[create("/1", 1), set("/1", b"{}", 0)]);
    let mut epochs = Vec::new();
    for _ in 0..2 {
        let mut client = server.client();
        let reply = client.call(register.clone()).unwrap();
        let head = [part_header(1, false, 0), b"\0\0\0\x02/1".into(), part_header(5, false, 0)];
        let mut input = Reader(reply.strip_prefix(&*head.concat()).unwrap());
        let stat = stat(&mut input);
        assert_eq!((stat.version, stat.czxid), (1, stat.mzxid));
        assert_eq!(input.0, part_header(-1, true, -1));
        epochs.push(stat.czxid);

        let failed = |code: i32| [part_header(-1, false, code), code.to_be_bytes().into()].concat();
        let refusal = [failed(-110), failed(-2), part_header(-1, true, -1)].concat();
        assert_eq!(client.call(register.clone()), Ok(refusal));
        client.run([(CLOSE_SESSION, Vec::new())]);
    }
    assert!(epochs[0] < epochs[1]);
}

#[test]
fn null_and_empty_data_stay_apart() {
    let server = Server::new();
    let mut client = server.client();
    client.run([create("/null", 0), create_as(CREATE, "/empty", Some(b""), 0)]);
    assert_eq!((client.data("/null"), client.data("/empty")), (None, Some(Vec::new())));
}

#[test]
fn a_container_goes_after_its_last_child() {
    let server = Server::with(|config| config.sweep_interval = Duration::from_millis(10));
    let mut client = server.client();
    let (_, stat) =
        path_and_stat(&client.call(create_as(CREATE_CONTAINER, "/used", None, 4)).unwrap());
    assert_eq!(stat.owner, 0);
    let reply = client.call(multi(MULTI, &[create_as(CREATE_CONTAINER, "/unused", None, 4)]));
    assert!(reply.unwrap().starts_with(&part_header(15, false, 0)));
    client.run([create("/used/child", 0), (CLOSE_SESSION, Vec::new())]);
    let mut client = server.client();
    client.run([delete("/used/child")]);
    wait_until(|| client.stat("/used").is_none());
    assert!(client.stat("/unused").is_some());
}

#[test]
fn ttl_nodes_need_their_switch_and_go_only_when_childless() {
    assert_eq!(Server::new().client().call(create_ttl("/t", 5, 1)), Err(-6));
    let server = Server::with(|config| {
        (config.ttl_nodes, config.sweep_interval) = (true, Duration::from_millis(10));
    });
    let mut client = server.client();
    assert_eq!(client.call(create_ttl("/t", 5, 0)), Err(-8));
    client.run([multi(MULTI, &[create_ttl("/parent", 5, 1), create("/parent/child", 0)])]);
    let (path, stat) = path_and_stat(&client.call(create_ttl("/t", 6, 1)).unwrap());
    assert_eq!((&*path, stat.owner), ("/t0000000001", 0));
    wait_until(|| client.stat(&path).is_none());
    assert!(client.stat("/parent").is_some());
}

#[test]
fn pipelined_reads_see_the_writes_before_them_and_no_later_one() {
    let server = Server::new();
    let mut client = server.client();
    client.run([create("/n", 0)]);
    for version in 0..500_i32 {
        client.send(set("/n", &version.to_be_bytes(), version));
        client.send(read(GET_DATA, "/n", false));
    }
    for version in 0..500_i32 {
        assert_eq!(stat(&mut Reader(&client.receive().unwrap())).version, version + 1);
        assert_eq!(Reader(&client.receive().unwrap()).bytes().unwrap(), version.to_be_bytes());
    }
}

#[test]
fn a_client_that_reads_late_gets_every_large_reply() {
    let server = Server::new();
    let (mut client, data) = (server.client(), vec![7; 1_000_000]);
    client.run([create_as(CREATE, "/big", Some(&data), 0)]);
    (0..40).for_each(|_| client.send(read(GET_DATA, "/big", false)));
    assert!(server.client().stat("/big").is_some());
    (0..40).for_each(|_| assert_eq!(Reader(&client.receive().unwrap()).bytes().unwrap(), data));
}

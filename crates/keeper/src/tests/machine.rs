use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zooka_types::{SessionId, Time, Timestamp};

use crate::machine::*;

const NOW: Timestamp = Timestamp(1_000);

pub fn with_session() -> (Machine, Caller) {
    let mut machine = Machine::default();
    machine.open_session(SessionId(1), Duration::from_secs(10), [1; 16]);
    (machine, Caller::new(SessionId(1)))
}

pub fn pieces(image: &Image) -> Vec<Vec<u8>> {
    let mut pieces = Vec::new();
    let Ok(()) = image.encode(|piece| {
        pieces.push(piece.to_vec());
        Ok::<_, Infallible>(())
    });
    pieces
}

#[test]
fn the_tree_agrees_with_a_set_of_paths() {
    let ((mut machine, caller), mut random) = (with_session(), StdRng::seed_from_u64(1));
    let mut model =
        BTreeSet::from(["/zookeeper", "/zookeeper/config", "/zookeeper/quota"].map(String::from));
    // Characters on both sides of the slash in byte order.
    let names = ["a", "a!", "a0", "a.b", "b", "é", "-", "zoo", "c", "d", "e", "f"];
    for step in 0..30_000 {
        let depth = random.random_range(1..=3);
        let path: String =
            (0..depth).map(|_| format!("/{}", names[random.random_range(0..12)])).collect();
        if random.random_bool(if step < 15_000 { 0.8 } else { 0.02 }) {
            if machine.write(&caller, &Op::create(&path, None, CreateMode::Persistent), NOW).is_ok()
            {
                assert!(model.insert(path));
            }
        } else if machine.write(&caller, &Op::Delete { path: &path, version: None }, NOW).is_ok() {
            assert!(model.remove(&path));
        }
        if step % 7_400 != 0 {
            continue;
        }
        assert_eq!(machine.node_count(), model.len() + 1);
        for path in model.iter().map(String::as_str).chain(["/"]) {
            let prefix = format!("{}/", path.trim_end_matches('/'));
            let below = model.range(prefix.clone()..).map_while(|p| p.strip_prefix(&prefix));
            assert_eq!(machine.count_descendants(&caller, path), Ok(below.clone().count()));
            let children: Vec<_> = below.filter(|name| !name.contains('/')).collect();
            assert_eq!(machine.get_children(&caller, path, false).unwrap().0, children);
        }
    }
}

#[test]
fn a_failed_multi_leaves_no_trace_but_its_zxid() {
    let (mut machine, caller) = with_session();
    machine.write(&caller, &Op::create("/old", Some(b"x"), CreateMode::Ephemeral), NOW).unwrap();
    machine.add_watch(caller.session, "/", WatchKind::Recursive);
    let mut untouched = machine.clone();
    let ops = [
        Op::SetData { path: "/old", data: None, version: None },
        Op::Delete { path: "/old", version: Some(1) },
        Op::create("/new", None, CreateMode::Ephemeral),
        Op::Check { path: "/old", version: None },
    ];
    let failure = MultiError { index: 3, error: ZkError::NoNode };
    assert_eq!(machine.multi(&caller, &ops, NOW), Err(failure));
    untouched.multi(&caller, &[], NOW).unwrap();
    assert_eq!(pieces(&machine.image()), pieces(&untouched.image()));
    assert_eq!(machine.get_ephemerals(caller.session, "/"), ["/old"]);
    assert_eq!(machine.take_events(), []);
}

#[test]
fn an_image_holds_its_moment_and_loads_whole() {
    let (mut machine, caller) = with_session();
    let modes = [CreateMode::Persistent, CreateMode::Ephemeral, CreateMode::Ttl { ms: 5 }];
    for number in 0..900 {
        let path = format!("/{number}");
        machine
            .write(&caller, &Op::create(&path, Some(&[1; 999]), modes[number % 3]), NOW)
            .unwrap();
    }
    let (image, saved) = (machine.image(), pieces(&machine.image()));
    let mut loader = Image::loader();
    machine.close_session(caller.session);
    machine.sweep(Timestamp(2_000));
    assert_eq!(pieces(&image), saved);

    saved.iter().for_each(|piece| loader.load(piece).unwrap());
    let mut loaded = loader.finish();
    assert_eq!(pieces(&loaded.image()), saved);
    loaded.close_session(caller.session);
    loaded.sweep(Timestamp(2_000));
    assert_eq!(loaded.node_count(), 4 + 300);
    assert_eq!(pieces(&loaded.image()), pieces(&machine.image()));
}

#[test]
fn a_session_is_overdue_one_timeout_after_its_last_sign_of_life() {
    let (mut machine, caller) = with_session();
    assert_eq!(machine.overdue_sessions(Time(50_000)), []);
    machine.touch(caller.session, Time(55_000));
    assert_eq!(machine.overdue_sessions(Time(64_999)), []);
    assert_eq!(machine.overdue_sessions(Time(65_000)), [caller.session]);
    machine.close_session(caller.session);
    let late = machine.write(&caller, &Op::create("/late", None, CreateMode::Ephemeral), NOW);
    assert_eq!(late, Err(ZkError::SessionExpired));
}

#[test]
fn ip_entries_match_by_network() {
    for (network, address, expected) in [
        ("10.1.0.0/16", "10.1.2.3", Ok(())),
        ("10.1.0.0/16", "::ffff:10.1.2.3", Ok(())),
        ("10.1.0.0/23", "10.1.2.3", Err(ZkError::NoAuth)),
        ("0.0.0.0/0", "::1", Err(ZkError::NoAuth)),
        ("fd00::/8", "fd12::1", Ok(())),
        ("10.1.0.0/33", "10.1.0.0", Err(ZkError::InvalidAcl)),
        ("host", "10.1.0.0", Err(ZkError::InvalidAcl)),
    ] {
        let (mut machine, mut caller) = with_session();
        caller.identities.push(Identity::ip(address.parse().unwrap()));
        let acl = vec![Acl { perms: Perms::READ, who: Identity::new("ip", network) }];
        let set = machine.write(&caller, &Op::SetAcl { path: "/", acl, version: None }, NOW);
        let read = set.and_then(|_| machine.exists(&caller, "/", false));
        assert_eq!(read.map(drop), expected, "{address} in {network}");
    }
}

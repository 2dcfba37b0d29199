//! Seeded clients, delays and refused writes, checked against what must always hold.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use zooka_groups::machine::{Effect, Event, Machine, Now, Ticket};
use zooka_groups::*;
use zooka_types::{ErrorCode, TopicName};

use crate::driver::{Driver, subscription};

const GROUPS: [&str; 2] = ["g", "h"];

#[derive(Clone, Default)]
struct Client {
    member: Identity,
    generation: Generation,
    asked: Option<Ticket>,
}

fn request(random: &mut StdRng, group: Text, client: &Client, now: Now) -> Request {
    let Client { member, generation, .. } = client.clone();
    let topic = TopicName::new(["t", "u"].choose(random).unwrap()).unwrap();
    let partition = topic.partition(random.random_range(0..2));
    match random.random_range(0..20) {
        0..6 => {
            let names = *[&["a"][..], &["a", "b"], &["b", "a", "b"]].choose(random).unwrap();
            let protocol = |name: &&str| Protocol {
                name: (*name).into(),
                metadata: subscription(["t"].into_iter()),
            };
            let join = Join {
                member,
                client_id: "c".into(),
                client_host: "h".into(),
                session_timeout: Duration::from_secs(random.random_range(6..30)),
                rebalance_timeout: Duration::from_secs(random.random_range(0..20)),
                protocol_type: "consumer".into(),
                protocols: names.iter().map(protocol).collect(),
                takes_member_id: random.random(),
                can_skip_assignment: random.random(),
                reason: None,
            };
            Request::Join { group, join }
        }
        6..12 => {
            let assignments = vec![(member.member_id.clone(), "x".into())];
            Request::Sync {
                group,
                sync: Sync { member, generation, protocol_type: None, protocol: None, assignments },
            }
        }
        12 => Request::Heartbeat { group, member, generation },
        13 => Request::Leave { group, members: vec![member] },
        14..17 => {
            let offset = CommittedOffset {
                topic_id: None,
                offset: random.random(),
                leader_epoch: None,
                metadata: "".into(),
                committed_at: now.wall,
                expires_at: None,
            };
            let generation = if random.random() { generation } else { Generation(-1) };
            Request::Commit {
                group,
                commit: Commit { member, generation, offsets: vec![(partition, offset)] },
            }
        }
        17 => Request::DeleteOffsets { group, partitions: vec![partition] },
        18 => Request::Delete { group },
        _ => Request::ForgetTopics(Arc::new([topic].into())),
    }
}

fn read(shard: &mut Shard, request: Request, now: Now) -> Vec<Effect<Answer>> {
    shard.step(Event::Request(Ticket(0), request), now)
}

/// Returns how many assignments were handed out.
fn run(seed: u64) -> usize {
    let random = &mut StdRng::seed_from_u64(seed);
    let initial_rebalance_delay = Duration::from_secs(seed % 2);
    let mut driver =
        Driver::new(Config { max_group_size: 3, initial_rebalance_delay, ..Config::default() });
    let mut clients = vec![Client::default(); 8];
    clients[..2].iter_mut().for_each(|client| client.member.instance_id = Some("i".into()));
    let (mut answered, mut assignments) = (BTreeSet::new(), 0);
    for step in 0..=400 {
        match random.random_range(0..40) {
            _ if step == 400 => {
                driver.heal();
                driver.advance(Duration::from_hours(8 * 24));
            }
            0..5 => driver.advance(Duration::from_millis(random.random_range(0..8000))),
            5 => driver.holding = true,
            6 => driver.refusal = Some(ErrorCode::NotEnoughReplicas),
            7 => drop(driver.commit_one()),
            8..11 => {
                driver.heal();
                let mut successor = driver.successor();
                for group in GROUPS {
                    let fetch = Request::Fetch {
                        group: group.into(),
                        partitions: None,
                        require_stable: true,
                        member: None,
                    };
                    let served = read(&mut driver.shard, fetch.clone(), driver.now);
                    assert_eq!(served, read(&mut successor, fetch, driver.now), "seed {seed}");
                }
            }
            _ => {
                let index = random.random_range(0..clients.len());
                let request =
                    request(random, GROUPS[index / 5].into(), &clients[index], driver.now);
                clients[index].asked = Some(driver.ask(request));
            }
        }
        for effect in driver.effects.drain(..) {
            let Effect::Reply(ticket, answer) = effect else { continue };
            assert!(answered.insert(ticket), "seed {seed}: a second reply");
            let Some(client) = clients.iter_mut().find(|client| client.asked == Some(ticket))
            else {
                continue;
            };
            match answer {
                Ok(Answer::Joined(joined)) => {
                    assert!(
                        !joined.protocol.is_empty() && !joined.leader.is_empty(),
                        "seed {seed}"
                    );
                    (client.member.member_id, client.generation) =
                        (joined.member_id, joined.generation);
                }
                Ok(Answer::JoinRefused { member_id, .. }) => client.member.member_id = member_id,
                Ok(Answer::Synced(_)) => assignments += 1,
                Err(ErrorCode::UnknownMemberId | ErrorCode::FencedInstanceId) => {
                    client.member.member_id = "".into()
                }
                _ => {}
            }
        }
    }
    assert_eq!(answered.len() as u64, driver.tickets, "seed {seed}: a request was never answered");
    let nothing = [Effect::Reply(Ticket(0), Ok(Answer::Groups(Vec::new())))];
    assert_eq!(read(&mut driver.successor(), Request::List, driver.now), nothing, "seed {seed}");
    assert_eq!(read(&mut driver.shard, Request::List, driver.now), nothing, "seed {seed}");
    assert_eq!(driver.shard.deadline(), None, "seed {seed}");
    assignments
}

#[test]
fn every_request_is_answered_once_and_offsets_equal_the_log_and_nothing_is_left_behind() {
    let assignments: usize = (0..200).map(run).sum();
    assert!(
        assignments > 200,
        "only {assignments} syncs succeeded, so stable groups were hardly tried"
    );
}

//! Seeded consumers of both protocols come, go and lose answers while coordinators fail over. No
//! partition may ever have two owners, and in the end each must have one.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zooka_groups::machine::{Effect, Machine, Ticket};
use zooka_groups::*;
use zooka_types::{ErrorCode, Time};

use crate::driver::{Driver, subscription, topic_id};

const SESSION: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    #[default]
    Stopped,
    Consumer,
    Eager,
    Cooperative,
}

#[derive(Default)]
struct Client {
    kind: Kind,
    member: Identity,
    epoch: Generation,
    owned: Partitions,
    /// What it was last told to own. It takes its time to get there.
    told: Partitions,
    sends_all: bool,
    /// A classic member's next request, if that is no heartbeat.
    sync: Option<Vec<(Text, Bytes)>>,
    must_join: bool,
    asked: Option<(Ticket, Time)>,
    /// When it sent the last request that renewed its session.
    renewed: Time,
}

fn put_partitions(out: &mut Vec<u8>, partitions: &Partitions) {
    out.put_slice(b"\0\0\0\x01\0\x01t");
    out.put_i32(partitions.len() as i32);
    partitions.iter().for_each(|(_, index)| out.put_i32(*index));
}

fn get_partitions(mut bytes: &[u8]) -> Partitions {
    if bytes.is_empty() || bytes.get_i32() == 0 {
        return Partitions::new();
    }
    bytes.advance(3);
    (0..bytes.get_i32()).map(|_| (topic_id("t"), bytes.get_i32())).collect()
}

/// As a classic leader: in turn, but nothing that another member still owns.
fn lead(members: &[(Identity, Bytes)], count: i32) -> Vec<(Text, Bytes)> {
    let skip = subscription(["t"].into_iter()).len();
    let owned = Vec::from_iter(members.iter().map(|(_, it)| get_partitions(&it[skip..])));
    let share = |(place, (member, _)): (usize, &(Identity, Bytes))| {
        let mine = (place as i32..count).step_by(members.len()).map(|at| (topic_id("t"), at));
        let is_free = |it: &_| owned[place].contains(it) || owned.iter().all(|o| !o.contains(it));
        let mut out = vec![0, 0];
        put_partitions(&mut out, &mine.filter(is_free).collect());
        out.put_i32(-1);
        (member.member_id.clone(), out.into())
    };
    members.iter().enumerate().map(share).collect()
}

impl Client {
    fn lose_everything(&mut self) {
        (self.owned, self.told) = Default::default();
        (self.epoch, self.must_join, self.sync) = (Generation::JOIN, true, None);
    }

    fn request(&mut self, random: &mut StdRng) -> Request {
        let (group, member) = (Text::from("g"), self.member.clone());
        if self.owned != self.told && random.random() {
            self.must_join |= !self.owned.is_subset(&self.told);
            (self.owned, self.sends_all) = (self.told.clone(), true);
        }
        if self.kind == Kind::Consumer {
            let mut beat = Box::new(Beat { member, epoch: self.epoch, ..Beat::default() });
            if std::mem::take(&mut self.sends_all) || self.epoch == Generation::JOIN {
                beat.rebalance_timeout = Some(Duration::from_mins(5));
                (beat.pattern, beat.owned) = (Some("t|u".into()), Some(self.owned.clone()));
            }
            return Request::ConsumerHeartbeat { group, beat };
        }
        let generation = self.epoch;
        if let Some(assignments) = self.sync.take() {
            let sync =
                Sync { member, generation, protocol_type: None, protocol: None, assignments };
            return Request::Sync { group, sync };
        }
        if !self.must_join {
            return Request::Heartbeat { group, member, generation };
        }
        self.told.retain(|_| self.kind == Kind::Cooperative);
        self.owned.retain(|partition| self.told.contains(partition));
        self.told = self.owned.clone();
        let mut metadata = subscription(["t"].into_iter()).to_vec();
        metadata[1] = 1;
        put_partitions(&mut metadata, &self.owned);
        let join = Join {
            member,
            client_id: "c".into(),
            client_host: "h".into(),
            session_timeout: SESSION,
            rebalance_timeout: Duration::from_mins(5),
            protocol_type: "consumer".into(),
            protocols: vec![Protocol { name: "p".into(), metadata: metadata.into() }],
            takes_member_id: true,
            can_skip_assignment: true,
            reason: None,
        };
        Request::Join { group, join }
    }

    fn hear(&mut self, answer: Result<Answer, ErrorCode>, sent: Time, count: i32) {
        match answer {
            Ok(Answer::Standing(standing)) => {
                self.epoch = standing.epoch;
                self.told = standing.assignment.unwrap_or(self.told.clone());
                // What it gains it uses at once.
                self.sends_all |= !self.told.is_subset(&self.owned);
                self.owned.extend(&self.told);
            }
            Ok(Answer::Joined(joined)) => {
                self.sync = Some(lead(&joined.members, count));
                (self.member.member_id, self.epoch) = (joined.member_id, joined.generation);
            }
            Ok(Answer::Synced(synced)) => {
                self.told = get_partitions(synced.assignment.get(2..).unwrap_or_default());
                self.owned.extend(&self.told);
                self.must_join = false;
            }
            Ok(Answer::Done) => {}
            Ok(Answer::JoinRefused { member_id, .. }) => {
                self.member.member_id = member_id;
                return self.lose_everything();
            }
            Ok(Answer::Refused(error)) => return self.hear(Err(error.code), sent, count),
            Ok(other) => panic!("{other:?}"),
            Err(error) => {
                use ErrorCode::{FencedMemberEpoch, IllegalGeneration, UnknownMemberId};
                if matches!(error, UnknownMemberId | FencedMemberEpoch | IllegalGeneration) {
                    self.lose_everything();
                }
                if error == UnknownMemberId && self.kind != Kind::Consumer {
                    self.member.member_id = Text::default();
                }
                self.must_join |= error == ErrorCode::RebalanceInProgress;
                self.sends_all = true;
                return;
            }
        }
        self.renewed = sent;
    }
}

/// Returns how often the group changed its protocol while partitions were owned.
fn run(seed: u64) -> usize {
    let random = &mut StdRng::seed_from_u64(seed);
    let consumer = ConsumerConfig { session_timeout: SESSION, ..ConsumerConfig::default() };
    let initial_rebalance_delay = Duration::ZERO;
    let mut driver = Driver::new(Config { consumer, initial_rebalance_delay, ..Config::default() });
    let (mut count, mut kind, mut migrations) = (7, None, 0);
    driver.set_topic("t", count);
    let mut clients: [Client; 4] = Default::default();
    let mut hand_over = None;
    for step in 0..1600 {
        let is_healed = step >= 1000;
        let place = random.random_range(0..clients.len());
        let client = &mut clients[place];
        match if is_healed { 20 + step % 2 * 50 } else { random.random_range(0..150) } {
            0 => {
                driver.fail_over();
                hand_over = Some(Err(ErrorCode::NotCoordinator));
            }
            1 => driver.holding = true,
            2 => driver.refusal = Some(ErrorCode::NotEnoughReplicas),
            // A classic leader here does not watch its topic.
            3 if kind == Some(GroupKind::Consumer) && seed.is_multiple_of(2) => {
                count += 1;
                driver.set_topic("t", count);
            }
            4..8 => {
                let (group, member) = (Text::from("g"), client.member.clone());
                let epoch = Generation(if member.instance_id.is_some() { -2 } else { -1 });
                if client.kind == Kind::Consumer && random.random_bool(0.8) {
                    let beat = Box::new(Beat { member, epoch, ..Beat::default() });
                    driver.ask(Request::ConsumerHeartbeat { group, beat });
                } else if random.random() {
                    driver.ask(Request::Leave { group, members: vec![member] });
                }
                let kinds = [Kind::Consumer, Kind::Stopped, Kind::Eager, Kind::Cooperative];
                let kind = kinds[random.random_range(0..2 + seed as usize % 2 * 2)];
                *client = Client { kind, must_join: true, ..Client::default() };
                if kind == Kind::Consumer {
                    client.member.member_id = format!("m{step}").into();
                    client.member.instance_id = (place == 0).then(|| "i".into());
                }
            }
            8..12 => drop(driver.commit_one()),
            12..30 => driver.heal(),
            _ if client.kind != Kind::Stopped && client.asked.is_none() => {
                client.asked = Some((driver.ask(client.request(random)), driver.now.time));
            }
            _ => {}
        }
        driver.advance(Duration::from_millis(100));
        for effect in driver.effects.drain(..) {
            let Effect::Reply(ticket, mut answer) = effect else { continue };
            if !is_healed && random.random_bool(0.05) {
                answer = Err(ErrorCode::NetworkException);
            }
            for client in &mut clients {
                if let Some((_, sent)) = client.asked.take_if(|asked| asked.0 == ticket) {
                    client.hear(answer.clone(), sent, count);
                }
            }
        }
        let (ended, mut all) = (hand_over.take(), Partitions::new());
        for client in &mut clients {
            if let Some(error) = ended.clone().filter(|_| client.asked.take().is_some()) {
                client.hear(error, driver.now.time, count);
            }
            if !client.owned.is_empty() && driver.now.time >= client.renewed + SESSION {
                // A join that is under way claims what has just been lost.
                client.asked = None;
                client.lose_everything();
            }
            assert!(all.is_disjoint(&client.owned), "seed {seed}, step {step}: two owners");
            all.extend(&client.owned);
        }
        let Ok(Answer::Groups(groups)) = driver.read(Request::List) else { panic!() };
        let before = std::mem::replace(&mut kind, groups.first().map(|group| group.kind));
        migrations += usize::from(before != kind && !all.is_empty());
        if step == 1599 && clients.iter().any(|client| client.kind != Kind::Stopped) {
            let found = (all.len() as i32, groups[0].state);
            assert_eq!(found, (count, GroupState::Stable), "seed {seed}");
        }
    }
    driver.advance(Duration::from_hours(8 * 24));
    assert_eq!(driver.read(Request::List), Ok(Answer::Groups(Vec::new())), "seed {seed}");
    assert_eq!(driver.shard.deadline(), None, "seed {seed}");
    migrations
}

#[test]
fn no_partition_has_two_owners_and_each_finds_one() {
    let migrations: usize = (0..160).map(run).sum();
    assert!(migrations > 40, "live groups changed their protocol only {migrations} times");
}

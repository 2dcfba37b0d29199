//! Runs the files in `scenarios/`. A line is a command, or after `>` an effect of that command.
//! A line that starts with `==` begins a new case.
//!
//! `a` is a client with no member id, and `a1` the first id that it was given. A static member's
//! ids are named after its instance. A member on the consumer protocol has its name for its id.
//! `ZOOKA_BLESS=1` rewrites the effects.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use zooka_groups::format::{Key, StoredGroup};
use zooka_groups::machine::{Effect, InTransaction, Machine, Record, Ticket};
use zooka_groups::*;
use zooka_types::{ErrorCode, ProducerEpoch, ProducerId, TopicName, TopicPartition, Writer};

use crate::driver::{Driver, Logged, subscription, topic_id};

#[test]
fn scenarios() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenarios")).unwrap();
    let mut failures = Vec::new();
    for path in files.map(|file| file.unwrap().path()) {
        let expected = fs::read_to_string(&path).unwrap();
        let actual = transcript(&expected);
        if std::env::var_os("ZOOKA_BLESS").is_some() {
            fs::write(&path, actual).unwrap();
        } else if actual != expected {
            let same = actual.lines().zip(expected.lines()).take_while(|(a, b)| a == b).count();
            failures.push(format!(
                "{}:{}: got {:?}",
                path.display(),
                same + 1,
                actual.lines().nth(same)
            ));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn transcript(script: &str) -> String {
    let (mut case, mut out) = (Case::new(), String::new());
    for line in script.lines().filter(|line| !line.starts_with('>')) {
        out += &format!("{line}\n");
        if line.starts_with("==") {
            case = Case::new();
        } else if !line.is_empty() && !line.starts_with('#') {
            case.run(line).iter().for_each(|effect| out += &format!("> {effect}\n"));
        }
    }
    out
}

fn span(text: &str) -> Duration {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap());
    let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("d", 86_400_000)];
    Duration::from_millis(number.parse::<u64>().unwrap() * BTreeMap::from(units)[unit])
}

fn partition(text: &str) -> TopicPartition {
    let (topic, index) = text.split_once('-').unwrap();
    TopicName::new(topic).unwrap().partition(index.parse().unwrap())
}

fn show_partitions(partitions: impl IntoIterator<Item = (zooka_types::TopicId, i32)>) -> String {
    let name = |id: [u8; 16]| id.trim_ascii().escape_ascii().to_string();
    words(partitions.into_iter().map(|(id, index)| format!("{}-{index}", name(id.0))))
}

/// A consumer's assignment of one-letter topics as its indexes, and anything else as it is.
fn show_bytes(bytes: &[u8]) -> String {
    match bytes {
        [0, 0, rest @ .., _, _, _, _] => {
            let indexes = rest.get(11..).unwrap_or_default().chunks(4);
            words(indexes.map(|index| index[3].to_string()))
        }
        _ => bytes.escape_ascii().to_string(),
    }
}

fn words(words: impl IntoIterator<Item = String>) -> String {
    words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

struct Command<'a> {
    plain: Vec<&'a str>,
    named: BTreeMap<&'a str, &'a str>,
}

impl<'a> Command<'a> {
    fn get(&self, name: &str, default: &'a str) -> &'a str {
        self.named.get(name).copied().unwrap_or(default)
    }

    fn text(&self, name: &str) -> Option<Text> {
        self.named.get(name).map(|&text| text.into())
    }

    fn partitions(&self) -> Vec<TopicPartition> {
        self.plain.iter().copied().map(partition).collect()
    }
}

struct Case {
    driver: Driver,
    ids: BTreeMap<String, Text>,
    askers: BTreeMap<Ticket, String>,
}

impl Case {
    fn new() -> Case {
        let config = Config { initial_rebalance_delay: Duration::ZERO, ..Config::default() };
        Case { driver: Driver::new(config), ids: BTreeMap::new(), askers: BTreeMap::new() }
    }

    fn id(&self, name: &str) -> Text {
        let made_up =
            || if name.ends_with(char::is_numeric) { name.into() } else { Text::default() };
        self.ids.get(name).cloned().unwrap_or_else(made_up)
    }

    fn name(&mut self, id: &Text) -> String {
        if let Some((name, _)) = self.ids.iter().find(|(_, known)| *known == id) {
            return name.clone();
        }
        let Some((prefix, uuid)) = id.split_once('-') else { return "none".into() };
        assert_eq!(uuid.len(), 36);
        let mut names = (1..).map(|number| format!("{prefix}{number}"));
        let name = names.find(|name| !self.ids.contains_key(name)).unwrap();
        self.ids.insert(name.clone(), id.clone());
        name
    }

    fn offsets(&self, command: &Command<'_>) -> Vec<(TopicPartition, CommittedOffset)> {
        let wall = self.driver.now.wall;
        let parse = |(name, value): (&&str, &&str)| {
            let (offset, metadata) = value.split_once('/').unwrap_or((value, ""));
            let offset = CommittedOffset {
                topic_id: None,
                offset: offset.parse().unwrap(),
                leader_epoch: None,
                metadata: metadata.into(),
                committed_at: wall,
                expires_at: command.named.get("retention").map(|text| wall + span(text)),
            };
            (partition(name), offset)
        };
        command.named.iter().filter(|(name, _)| name.contains('-')).map(parse).collect()
    }

    fn run(&mut self, line: &str) -> Vec<String> {
        let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
        let command = Command {
            plain: rest.split_whitespace().filter(|word| !word.contains('=')).collect(),
            named: rest.split_whitespace().filter_map(|word| word.split_once('=')).collect(),
        };
        let first = command.plain.first().copied().unwrap_or_default();
        let producer = ProducerId(command.get("producer", "1").parse().unwrap());
        match verb {
            // It takes effect at the next `fail-over`.
            "config" => {
                let config = &mut self.driver.config;
                config.initial_rebalance_delay = span(command.get("delay", "0s"));
                config.max_group_size = command.get("size", "99").parse().unwrap();
                config.max_metadata_length = command.get("metadata", "99").parse().unwrap();
                config.consumer.max_size = config.max_group_size;
                config.consumer.session_timeout = span(command.get("session", "45s"));
                config.consumer.upgrades = command.get("migration", "") != "disabled";
            }
            "topic" => self.driver.set_topic(first, command.get("partitions", "").parse().unwrap()),
            "advance" => self.driver.advance(span(first)),
            "hold" => self.driver.holding = true,
            "refuse" => self.driver.refusal = ErrorCode::check(first.parse().unwrap()).err(),
            "heal" => self.driver.heal(),
            "fail-over" => self.driver.fail_over(),
            "deadline" => {
                let left = self.driver.shard.deadline().map(|at| at - self.driver.now.time);
                return vec![left.map_or("never".into(), |left| format!("in {left:?}"))];
            }
            "marker" => self.driver.write(Logged::Marker(producer, first == "commit")),
            _ => {
                if verb == "beat" {
                    self.ids.insert(first.into(), first.into());
                }
                let ticket = self.driver.ask(self.request(verb, first, &command));
                let is_member = ["join", "sync", "heartbeat", "beat"].contains(&verb);
                self.askers
                    .insert(ticket, if is_member { format!("{first}:") } else { String::new() });
            }
        }
        std::mem::take(&mut self.driver.effects)
            .into_iter()
            .map(|effect| self.show(effect))
            .collect()
    }

    fn request(&self, verb: &str, first: &str, command: &Command<'_>) -> Request {
        let group = Text::from(command.get("group", "g"));
        let member_id = command.text("id").unwrap_or_else(|| self.id(first));
        let member = Identity { member_id, instance_id: command.text("instance") };
        let generation = Generation(command.get("gen", "-1").parse().unwrap());
        match verb {
            "join" => {
                let version: i16 = command.get("v", "3").parse().unwrap();
                let metadata = match command.get("topics", "t") {
                    "illegible" => Bytes::new(),
                    topics => subscription(topics.split(',')),
                };
                let protocol =
                    |name: &str| Protocol { name: name.into(), metadata: metadata.clone() };
                let join = Join {
                    member,
                    client_id: first.into(),
                    client_host: "/127.0.0.1".into(),
                    session_timeout: span(command.get("session", "10s")),
                    rebalance_timeout: span(command.get("rebalance", "60s")),
                    protocol_type: command.get("type", "consumer").into(),
                    protocols: command
                        .get("protocols", "range")
                        .split_terminator(',')
                        .map(protocol)
                        .collect(),
                    takes_member_id: version >= 4,
                    can_skip_assignment: version >= 9,
                    reason: None,
                };
                Request::Join { group, join }
            }
            "sync" => {
                let pairs =
                    command.get("give", "").split(',').filter_map(|pair| pair.split_once(':'));
                let assignments =
                    pairs.map(|(name, share)| (self.id(name), share.to_owned().into())).collect();
                let (protocol_type, protocol) = (command.text("type"), command.text("protocol"));
                Request::Sync {
                    group,
                    sync: Sync { member, generation, protocol_type, protocol, assignments },
                }
            }
            "heartbeat" => Request::Heartbeat { group, member, generation },
            "beat" => {
                let joins = !command.named.contains_key("gen");
                let owned = command.get("owns", "").split_terminator(',').map(partition);
                let owned: Partitions = owned.map(|it| (topic_id(&it.topic), it.index)).collect();
                let pattern = command.text("pattern");
                let beat = Box::new(Beat {
                    member,
                    epoch: if joins { Generation::JOIN } else { generation },
                    rebalance_timeout: joins.then(|| span(command.get("rebalance", "60s"))),
                    topics: (joins && pattern.is_none()).then(|| ["t".parse().unwrap()].into()),
                    pattern,
                    assignor: command.text("assignor"),
                    owned: (joins || !owned.is_empty()).then_some(owned),
                    sight: Sight {
                        edition: command.get("acls", "0").parse().unwrap(),
                        principal_and_host: command
                            .text("user")
                            .map(|user| (user, [127, 0, 0, 1].into())),
                        allows: command
                            .text("hidden")
                            .map(|hidden| Arc::new(move |it: &str| *it != *hidden) as _),
                    },
                    ..Beat::default()
                });
                Request::ConsumerHeartbeat { group, beat }
            }
            "consumers" => Request::DescribeConsumers { group },
            "leave" => Request::Leave { group, members: vec![member] },
            "commit" => Request::Commit {
                group,
                commit: Commit { member, generation, offsets: self.offsets(command) },
            },
            "commit-in-transaction" => {
                let writer = Writer {
                    id: ProducerId(command.get("producer", "1").parse().unwrap()),
                    epoch: ProducerEpoch(0),
                };
                let commit = Commit { member, generation, offsets: self.offsets(command) };
                Request::CommitInTransaction {
                    group,
                    commit,
                    transaction: InTransaction { writer, clearance: None },
                }
            }
            "fetch" | "fetch-stable" => {
                let partitions = Some(command.partitions()).filter(|list| !list.is_empty());
                let member = command.text("member").map(|id| (id, generation));
                Request::Fetch { group, partitions, require_stable: verb == "fetch-stable", member }
            }
            "delete-offsets" => Request::DeleteOffsets { group, partitions: command.partitions() },
            "describe" => Request::Describe { group },
            "delete" => Request::Delete { group },
            "list" => Request::List,
            "forget" => Request::ForgetTopics(Arc::new([first.parse().unwrap()].into())),
            _ => panic!("no command {verb:?}"),
        }
    }

    fn show(&mut self, effect: Effect<Answer>) -> String {
        match effect {
            Effect::Append(_, batches) => {
                let records = words(batches.concat().iter().map(|record| self.show_record(record)));
                words(["write".into(), records])
            }
            Effect::AppendInTransaction(write, records, _) => {
                format!("{} in a transaction", self.show(Effect::Append(write, vec![records])))
            }
            Effect::Reply(ticket, answer) => {
                let asker = self.askers.remove(&ticket).expect("a second reply");
                words([
                    asker,
                    answer
                        .map_or_else(|error| error.to_string(), |answer| self.show_answer(answer)),
                ])
            }
        }
    }

    fn show_record(&mut self, record: &Record) -> String {
        match (Key::decode(&record.key).unwrap().unwrap(), &record.value) {
            (Key::Offset { topic, partition, .. }, None) => format!("{topic}-{partition}=null"),
            (Key::Offset { topic, partition, .. }, Some(value)) => {
                format!("{topic}-{partition}={}", CommittedOffset::decode(value).unwrap().offset)
            }
            (Key::Group(group), None) => format!("{group}=null"),
            (Key::Group(_), Some(value)) => {
                let stored = StoredGroup::decode(value).unwrap();
                let members =
                    words(stored.members.iter().map(|member| self.show_member(&member.described)));
                words([format!("gen={}", stored.generation.0), members])
            }
        }
    }

    fn show_member(&mut self, member: &DescribedMember) -> String {
        if member.identity.member_id.starts_with("zooka") {
            return "stand-in".into();
        }
        format!("{}[{}]", self.name(&member.identity.member_id), show_bytes(&member.assignment))
    }

    fn show_answer(&mut self, answer: Answer) -> String {
        match answer {
            Answer::Done => "ok".into(),
            Answer::Each(outcomes) => words(
                outcomes
                    .iter()
                    .map(|each| each.map_or_else(|error| error.to_string(), |()| "ok".into())),
            ),
            Answer::Joined(joined) => words([
                format!(
                    "is {} gen={} {}",
                    self.name(&joined.member_id),
                    joined.generation.0,
                    joined.protocol
                ),
                format!("leader={}", self.name(&joined.leader)),
                words(
                    joined
                        .members
                        .iter()
                        .map(|(member, _)| format!("+{}", self.name(&member.member_id))),
                ),
                if joined.skip_assignment { "skip".into() } else { String::new() },
            ]),
            Answer::JoinRefused { error, member_id } => {
                format!("{error} id={}", self.name(&member_id))
            }
            Answer::Synced(synced) => format!("gets [{}]", show_bytes(&synced.assignment)),
            Answer::Standing(Standing { epoch, assignment, .. }) => words([
                format!("epoch={}", epoch.0),
                assignment.map(|all| format!("[{}]", show_partitions(all))).unwrap_or_default(),
            ]),
            Answer::Refused(error) => error.to_string(),
            Answer::Consumers(group) => {
                let show = |shares: &[Share]| {
                    show_partitions(
                        shares.iter().flat_map(|it| it.indexes.iter().map(|at| (it.id, *at))),
                    )
                };
                let members = group.members.iter().map(|member| {
                    let (name, epoch) = (self.name(&member.identity.member_id), member.epoch.0);
                    format!(
                        "{name}@{epoch}[{} -> {}]",
                        show(&member.assignment),
                        show(&member.target)
                    )
                });
                words([format!("{} epoch={}", group.state.name(), group.epoch.0), words(members)])
            }
            Answer::Offsets(offsets) if offsets.is_empty() => "nothing".into(),
            Answer::Offsets(offsets) => {
                words(offsets.into_iter().map(|(partition, found)| match found {
                    Ok(found) => format!("{partition}={}", found.map_or(-1, |found| found.offset)),
                    Err(error) => format!("{partition}={error}"),
                }))
            }
            Answer::Description(group) => words([
                format!("{} {} {}", group.state.name(), group.protocol_type, group.protocol)
                    .trim()
                    .into(),
                words(group.members.iter().map(|member| self.show_member(member))),
            ]),
            Answer::Groups(groups) if groups.is_empty() => "nothing".into(),
            Answer::Groups(groups) => words(groups.iter().map(|group| {
                let kind = if group.kind == GroupKind::Consumer { "/consumer" } else { "" };
                format!("{}={}{kind}", group.group, group.state.name())
            })),
        }
    }
}

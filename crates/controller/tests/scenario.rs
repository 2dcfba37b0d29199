//! Runs the files in `scenarios/`. A line is a command, or after `>` something that it caused.
//! A line that starts with `==` begins a new case, and `;` joins commands that the controller sees
//! at once. `ZOOKA_BLESS=1` rewrites the effects.
//!
//! Each case starts with brokers 1 to 3, and with broker 0 as the controller. `t-0@2` is a role at
//! leader epoch 2. Metadata is not shown: after each line it is compared with the tree.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use zooka_controller::*;
use zooka_types::*;
use zooka_znodes::{Config, Op, Payload, Topic, paths};

use crate::cluster::{Cluster, Happening, WriteFault};

#[test]
fn scenarios() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenarios")).unwrap();
    for path in files.map(|file| file.unwrap().path()) {
        let expected = fs::read_to_string(&path).unwrap();
        let actual = transcript(&expected);
        if std::env::var_os("ZOOKA_BLESS").is_some() {
            fs::write(&path, &actual).unwrap();
            continue;
        }
        let same = actual.lines().zip(expected.lines()).take_while(|(a, b)| a == b).count();
        let (got, wanted) = (actual.lines().nth(same), expected.lines().nth(same));
        assert_eq!(got, wanted, "{}:{}", path.display(), same + 1);
    }
}

fn transcript(script: &str) -> String {
    let (mut cluster, mut out) = (Cluster::new(), String::new());
    for line in script.lines().filter(|line| !line.starts_with('>')) {
        out.push_str(&format!("{line}\n"));
        if line.starts_with("==") {
            cluster = Cluster::new();
            (0..4).for_each(|id| cluster.start(BrokerId(id), id == 0, false, None));
            cluster.run();
            cluster.happenings.clear();
        } else if !line.is_empty() && !line.starts_with('#') {
            println!("{line}");
            line.split(';').for_each(|command| run(&mut cluster, command.trim()));
            cluster.run();
            if cluster.write_fault.is_none() && cluster.brokers.values().any(|b| b.is_controller) {
                cluster.check_agreement();
            }
            show(&mut cluster).iter().for_each(|effect| out.push_str(&format!("> {effect}\n")));
        }
    }
    out
}

fn ids(text: &str) -> Vec<BrokerId> {
    text.split_terminator(',').map(|id| BrokerId(id.parse().unwrap())).collect()
}

fn key(text: &str) -> TopicPartition {
    let (topic, index) = text.split_once('-').unwrap();
    TopicName::new(topic).unwrap().partition(index.parse().unwrap())
}

fn seconds(text: &str) -> Duration {
    Duration::from_secs(text.trim_end_matches('s').parse().unwrap())
}

fn run(cluster: &mut Cluster, command: &str) {
    let words: Vec<_> = command.split_whitespace().collect();
    let option = |name: &str| words.iter().find_map(|w| w.strip_prefix(name)?.strip_prefix('='));
    let has = |flag| words.contains(&flag);
    let broker = || ids(words[1])[0];
    let epoch = |cluster: &Cluster| {
        cluster.brokers.get(&broker()).map(|b| BrokerEpoch(b.epoch.0 - i64::from(has("stale"))))
    };
    let ask =
        |cluster: &mut Cluster, request| cluster.ask(option("at").map(|at| ids(at)[0]), request);
    match words[..] {
        ["start", brokers, ..] => ids(brokers).into_iter().for_each(|id| {
            cluster.start(id, id.0 == 0 || has("standing"), has("in-doubt"), option("rack"));
            cluster.brokers.get_mut(&id).unwrap().is_java = has("java");
        }),
        ["kill", brokers] => ids(brokers).into_iter().for_each(|id| cluster.kill(id)),
        ["fail-over"] => cluster.start(BrokerId(0), true, false, None),
        ["deaf" | "hearing", _] => {
            cluster.brokers.get_mut(&broker()).unwrap().is_deaf = has("deaf")
        }
        ["advance", span] => cluster.advance(seconds(span)),
        ["quietly", ..] => {
            run(cluster, &words[1..].join(" "));
            cluster.run();
            cluster.happenings.clear();
        }
        ["topic", name, ..] => {
            cluster.create_topic(name, words[2..].iter().map(|w| ids(w)).collect())
        }
        ["put", path, ..] => {
            let data = words[2..].join(" ").into_bytes();
            let data = if has("java-string") { b"\xac\xed\x00\x05t".to_vec() } else { data };
            let op = cluster.tree.put(path, data);
            cluster.tree.write(vec![op]);
        }
        ["copy", from, to] => {
            let data = cluster.tree.get(from).unwrap().data;
            cluster.tree.write(vec![Op::create(to, data)]);
        }
        ["remove", path] => cluster.tree.remove_all(path),
        [setting @ ("unclean" | "min-isr"), topic, value] => {
            let name = match setting {
                "unclean" => "unclean.leader.election.enable",
                _ => "min.insync.replicas",
            };
            let config = Config([(name.into(), value.into())].into());
            let op =
                cluster.tree.put(&paths::topic_config(&topic.parse().unwrap()), config.encode());
            cluster.tree.write(vec![op]);
        }
        ["log", _, partition, epochs] => {
            let log = ids(epochs).iter().map(|epoch| LeaderEpoch(epoch.0)).collect();
            cluster.disks.get_mut(&broker()).unwrap().logs.insert(key(partition), log);
        }
        ["broken", _, ..] => {
            let broken = words[2..].iter().map(|word| key(word)).collect();
            cluster.disks.get_mut(&broker()).unwrap().broken = broken;
        }
        ["writes", fault] => {
            cluster.write_fault = match fault {
                "lose-reply" => Some(WriteFault::LoseReply),
                "lose-request" => Some(WriteFault::LoseRequest),
                "refused" => Some(WriteFault::Refuse),
                _ => None,
            }
        }
        ["settings", ..] => {
            let settings = &mut cluster.settings;
            settings.delete_topics = !has("no-deletion");
            settings.unclean_election = has("unclean");
            settings.min_isr = option("min-isr").map_or(1, |count| count.parse().unwrap());
            settings.replace_after = option("replace-after").map(seconds);
            let balance = |every| Balance { interval: seconds(every), tolerated_percent: 10 };
            settings.balance = option("balance").map(balance);
            let event = Event::Settings(settings.clone());
            cluster.tell(None, event);
        }
        ["alter", _, partition, isr, ..] => {
            let mut proposal = cluster.proposal(broker(), &key(partition), &ids(isr));
            let number = |name| option(name).map(|text| text.parse().unwrap());
            proposal.leader_epoch = number("epoch").map_or(proposal.leader_epoch, LeaderEpoch);
            proposal.partition_epoch = number("v").map_or(proposal.partition_epoch, PartitionEpoch);
            proposal.recovering = has("recovering");
            for (_, epoch) in proposal.isr.iter_mut().filter(|_| has("old-fetch")) {
                *epoch = Some(BrokerEpoch(1));
            }
            let (epoch, proposals) = (epoch(cluster), vec![proposal]);
            let is_irrevocable = has("irrevocable");
            ask(
                cluster,
                Request::AlterPartition { broker: broker(), epoch, proposals, is_irrevocable },
            );
        }
        ["shutdown", ..] => {
            ask(cluster, Request::ControlledShutdown { broker: broker(), epoch: epoch(cluster) });
        }
        ["producer-ids", ..] => {
            ask(cluster, Request::AllocateProducerIds { broker: broker(), epoch: epoch(cluster) });
        }
        ["elect", kind, ..] => {
            let election = if kind == "unclean" { Election::Unclean } else { Election::Preferred };
            let partitions = (!has("all")).then(|| words[2..].iter().map(|w| key(w)).collect());
            ask(cluster, Request::Elect { election, partitions });
        }
        ["reassign", partition, target] => {
            let target = (target != "cancel").then(|| ids(target));
            ask(cluster, Request::Reassign([(key(partition), target)].into()));
        }
        ["reassignments", ..] => ask(cluster, Request::ListReassignments),
        _ => panic!("no command {command:?}"),
    }
}

fn joined<T: ToString>(items: impl IntoIterator<Item = T>, by: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(by)
}

fn show(cluster: &mut Cluster) -> Vec<String> {
    let mut lines = Vec::new();
    // Brokers that are told the same, one after another, share a line.
    let mut told: BTreeMap<String, (usize, Vec<BrokerId>)> = BTreeMap::new();
    for happening in cluster.happenings.drain(..) {
        match happening {
            Happening::Wrote(ops) => {
                told.clear();
                lines.extend(ops.iter().filter_map(show_write));
            }
            Happening::Obeyed(by, command) => {
                let Some(text) = show_command(&command) else { continue };
                let (at, brokers) = told.entry(text.clone()).or_insert((lines.len(), Vec::new()));
                brokers.push(by);
                brokers.sort();
                lines.resize(lines.len().max(*at + 1), String::new());
                lines[*at] = format!("to {}: {text}", joined(&*brokers, ","));
            }
            Happening::Other(by, effect) => lines.extend(match effect {
                Effect::Elected(epoch) => Some(format!("{by} is controller {epoch}")),
                Effect::Resigned => Some(format!("{by} resigns")),
                Effect::Report(Severity::Info, _) | Effect::ElectedUnclean => None,
                Effect::Report(severity, message) => Some(format!("{severity:?}: {message}")),
                Effect::Respond { response: Ok(response), .. } => Some(show_response(response)),
                Effect::Respond { response: Err(code), .. } => Some(format!("refused: {code}")),
                Effect::Send(_) | Effect::ZooKeeper { .. } => unreachable!(),
            }),
        }
    }
    lines
}

fn show_state(state: &LeaderAndIsr) -> String {
    let (leader, isr) = (BrokerId::to_wire(state.leader), joined(&state.isr, ","));
    let recovering = if state.recovering { " recovering" } else { "" };
    format!("leader={leader} epoch={} isr={isr}{recovering}", state.leader_epoch)
}

fn show_assignment(Assignment { replicas, adding, removing }: &Assignment) -> String {
    let marked = |sign, ids: &[BrokerId]| joined(ids.iter().map(|id| format!("{sign}{id}")), "");
    format!("{}{}{}", joined(replicas, ","), marked('+', adding), marked('-', removing))
}

fn show_write(op: &Op) -> Option<String> {
    let parts: Vec<_> = op.path().split('/').collect();
    let data = match op {
        Op::Create { data: Some(data), .. } | Op::Set { data, .. } => data,
        Op::Delete { path, .. } if parts.len() <= 4 => return Some(format!("delete {path}")),
        _ => return None,
    };
    Some(match parts[1..] {
        ["controller" | "controller_epoch" | "latest_producer_id_block"] => return None,
        ["brokers", "topics", topic, _, index, _] => {
            format!("{topic}-{index} {}", show_state(&LeaderAndIsr::parse(data).unwrap()))
        }
        ["brokers", "topics", name] => {
            let topic = Topic::parse(data).unwrap();
            assert!(topic.id.is_some());
            format!("{name} on {}", joined(topic.partitions.values().map(show_assignment), " "))
        }
        _ => format!("{} = {}", op.path(), String::from_utf8_lossy(data)),
    })
}

fn show_command(command: &Command) -> Option<String> {
    let role = |role: &PartitionRole| {
        let new = if role.is_new { "(new)" } else { "" };
        format!("{}@{}{new}", role.partition, role.state.leader_epoch)
    };
    let stop = |stop: &Stop| format!("{}({:?})", stop.partition, stop.fate);
    Some(match command {
        Command::LeaderAndIsr { roles, .. } => joined(roles.iter().map(role), " "),
        Command::UpdateMetadata { partitions, .. } => {
            partitions.first().filter(|first| first.deleted)?;
            format!("forget {}", joined(partitions.iter().map(|each| &each.partition), " "))
        }
        Command::StopReplica(stops) => format!("stop {}", joined(stops.iter().map(stop), " ")),
        Command::LogEnds(asked) => format!("end of {}?", joined(asked.iter().map(|a| &a.0), " ")),
    })
}

fn show_response(response: Response) -> String {
    fn each<T>(results: BTreeMap<TopicPartition, Result<T, ApiError>>) -> Vec<String> {
        let outcome =
            |result: Result<T, ApiError>| result.err().map(|error| error.code.to_string());
        let show = |(key, result)| format!("{key}={}", outcome(result).unwrap_or("ok".into()));
        results.into_iter().map(show).collect()
    }
    let parts = match response {
        Response::AlterPartition(results) => vec![match &results[0] {
            Ok(state) => format!("{} v={}", show_state(state), state.partition_epoch),
            Err(code) => code.to_string(),
        }],
        Response::ControlledShutdown(led) => led.iter().map(|key| format!("leads {key}")).collect(),
        Response::AllocateProducerIds(block) => vec![format!("{}..={}", block.first, block.last)],
        Response::Elect(results) => each(results),
        Response::Reassign(results) => each(results),
        Response::ListReassignments(moving) => {
            moving.iter().map(|(key, to)| format!("{key}={}", show_assignment(to))).collect()
        }
        Response::NameTopics(_) => unreachable!(),
    };
    format!("answer: {}", if parts.is_empty() { "nothing".into() } else { parts.join(" ") })
}

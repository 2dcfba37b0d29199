//! Runs the files in `scenarios/`. A line is a command, or after `>` an effect of that command.
//! A line that starts with `==` begins a new case.
//!
//! `7/2` is producer 7 at epoch 2. The transactional id is `x` unless `id=` names another.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use zooka_coordinator::machine::{Record, Ticket};
use zooka_transactions::format::{decode_key, encode_key};
use zooka_transactions::{Answer, Change, Request, State, Transaction};
use zooka_types::{ErrorCode, ProducerEpoch, ProducerId, TopicName, TopicPartition, Writer};

use crate::driver::{Driver, Output};

#[test]
fn scenarios() {
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenarios")).unwrap() {
        let script = fs::read_to_string(file.unwrap().path()).unwrap();
        for expected in script.split("==").skip(1) {
            let (mut case, mut actual) =
                (Case { driver: Driver::new(), askers: BTreeMap::new() }, String::new());
            for (number, line) in expected.lines().filter(|line| !line.starts_with('>')).enumerate()
            {
                actual += &format!("{line}\n");
                if number > 0 && !line.is_empty() {
                    case.run(line).iter().for_each(|effect| actual += &format!("> {effect}\n"));
                }
            }
            assert!(actual == expected, "expected:{expected}\ngot:{actual}");
        }
    }
}

fn span(text: &str) -> Duration {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap());
    let units = [("ms", 1), ("s", 1000), ("h", 3_600_000), ("d", 86_400_000)];
    Duration::from_millis(number.parse::<u64>().unwrap() * BTreeMap::from(units)[unit])
}

fn writer(text: &str) -> Writer {
    let (id, epoch) = text.split_once('/').unwrap();
    Writer { id: ProducerId(id.parse().unwrap()), epoch: ProducerEpoch(epoch.parse().unwrap()) }
}

fn partitions(words: &[&str]) -> Vec<TopicPartition> {
    let parse = |(topic, index): (&str, &str)| {
        TopicName::new(topic).unwrap().partition(index.parse().unwrap())
    };
    words.iter().map(|word| parse(word.split_once('-').unwrap())).collect()
}

fn show<'a>(
    what: &str,
    writer: Writer,
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
) -> String {
    let head = format!("{what} {}/{}", writer.id, writer.epoch);
    partitions.into_iter().fold(head, |line, partition| format!("{line} {partition}"))
}

fn show_record(record: &Record) -> String {
    let id = decode_key(&record.key).unwrap().unwrap();
    let Some(value) = &record.value else { return format!("forget {id}") };
    let stored = Transaction::decode(value).unwrap();
    show(&format!("write {}", stored.state.name()), stored.writer, &stored.partitions)
}

fn show_answer(answer: Answer) -> String {
    match answer {
        Answer::Done => "ok".into(),
        Answer::Granted(writer) => show("got", writer, []),
        Answer::NeedsProducerId => "needs a producer id".into(),
        Answer::Included(included) => format!("{included:?}"),
        Answer::Description(stored) => show(stored.state.name(), stored.writer, &stored.partitions),
        Answer::Listed(listed) => {
            format!("{:?}", listed.iter().map(|each| &each.id).collect::<Vec<_>>())
        }
    }
}

struct Case {
    driver: Driver,
    askers: BTreeMap<Ticket, String>,
}

impl Case {
    fn run(&mut self, line: &str) -> Vec<String> {
        let named: BTreeMap<_, _> =
            line.split(' ').filter_map(|word| word.split_once('=')).collect();
        let plain: Vec<_> = line.split(' ').filter(|word| !word.contains('=')).collect();
        let driver = &mut self.driver;
        match plain[..] {
            ["advance", by] => driver.advance(span(by)),
            ["set-clock-back", by] => driver.wall().0 -= span(by).as_millis() as i64,
            ["set-clock-forward", by] => driver.wall().0 += span(by).as_millis() as i64,
            ["hold"] => driver.holding = true,
            ["refuse"] => driver.refusal = Some(ErrorCode::NotEnoughReplicas),
            ["heal"] => driver.heal(),
            ["fail-over"] => driver.fail_over(0),
            ["load", state, owner, ref included @ ..] => {
                let stored = Transaction {
                    writer: writer(owner),
                    timeout: span("60s"),
                    state: State::ALL.into_iter().find(|known| known.name() == state).unwrap(),
                    partitions: partitions(included).into_iter().collect(),
                    updated_at: *driver.wall(),
                    started_at: *driver.wall(),
                };
                driver.log.push(Record::new(encode_key("x"), Some(stored.encode())));
                driver.fail_over(0);
            }
            _ => drop(self.askers.insert(driver.ask(request(&plain, &named)), plain[0].into())),
        }
        let outputs = driver.outputs.drain(..).filter_map(|output| match output {
            Output::Write(records) => {
                Some(records.iter().map(show_record).collect::<Vec<_>>().join(", "))
            }
            Output::Markers(markers) => Some(show(
                if markers.commit { "mark commit" } else { "mark abort" },
                markers.writer,
                &markers.partitions,
            )),
            Output::Reply(ticket, answer) => {
                let asker = self.askers.remove(&ticket).expect("a second reply");
                (asker != "marked").then(|| {
                    format!(
                        "{asker}: {}",
                        answer.map_or_else(|error| error.to_string(), show_answer)
                    )
                })
            }
        });
        outputs.collect()
    }
}

fn request(plain: &[&str], named: &BTreeMap<&str, &str>) -> Request {
    let id = named.get("id").copied().unwrap_or("x").into();
    let change = match *plain {
        ["init", ref current @ ..] => Change::Init {
            timeout: span(named.get("timeout").unwrap_or(&"60s")),
            current: current.first().copied().map(writer),
            unused_id: named.get("unused").map(|id| ProducerId(id.parse().unwrap())),
        },
        ["add", by, ref added @ ..] => {
            Change::Add { writer: writer(by), partitions: partitions(added) }
        }
        [verb @ ("commit" | "abort"), by] => {
            Change::End { writer: writer(by), commit: verb == "commit" }
        }
        ["verify", by, ref asked @ ..] => {
            return Request::Verify { id, writer: writer(by), partitions: partitions(asked) };
        }
        ["marked"] => return Request::MarkersWritten(id),
        ["describe"] => return Request::Describe(id),
        ["list"] => return Request::List,
        _ => panic!("no command {plain:?}"),
    };
    Request::Change(id, change)
}

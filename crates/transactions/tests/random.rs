//! Rival producers on one id, against a log that stalls, refuses and fails over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zooka_transactions::{Answer, Change, Request, State, Transaction};
use zooka_types::{ErrorCode, ProducerId, TopicName};

use crate::driver::{Driver, Output};

fn stored(driver: &Driver) -> Vec<Transaction> {
    driver
        .log
        .iter()
        .map(|record| Transaction::decode(record.value.as_ref().unwrap()).unwrap())
        .collect()
}

#[test]
fn every_decision_is_stored_before_it_is_told_and_is_carried_out() {
    let mut commits = 0;
    for seed in 0..200 {
        commits += run(seed);
    }
    assert!(commits > 200, "{commits}");
}

/// Returns how many commits were acknowledged.
fn run(seed: u64) -> usize {
    let (mut random, mut driver) = (StdRng::seed_from_u64(seed), Driver::new());
    let (mut writers, mut granted, mut asked) = (Vec::new(), BTreeSet::new(), BTreeMap::new());
    let (mut owes_markers, mut commits) = (false, 0);
    for step in 0..200 {
        // Mostly the newest producer, and sometimes the one that it fenced.
        let writer = writers.iter().rev().nth(usize::from(random.random_ratio(1, 8))).copied();
        let partitions = vec![TopicName::new("t").unwrap().partition(random.random_range(0..3))];
        let before = driver.log.len();
        let change = match (random.random_range(0..24), writer) {
            (0..=5, Some(writer)) => Some(Change::Add { writer, partitions }),
            (6..=9, Some(writer)) => Some(Change::End { writer, commit: random.random() }),
            (10, _) | (0..=9, None) => Some(Change::Init {
                timeout: Duration::from_secs(30),
                current: None,
                unused_id: Some(ProducerId(step)),
            }),
            (action, _) => {
                match action {
                    11 => driver.holding = true,
                    12 => driver.refusal = Some(ErrorCode::NotEnoughReplicas),
                    13 => {
                        driver.fail_over(random.random_range(0..2));
                        asked.clear();
                        owes_markers = false;
                    }
                    14 | 15 => {
                        driver.advance(Duration::from_millis(random.random_range(0..20_000)))
                    }
                    16..=18 => driver.heal(),
                    _ if std::mem::take(&mut owes_markers) => {
                        driver.ask(Request::MarkersWritten("x".into()));
                    }
                    _ => {}
                }
                None
            }
        };
        if let Some(change) = change {
            asked.insert(driver.ask(Request::Change("x".into(), change.clone())), change);
        }

        // What the log held as the step began, and what it has gained since.
        let log = stored(&driver);
        let recent = &log[before.saturating_sub(1)..];
        let holds = |writer, states: &[State]| {
            recent.iter().any(|each| each.writer == writer && states.contains(&each.state))
        };
        let prepared = |commit| if commit { State::PrepareCommit } else { State::PrepareAbort };
        for output in driver.outputs.drain(..) {
            match output {
                Output::Markers(markers) => {
                    assert!(
                        !owes_markers && holds(markers.writer, &[prepared(markers.commit)]),
                        "seed {seed}"
                    );
                    owes_markers = true;
                }
                Output::Reply(ticket, answer) => match (asked.remove(&ticket), answer) {
                    (_, Ok(Answer::Granted(writer))) => {
                        assert!(
                            granted.insert((writer.id, writer.epoch))
                                && holds(writer, &[State::Empty]),
                            "seed {seed}"
                        );
                        writers.push(writer);
                    }
                    (Some(Change::Add { writer, partitions }), Ok(_)) => {
                        let includes = |each: &Transaction| {
                            each.writer == writer && each.partitions.contains(&partitions[0])
                        };
                        assert!(recent.iter().any(includes), "seed {seed}");
                    }
                    (Some(Change::End { writer, commit }), Ok(_)) => {
                        let complete =
                            if commit { State::CompleteCommit } else { State::CompleteAbort };
                        assert!(holds(writer, &[prepared(commit), complete]), "seed {seed}");
                        commits += usize::from(commit);
                    }
                    _ => {}
                },
                Output::Write(_) => {}
            }
        }
    }

    driver.heal();
    for _ in 0..20 {
        driver.advance(Duration::from_secs(60));
        driver.ask(Request::MarkersWritten("x".into()));
    }
    for output in &driver.outputs {
        if let Output::Reply(ticket, _) = output {
            asked.remove(ticket);
        }
    }
    assert!(asked.is_empty(), "seed {seed}: {asked:?}");
    let log = stored(&driver);
    assert!(log.last().is_none_or(|last| last.partitions.is_empty()), "seed {seed}");
    for [before, after] in log.array_windows() {
        let is_legal = match (before.state, after.state) {
            (State::Ongoing, State::Ongoing | State::PrepareCommit | State::PrepareAbort) => {
                after.partitions.is_superset(&before.partitions)
            }
            (State::PrepareCommit, next) => next == State::CompleteCommit,
            (State::PrepareAbort, next) => next == State::CompleteAbort,
            (first, next) => {
                first != State::Ongoing && matches!(next, State::Empty | State::Ongoing)
            }
        };
        assert!(
            is_legal && after.writer.epoch >= before.writer.epoch,
            "seed {seed}: {before:?} to {after:?}"
        );
    }
    commits
}

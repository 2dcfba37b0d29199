//! The record of a group on the consumer protocol: its size, how often it is written, and damage.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zooka_groups::machine::{Effect, Record};
use zooka_groups::*;
use zooka_types::ErrorCode;

use crate::driver::{Driver, Logged};

fn join(driver: &mut Driver, member: usize) {
    let beat = Box::new(Beat {
        member: Identity { member_id: format!("{member:022}").into(), instance_id: None },
        client_id: "consumer-of-some-application-1".into(),
        client_host: "/10.100.100.100".into(),
        rebalance_timeout: Some(Duration::from_mins(5)),
        pattern: Some(".*".into()),
        owned: Some(Partitions::new()),
        ..Beat::default()
    });
    driver.ask(Request::ConsumerHeartbeat { group: "g".into(), beat });
}

fn records(driver: &mut Driver) -> Vec<Record> {
    let appends = driver.effects.drain(..).filter_map(|effect| match effect {
        Effect::Append(_, batches) => Some(batches.concat()),
        _ => None,
    });
    appends.flatten().collect()
}

fn describe(driver: &mut Driver) -> Option<ConsumerDescription> {
    match driver.read(Request::DescribeConsumers { group: "g".into() }) {
        Ok(Answer::Consumers(group)) => Some(group),
        _ => None,
    }
}

#[test]
fn thousands_who_join_at_once_share_a_few_writes_that_fit_the_default_limit() {
    let mut driver = Driver::new(Config::default());
    driver.set_topic("t", 100_000);
    (0..5000).for_each(|member| join(&mut driver, member));
    driver.advance(Duration::from_secs(1));
    let written = records(&mut driver);
    assert_eq!(written.len(), 2);
    assert!(written.iter().all(|record| record.value.as_ref().unwrap().len() < 1 << 20));
    driver.fail_over();
    let members = describe(&mut driver).unwrap().members;
    assert_eq!((members.len(), members[0].assignment[0].indexes.len()), (5000, 100_000));
}

#[test]
fn members_wait_out_a_record_from_a_newer_zooka() {
    let mut driver = Driver::new(Config::default());
    join(&mut driver, 0);
    let record = records(&mut driver).pop().unwrap();
    let mut stored = format::StoredGroup::decode(&record.value.unwrap()).unwrap();
    let mut assignment = stored.members[0].described.assignment.to_vec();
    // After the assignment's own version, its count of topics and the length of its user data.
    assignment[11] += 1;
    stored.members[0].described.assignment = assignment.into();
    driver.write(Logged::Record(None, Record::new(record.key, Some(stored.encode()))));
    driver.fail_over();
    join(&mut driver, 0);
    let retry = Answer::Refused(ErrorCode::CoordinatorLoadInProgress.into());
    assert!(matches!(driver.effects.pop(), Some(Effect::Reply(_, Ok(answer))) if answer == retry));
    driver.advance(Duration::from_secs(45));
    join(&mut driver, 0);
    assert_eq!(describe(&mut driver).unwrap().members.len(), 1);
}

#[test]
fn a_damaged_record_is_some_group_or_none() {
    let mut driver = Driver::new(Config::default());
    driver.set_topic("t", 5);
    (0..2).for_each(|member| join(&mut driver, member));
    let record = records(&mut driver).pop().unwrap();
    let (mut random, mut loaded) = (StdRng::seed_from_u64(1), 0);
    for _ in 0..2000 {
        let mut value = record.value.clone().unwrap().to_vec();
        let place = random.random_range(0..value.len());
        value[place] = random.random();
        let mut driver = Driver::new(Config::default());
        driver.set_topic("t", 5);
        if format::StoredGroup::decode(&value).is_ok() {
            driver.write(Logged::Record(
                None,
                Record { value: Some(value.into()), ..record.clone() },
            ));
            driver.fail_over();
            loaded += usize::from(describe(&mut driver).is_some());
            join(&mut driver, 1);
            driver.advance(Duration::from_mins(1));
        }
    }
    assert!((500..1900).contains(&loaded), "{loaded}");
}

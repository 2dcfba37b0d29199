//! `consumer-groups --reset-offsets`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ArgGroup;
use zooka_admin::{Client, OffsetSpec, Offsets};
use zooka_types::{Offset, Timestamp, TopicName, TopicPartition};

use super::{named_partitions, refusal, row, times};
use crate::files;
use crate::output::{self, line};

#[derive(Debug, clap::Args)]
#[group(conflicts_with_all = ["list", "describe", "delete", "delete_offsets"])]
#[command(group = ArgGroup::new("scenario"), allow_negative_numbers = true)]
pub struct Reset {
    /// Reset every partition that the group has an offset in
    #[arg(long, conflicts_with = "topic")]
    all_topics: bool,
    /// Commit the new offsets
    #[arg(long)]
    execute: bool,
    /// Only show them, as is the default
    #[arg(long, conflicts_with = "execute")]
    dry_run: bool,
    /// Print them as CSV, which --from-file reads
    #[arg(long)]
    export: bool,
    /// To the start of each log
    #[arg(long, group = "scenario")]
    to_earliest: bool,
    /// To the end of each log
    #[arg(long, group = "scenario")]
    to_latest: bool,
    /// To where the group is
    #[arg(long, group = "scenario")]
    to_current: bool,
    /// To this offset
    #[arg(long, value_name = "OFFSET", group = "scenario")]
    to_offset: Option<i64>,
    /// Ahead by this many records, or back if it is negative
    #[arg(long, value_name = "COUNT", group = "scenario")]
    shift_by: Option<i64>,
    /// To a time, such as 2025-01-31T23:59:59.000
    #[arg(long, value_name = "TIME", group = "scenario", value_parser = times::datetime)]
    to_datetime: Option<i64>,
    /// To this long ago, such as PT2H30M
    #[arg(long, value_name = "DURATION", group = "scenario", value_parser = times::duration)]
    by_duration: Option<i64>,
    /// To the offsets in a CSV file
    #[arg(long, value_name = "FILE", group = "scenario")]
    from_file: Option<PathBuf>,
}

type Plans = BTreeMap<String, Offsets>;

pub async fn run(
    client: &mut Client,
    groups: &[String],
    topics: &[String],
    reset: &Reset,
) -> Result<()> {
    ensure!(
        reset.all_topics || !topics.is_empty() || reset.from_file.is_some(),
        "--reset-offsets needs --topic or --all-topics"
    );
    let file = reset.from_file.as_deref().map(|path| files::read(path, |text| parse(text, groups)));
    let file = file.transpose()?;
    let named = named_partitions(&client.cluster().await?, topics)?;
    let mut plans = Plans::new();
    for group in groups {
        let state = client.describe_group(group).await?.state;
        if !matches!(state.as_str(), "Empty" | "Dead") {
            refusal(format_args!(
                "Assignments can only be reset if the group '{group}' is inactive, but the current state is {state}."
            ))?;
            continue;
        }
        let committed = client.group_offsets(group).await?;
        let (partitions, given) = match file.as_ref().map(|plans| plans.get(group)) {
            Some(Some(plan)) => (plan.keys().cloned().collect(), plan),
            Some(None) => {
                refusal(format_args!("No reset plan for group {group} found"))?;
                continue;
            }
            None if reset.all_topics => (committed.keys().cloned().collect(), &committed),
            None => (named.clone(), &committed),
        };
        plans.insert(group.clone(), reset.plan(client, &partitions, given).await?);
    }
    for (group, plan) in plans.iter().filter(|(_, plan)| reset.execute && !plan.is_empty()) {
        client.set_group_offsets(group, plan).await?;
    }
    if !reset.execute && !reset.dry_run {
        output::note("warning: nothing is changed; add --execute to commit these offsets");
    }
    print(&plans, reset.export, groups.len() == 1)
}

impl Reset {
    /// `given` are the offsets in the file, or else those that the group has committed.
    async fn plan(
        &self,
        client: &mut Client,
        partitions: &[TopicPartition],
        given: &Offsets,
    ) -> Result<Offsets> {
        let starts = client.log_offsets(partitions, OffsetSpec::Earliest).await?;
        let ends = client.log_offsets(partitions, OffsetSpec::Latest).await?;
        let ago = self.by_duration.map(|span| Timestamp::now().0.saturating_sub(span).max(0));
        let timed = match self.to_datetime.or(ago) {
            Some(time) => Some(client.log_offsets(partitions, OffsetSpec::At(time)).await?),
            None => None,
        };
        let mut plan = Offsets::new();
        for partition in partitions {
            let (Some(&start), Some(&end)) = (starts.get(partition), ends.get(partition)) else {
                bail!(
                    "{partition} does not exist or has no leader; start its broker, or leave it out"
                );
            };
            let given = given.get(partition).copied();
            let wanted = match (self.to_offset, self.shift_by, &timed) {
                _ if self.to_earliest => start,
                _ if self.to_latest => end,
                (Some(offset), ..) => Offset(offset),
                (_, Some(count), _) => {
                    let none = || {
                        anyhow!("the group has no offset in {partition} to shift; use --to-offset")
                    };
                    given.ok_or_else(none)? + count
                }
                (.., Some(timed)) => timed.get(partition).copied().unwrap_or(end),
                _ => given.unwrap_or(end),
            };
            let within = if self.to_current { wanted } else { wanted.max(start).min(end) };
            if within != wanted {
                output::note(format_args!(
                    "warning: {partition} has no offset {wanted}, so it gets {within}"
                ));
            }
            plan.insert(partition.clone(), within);
        }
        Ok(plan)
    }
}

fn print(plans: &Plans, as_csv: bool, is_one_group: bool) -> Result<()> {
    let mut rows = plans.iter().flat_map(|(group, plan)| {
        plan.iter().map(move |(at, offset)| {
            [group.clone(), at.topic.to_string(), at.index.to_string(), offset.to_string()]
        })
    });
    if as_csv {
        let mut csv = csv::Writer::from_writer(Vec::new());
        rows.try_for_each(|cells| csv.write_record(&cells[usize::from(is_one_group)..]))?;
        return Ok(line(String::from_utf8(csv.into_inner()?)?)?);
    }
    const WIDTHS: [usize; 4] = [30, 30, 10, 15];
    line("")?;
    row(&WIDTHS, &["GROUP", "TOPIC", "PARTITION", "NEW-OFFSET"])?;
    rows.try_for_each(|cells| row(&WIDTHS, &cells))
}

/// A row is `topic,partition,offset`, with the group in front unless there is only one.
fn parse(text: &str, groups: &[String]) -> Result<Plans> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.has_headers(false).flexible(true).trim(csv::Trim::All);
    let mut plans = Plans::new();
    for record in reader.from_reader(text.as_bytes()).records() {
        let record = record?;
        let mut cells: Vec<_> = record.iter().collect();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        let mut add = |group: &str, topic, index: &str, offset: &str| {
            let numbers = index.parse().ok().zip(offset.parse().ok().map(Offset));
            let (index, offset) =
                numbers.context("write its partition and offset as whole numbers")?;
            let partition = TopicName::new(topic)?.partition(index);
            let earlier = plans.entry(group.to_owned()).or_default().insert(partition, offset);
            ensure!(
                earlier.is_none_or(|old| old == offset),
                "that partition has two offsets; keep one"
            );
            Ok(())
        };
        let added = match (&cells[..], groups) {
            ([], _) => Ok(()),
            ([topic, index, offset], [group]) => add(group, topic, index, offset),
            ([group, topic, index, offset], _) => add(group, topic, index, offset),
            _ => Err(anyhow!(
                "write group,topic,partition,offset with commas; one --group needs no group there"
            )),
        };
        let number = record.position().map_or(0, csv::Position::line);
        added.with_context(|| format!("line {number} is {:?}", cells.join(",")))?;
    }
    Ok(plans)
}

#[test]
fn a_file_of_offsets_is_read_as_people_save_it() {
    let groups = ["g".to_owned()];
    let plans = parse("\r\n t , 0 ,5,\r\n,,\r\n\"a,b\",t,1,7", &groups).unwrap();
    assert_eq!(format!("{plans:?}"), r#"{"a,b": {t-1: Offset(7)}, "g": {t-0: Offset(5)}}"#);
    for bad in ["t;0;5", "t,0,x", "t,0,5\nt,0,6"] {
        assert!(parse(bad, &groups).is_err(), "{bad}");
    }
    crate::damage::feed(b"g,t,0,5\n\"h\",t,1,7\n", |bytes| {
        drop(parse(&String::from_utf8_lossy(bytes), &groups))
    });
}

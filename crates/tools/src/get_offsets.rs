//! `kafka-get-offsets.sh`.

use std::ops::Range;

use anyhow::{Result, anyhow, ensure};
use regex_lite::Regex;
use serde_json::json;
use zooka_admin::OffsetSpec;
use zooka_config::properties::items;

use crate::connect::Admin;
use crate::output::{self, line};
use crate::topics::topic_pattern;

#[derive(Debug, clap::Args)]
#[command(infer_long_args = true, allow_negative_numbers = true)]
pub struct Arguments {
    #[command(flatten)]
    admin: Admin,
    /// A regular expression for the topics [default: all]
    #[arg(long)]
    topic: Option<String>,
    /// Only these partitions, such as 0,2
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',')]
    partitions: Vec<i32>,
    /// Patterns with partitions or half-open ranges of them, such as a:1,b.*:0-3,c:5-
    #[arg(long, value_name = "PATTERNS", conflicts_with_all = ["topic", "partitions"])]
    topic_partitions: Option<String>,
    /// Milliseconds since 1970, or earliest, latest, max-timestamp, earliest-local or latest-tiered
    #[arg(long, default_value = "latest", value_parser = time)]
    time: i64,
    /// Leave out __consumer_offsets and __transaction_state
    #[arg(long)]
    exclude_internal_topics: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn time(text: &str) -> Result<i64, &'static str> {
    let words = ["latest", "earliest", "max-timestamp", "earliest-local", "latest-tiered"];
    let word = (1..).zip(words).find(|(_, word)| word.eq_ignore_ascii_case(text));
    let time = word.map(|(place, _)| -place).or_else(|| text.parse().ok());
    time.ok_or("write milliseconds since 1970, earliest, latest or max-timestamp")
}

fn rule(text: &str) -> Result<(Regex, Range<i32>)> {
    let (topic, indexes) = text.split_once(':').unwrap_or((text, ""));
    let bound = |text: &str, open| if text.is_empty() { Some(open) } else { text.parse().ok() };
    let range = match indexes.split_once('-') {
        Some((first, end)) => bound(first, 0).zip(bound(end, i32::MAX)),
        None if indexes.is_empty() => Some((0, i32::MAX)),
        None => indexes.parse().ok().map(|index: i32| (index, index.saturating_add(1))),
    };
    let (first, end) =
        range.ok_or_else(|| anyhow!("{text:?} names no partitions; write topic:1 or topic:0-3"))?;
    Ok((topic_pattern(if topic.is_empty() { ".*" } else { topic })?, first..end))
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let rules: Vec<_> = match &arguments.topic_partitions {
        Some(list) => items(list).map(rule).collect::<Result<_>>()?,
        None => vec![(topic_pattern(arguments.topic.as_deref().unwrap_or(".*"))?, 0..i32::MAX)],
    };
    let mut client = arguments.admin.client()?;
    let cluster = client.cluster().await?;
    let mut partitions: Vec<_> = cluster.partitions().map(|(partition, _)| partition).collect();
    partitions.retain(|each| {
        rules
            .iter()
            .any(|(topic, range)| range.contains(&each.index) && topic.is_match(&each.topic))
            && (arguments.partitions.is_empty() || arguments.partitions.contains(&each.index))
            && !(arguments.exclude_internal_topics && each.topic.is_internal())
    });
    ensure!(
        !partitions.is_empty(),
        "no partition matches; `zooka topics --describe` shows those there are"
    );
    for error in partitions.iter().filter_map(|partition| cluster.leader(partition).err()) {
        output::note(format_args!("warning: {error}"));
    }
    let offsets = client.log_offsets(&partitions, OffsetSpec::At(arguments.time)).await?;
    if arguments.json {
        let rows = offsets.iter().map(|(at, offset)| {
            json!({ "topic": at.topic.as_str(), "partition": at.index, "offset": offset.0 })
        });
        return output::json(&Vec::from_iter(rows));
    }
    Ok(offsets
        .iter()
        .try_for_each(|(at, offset)| line(format_args!("{}:{}:{offset}", at.topic, at.index)))?)
}

#[test]
fn ranges_are_half_open() {
    let ranges = ["t", "t:2", "t:1-3", ":-3", "t:4-"].map(|text| rule(text).unwrap().1);
    assert_eq!(ranges, [0..i32::MAX, 2..3, 1..3, 0..3, 4..i32::MAX]);
    assert!(rule("t:a").is_err());
}

//! `kafka-console-consumer.sh`.

mod format;
mod printer;

use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{ArgGroup, value_parser};
use tokio::time::{Interval, MissedTickBehavior, interval, timeout};
use zooka_admin::{Consumed, Consumer, ConsumerSettings, GroupSettings, OffsetSpec, Subscription};
use zooka_types::{Offset, TopicName};

use self::format::RecordFormat;
use self::printer::Printer;
use crate::connect::Bootstrap;
use crate::options::Options;
use crate::output;
use crate::signals::StopSignals;
use crate::topics::topic_pattern;

/// How long the last commit and the farewell to the group may take.
const CLOSE_LIMIT: Duration = Duration::from_secs(10);

/// How long the reader gets, after a signal, to take the records that are being written.
const FINAL_WRITE_TIMEOUT: Duration = Duration::from_secs(3);

/// How often a heartbeat is considered while output is being written.
const SESSION_CHECK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
#[command(infer_long_args = true, group = ArgGroup::new("source").required(true))]
pub struct Arguments {
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// The topic to read
    #[arg(long, group = "source")]
    topic: Option<TopicName>,
    /// Read every topic that matches this regular expression
    #[arg(long, alias = "whitelist", group = "source", value_name = "PATTERN")]
    include: Option<String>,
    /// Read only this partition
    #[arg(long, value_parser = value_parser!(i32).range(0..), conflicts_with_all = ["include", "group"])]
    partition: Option<i32>,
    /// Where to start in that partition: a number, earliest or latest
    #[arg(
        long,
        requires = "partition",
        conflicts_with = "from_beginning",
        allow_negative_numbers = true
    )]
    offset: Option<String>,
    /// Start at the oldest record, unless the group has committed an offset
    #[arg(long)]
    from_beginning: bool,
    /// Share the partitions with this group, and commit to it
    #[arg(long)]
    group: Option<String>,
    /// Stop after this many records
    #[arg(long, value_name = "COUNT", allow_negative_numbers = true)]
    max_messages: Option<i64>,
    /// Stop when no record has come for this long
    #[arg(long, value_name = "MS", allow_negative_numbers = true)]
    timeout_ms: Option<i32>,
    /// read_committed or read_uncommitted [default: read_uncommitted]
    #[arg(long, value_name = "LEVEL")]
    isolation_level: Option<String>,
    /// How records are printed, such as print.key=true
    #[arg(long, value_name = "KEY=VALUE")]
    property: Vec<String>,
    /// A file of such properties
    #[arg(long, value_name = "FILE")]
    formatter_config: Option<PathBuf>,
    /// Kafka's class for the type of the keys, such as LongDeserializer
    #[arg(long, value_name = "CLASS")]
    key_deserializer: Option<String>,
    /// The same for the values
    #[arg(long, value_name = "CLASS")]
    value_deserializer: Option<String>,
    /// Pass over a record that is not of that type
    #[arg(long)]
    skip_message_on_error: bool,
    /// A setting of the consumer, such as client.id=me
    #[arg(long, value_name = "KEY=VALUE")]
    consumer_property: Vec<String>,
    /// A file of such settings
    #[arg(long = "consumer.config", visible_alias = "command-config", value_name = "FILE")]
    consumer_config: Option<PathBuf>,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let mut options = Options::read(arguments.formatter_config.as_deref(), &arguments.property)?;
    options.set("key.deserializer", arguments.key_deserializer.as_ref());
    options.set("value.deserializer", arguments.value_deserializer.as_ref());
    let format = RecordFormat::new(options, io::stdout().is_terminal())?;
    let mut consumer = open(&arguments)?;
    let mut signals = StopSignals::listen()?;
    let mut printer = Printer::new()?;
    let mut printed = tokio::select! {
        outcome = print(&mut consumer, &arguments, &format, &mut printer) => outcome,
        () = signals.received() => Ok(()),
    };
    if let Ok(Err(error)) = timeout(FINAL_WRITE_TIMEOUT, printer.finish_active_write()).await {
        printed = printed.and(Err(error.into()));
    }
    // A record is committed only once it has been written out.
    consumer.rewind_positions(printer.discard_unwritten());
    let closed = timeout(CLOSE_LIMIT, consumer.close(printed.is_ok())).await;
    printed?;
    if !matches!(closed, Ok(Ok(()))) {
        output::note(
            "warning: the last offsets may not be committed, so the group may read some records again",
        );
    }
    output::note(format_args!("Processed a total of {} messages", printer.written_count));
    Ok(())
}

async fn print(
    consumer: &mut Consumer,
    arguments: &Arguments,
    format: &RecordFormat,
    printer: &mut Printer,
) -> Result<()> {
    let limit =
        arguments.max_messages.and_then(|limit| u64::try_from(limit).ok()).unwrap_or(u64::MAX);
    let patience =
        arguments.timeout_ms.and_then(|ms| u64::try_from(ms).ok()).map(Duration::from_millis);
    let mut last_record = Instant::now();
    let mut line = Vec::new();
    let mut session_timer = interval(SESSION_CHECK_INTERVAL);
    session_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while printer.written_count < limit {
        let (before, mut outcome) = (printer.written_count, Ok(()));
        let mut count = before;
        let mut sink = |consumed: Consumed| {
            count += 1;
            line.clear();
            if let Err(error) = format.write(&consumed, &mut line) {
                line.clear();
                match arguments.skip_message_on_error {
                    true => output::note(format_args!("warning: {error:#}")),
                    false => outcome = Err(error),
                }
            }
            printer.push_line(&consumed, &line);
            if outcome.is_ok() && count < limit && !printer.is_full() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        };
        let poll_result = consumer.poll(&mut sink).await;
        let is_failed = poll_result.is_err() || outcome.is_err();
        while !printer.is_empty() {
            write_chunk(printer, consumer, &mut session_timer).await?;
            if consumer.must_rejoin() && !is_failed {
                consumer.rewind_positions(printer.discard_unwritten());
            }
        }
        poll_result?;
        outcome?;
        if printer.written_count > before {
            last_record = Instant::now();
        } else if consumer.is_healthy()
            && patience.is_some_and(|limit| last_record.elapsed() >= limit)
        {
            break;
        }
    }
    Ok(())
}

async fn write_chunk(
    printer: &mut Printer,
    consumer: &mut Consumer,
    session_timer: &mut Interval,
) -> Result<()> {
    loop {
        tokio::select! {
            biased;
            result = printer.write_next_chunk() => return Ok(result?),
            _ = session_timer.tick() => {
                consumer.maintain_session(printer.get_unwritten_offsets()).await?;
            }
        }
    }
}

fn open(arguments: &Arguments) -> Result<Consumer> {
    let mut options =
        Options::read(arguments.consumer_config.as_deref(), &arguments.consumer_property)?;
    options.set("group.id", arguments.group.as_ref());
    options.set("isolation.level", arguments.isolation_level.as_ref());
    options.set("auto.offset.reset", arguments.from_beginning.then_some("earliest"));
    let mut offset = None;
    match arguments.offset.as_ref().map(|text| text.trim().to_ascii_lowercase()).as_deref() {
        end @ (None | Some("earliest" | "latest")) => options.set("auto.offset.reset", end),
        Some(text) => match text.parse().ok().and_then(Offset::from_wire) {
            None => bail!("--offset cannot be {text:?}; write earliest, latest or a number from 0"),
            number => offset = number,
        },
    }
    let subscription = match (arguments.topic.clone(), arguments.partition) {
        (Some(topic), Some(index)) => Subscription::Partition(topic.partition(index), offset),
        (Some(topic), None) => Subscription::Topic(topic),
        (None, _) => {
            let pattern = topic_pattern(arguments.include.as_deref().unwrap_or_default())?;
            Subscription::Matching(Box::new(move |name| {
                !name.is_internal() && pattern.is_match(name)
            }))
        }
    };
    let client = arguments.bootstrap.client(
        &mut options,
        "console-consumer",
        ("default.api.timeout.ms", 60_000),
    )?;
    let session_timeout = options.millis("session.timeout.ms", 45_000)?;
    let commits = options.flag("enable.auto.commit", true)?;
    let ends = [("earliest", OffsetSpec::Earliest), ("latest", OffsetSpec::Latest)];
    let levels = [("read_committed", true), ("read_uncommitted", false)];
    let settings = ConsumerSettings {
        reset: options.choice("auto.offset.reset", &ends)?.unwrap_or(OffsetSpec::Latest),
        read_committed: options.choice("isolation.level", &levels)?.unwrap_or(false),
        group: options.text("group.id").map(|id| GroupSettings { id, session_timeout, commits }),
    };
    options.finish();
    Ok(Consumer::new(client, subscription, settings))
}

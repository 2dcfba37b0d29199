//! `kafka-console-producer.sh`.

mod lines;

use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use zooka_admin::{Acks, Producer, ProducerSettings};
use zooka_records::Compression;
use zooka_types::TopicName;

use self::lines::LineFormat;
use crate::connect::Bootstrap;
use crate::options::Options;

/// A broker's default limit on a request.
const MAX_LINE_BYTES: usize = 100 << 20;

/// The most input that is held between flushes.
const BUFFER_BYTES: usize = 1 << 20;

#[derive(Debug, clap::Args)]
#[command(infer_long_args = true)]
pub struct Arguments {
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// The topic to write to
    #[arg(long)]
    topic: TopicName,
    /// How lines are read, such as parse.key=true or key.separator=:
    #[arg(long, value_name = "KEY=VALUE")]
    property: Vec<String>,
    /// A file of such properties
    #[arg(long, value_name = "FILE")]
    reader_config: Option<PathBuf>,
    /// A setting of the producer, such as acks=1
    #[arg(long, value_name = "KEY=VALUE")]
    producer_property: Vec<String>,
    /// A file of such settings
    #[arg(long = "producer.config", visible_alias = "command-config", value_name = "FILE")]
    producer_config: Option<PathBuf>,
    /// none, gzip, snappy, lz4 or zstd; gzip if the flag has no value
    #[arg(long, value_name = "CODEC", num_args = 0..=1, default_missing_value = "gzip")]
    compression_codec: Option<String>,
    /// 0, 1, or -1 for all replicas in sync [default: -1]
    #[arg(long, value_name = "ACKS", allow_negative_numbers = true)]
    request_required_acks: Option<String>,
    /// The size of a batch [default: 16384]
    #[arg(long, alias = "max-partition-memory-bytes", value_name = "BYTES")]
    batch_size: Option<u32>,
    /// How long to wait for an answer [default: 30000]
    #[arg(long, value_name = "MS")]
    request_timeout_ms: Option<u32>,
    /// The pause before a retry [default: 50]
    #[arg(long, value_name = "MS")]
    retry_backoff_ms: Option<u32>,
    /// Send each line by itself, and wait for its acknowledgement
    #[arg(long)]
    sync: bool,
    // The Java producer's tuning. Each gives the warning of the setting that it stands for.
    #[arg(long, hide = true)]
    timeout: Option<u64>,
    #[arg(long, hide = true)]
    message_send_max_retries: Option<u64>,
    #[arg(long, hide = true)]
    metadata_expiry_ms: Option<u64>,
    #[arg(long, hide = true)]
    max_block_ms: Option<u64>,
    #[arg(long, hide = true)]
    max_memory_bytes: Option<u64>,
    #[arg(long, hide = true)]
    socket_buffer_size: Option<u64>,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let format =
        LineFormat::new(Options::read(arguments.reader_config.as_deref(), &arguments.property)?)?;
    let mut producer = open(&arguments).await?;
    let prompts = io::stdin().is_terminal() && io::stdout().is_terminal();
    let mut input = BufReader::with_capacity(BUFFER_BYTES, io::stdin().lock());
    let mut line = Vec::new();
    for number in 1u64.. {
        // Nothing stays unsent while we wait for input, so an interrupt loses no line.
        if arguments.sync || !input.buffer().contains(&b'\n') {
            producer.flush().await?;
            if prompts {
                write!(io::stdout(), ">").and_then(|()| io::stdout().flush())?;
            }
        }
        line.clear();
        let length = input.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line);
        let record = match length.context("cannot read standard input")? {
            0 => break,
            MAX_LINE_BYTES => Err(anyhow!("it is over 100 MiB; split it")),
            _ => format.parse(lines::content(&line, number == 1)),
        };
        match record {
            Ok(record) => producer.push(&record),
            Err(error) => {
                producer.flush().await?;
                return Err(
                    error.context(format!("line {number} and those after it were not sent"))
                );
            }
        }
    }
    Ok(producer.flush().await?)
}

async fn open(arguments: &Arguments) -> Result<Producer> {
    let mut options =
        Options::read(arguments.producer_config.as_deref(), &arguments.producer_property)?;
    options.set("compression.type", arguments.compression_codec.as_ref());
    options.set("acks", arguments.request_required_acks.as_ref());
    options.set("batch.size", arguments.batch_size);
    options.set("request.timeout.ms", arguments.request_timeout_ms);
    options.set("retry.backoff.ms", arguments.retry_backoff_ms);
    options.set("linger.ms", arguments.timeout);
    options.set("retries", arguments.message_send_max_retries);
    options.set("metadata.max.age.ms", arguments.metadata_expiry_ms);
    options.set("max.block.ms", arguments.max_block_ms);
    options.set("buffer.memory", arguments.max_memory_bytes);
    options.set("send.buffer.bytes", arguments.socket_buffer_size);
    let client = arguments.bootstrap.client(
        &mut options,
        "console-producer",
        ("delivery.timeout.ms", 60_000),
    )?;
    let acks = [("all", Acks::All), ("-1", Acks::All), ("1", Acks::Leader), ("0", Acks::None)];
    let codecs = [
        Compression::None,
        Compression::Gzip,
        Compression::Snappy,
        Compression::Lz4,
        Compression::Zstd,
    ];
    let settings = ProducerSettings {
        acks: options.choice("acks", &acks)?.unwrap_or(Acks::All),
        idempotent: options.flag("enable.idempotence", true)?,
        compression: options
            .choice("compression.type", &codecs.map(|codec| (codec.name(), codec)))?
            .unwrap_or(Compression::None),
        batch_bytes: options.parse::<u32>("batch.size")?.unwrap_or(16384) as usize,
    };
    options.finish();
    Ok(Producer::open(client, arguments.topic.clone(), settings).await?)
}

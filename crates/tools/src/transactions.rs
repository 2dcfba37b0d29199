//! `kafka-transactions.sh`.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use zooka_admin::{ActiveProducer, Client};
use zooka_types::{
    BrokerId, Offset, ProducerEpoch, ProducerId, Timestamp, TopicName, TopicPartition, Writer,
};

use crate::connect::Admin;
use crate::output::{joined, printable, table};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    admin: Admin,
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List transactional ids
    List {
        /// Only those whose transaction began longer ago than this
        #[arg(long, value_name = "MS", allow_negative_numbers = true)]
        duration_filter: Option<i64>,
    },
    /// Describe the transaction of one id
    Describe {
        #[arg(long, value_name = "ID")]
        transactional_id: String,
    },
    /// Describe the producers that a partition remembers
    DescribeProducers {
        #[command(flatten)]
        place: Place,
        /// Ask this replica, and not the leader
        #[arg(long, value_name = "ID")]
        broker_id: Option<i32>,
    },
    /// Find open transactions that no coordinator will end
    FindHanging(Search),
    /// Abort a hanging transaction in one partition
    Abort(Abort),
}

#[derive(Debug, clap::Args)]
struct Place {
    #[arg(long)]
    topic: TopicName,
    #[arg(long)]
    partition: i32,
}

#[derive(Debug, clap::Args)]
struct Search {
    /// Search the replicas on this broker
    #[arg(long, value_name = "ID", required_unless_present = "topic")]
    broker_id: Option<i32>,
    /// Search this topic
    #[arg(long)]
    topic: Option<TopicName>,
    #[arg(long, requires = "topic")]
    partition: Option<i32>,
    /// Leave out transactions that were written to within this time
    #[arg(long, value_name = "MINUTES", default_value_t = 15)]
    max_transaction_timeout: u32,
}

#[derive(Debug, clap::Args)]
struct Abort {
    #[command(flatten)]
    place: Place,
    /// Where the transaction begins, as find-hanging prints it
    #[arg(long, value_name = "OFFSET")]
    start_offset: Option<i64>,
    /// In place of --start-offset, for brokers older than Kafka 3.0
    #[arg(long, value_name = "ID")]
    producer_id: Option<i64>,
    #[arg(long, value_name = "EPOCH")]
    producer_epoch: Option<i16>,
    #[arg(long, value_name = "EPOCH", allow_negative_numbers = true)]
    coordinator_epoch: Option<i32>,
}

impl Place {
    fn named(&self) -> TopicPartition {
        self.topic.partition(self.partition)
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let client = &mut arguments.admin.client()?;
    match arguments.action {
        Action::List { duration_filter } => {
            let listings = client.transactions(duration_filter).await?;
            let rows = listings
                .iter()
                .map(|each| row([&each.id, &each.coordinator, &each.producer, &each.state]));
            table(["TransactionalId", "Coordinator", "ProducerId", "TransactionState"], rows)
        }
        Action::Describe { transactional_id } => describe(client, &transactional_id).await,
        Action::DescribeProducers { place, broker_id } => {
            describe_producers(client, place.named(), broker_id.map(BrokerId)).await
        }
        Action::FindHanging(search) => find_hanging(client, search).await,
        Action::Abort(target) => abort(client, target).await,
    }
}

async fn describe(client: &mut Client, id: &str) -> Result<()> {
    let found = client.describe_transaction(id).await?;
    let found = found.with_context(|| {
        format!("there is no transactional id {id:?}; `list` shows those that exist")
    })?;
    let headings = [
        "CoordinatorId",
        "TransactionalId",
        "ProducerId",
        "ProducerEpoch",
        "TransactionState",
        "TransactionTimeoutMs",
        "CurrentTransactionStartTimeMs",
        "TransactionDurationMs",
        "TopicPartitions",
    ];
    let only = row([
        &found.coordinator,
        &id,
        &found.writer.id,
        &found.writer.epoch,
        &found.state,
        &found.timeout_ms,
        &or_none(found.started_at.map(|at| at.0)),
        &or_none(found.started_at.map(|at| (Timestamp::now() - at).as_millis())),
        &joined(&found.partitions),
    ]);
    table(headings, [only])
}

async fn describe_producers(
    client: &mut Client,
    partition: TopicPartition,
    broker: Option<BrokerId>,
) -> Result<()> {
    let headings = [
        "ProducerId",
        "ProducerEpoch",
        "LatestCoordinatorEpoch",
        "LastSequence",
        "LastTimestamp",
        "CurrentTransactionStartOffset",
    ];
    let show = |each: &ActiveProducer| {
        row([
            &each.writer.id,
            &each.writer.epoch,
            &each.coordinator_epoch,
            &each.last_sequence,
            &each.last_timestamp.0,
            &or_none(each.transaction_start),
        ])
    };
    table(headings, client.producers(&[partition], broker).await?.iter().map(show))
}

async fn find_hanging(client: &mut Client, search: Search) -> Result<()> {
    let (cluster, broker) = (client.cluster().await?, search.broker_id.map(BrokerId));
    let partitions: Vec<_> = cluster
        .partitions()
        .filter(|(partition, info)| {
            search.topic.as_ref().is_none_or(|topic| *topic == partition.topic)
                && search.partition.is_none_or(|index| index == partition.index)
                && broker.is_none_or(|id| info.replicas.contains(&id))
        })
        .map(|(partition, _)| partition)
        .collect();
    ensure!(
        search.topic.is_none() || !partitions.is_empty(),
        "no partition matches; check --topic, --partition and --broker-id"
    );
    let producers = client.producers(&partitions, broker).await?;
    let hanging = client
        .hanging(producers, Duration::from_mins(search.max_transaction_timeout.into()))
        .await?;
    let headings = [
        "Topic",
        "Partition",
        "ProducerId",
        "ProducerEpoch",
        "CoordinatorEpoch",
        "StartOffset",
        "LastTimestamp",
        "Duration(min)",
    ];
    let show = |each: &ActiveProducer| {
        row([
            &each.partition.topic,
            &each.partition.index,
            &each.writer.id,
            &each.writer.epoch,
            &each.coordinator_epoch,
            &Offset::to_wire(each.transaction_start),
            &each.last_timestamp.0,
            &((Timestamp::now() - each.last_timestamp).as_secs() / 60),
        ])
    };
    table(headings, hanging.iter().map(show))
}

async fn abort(client: &mut Client, target: Abort) -> Result<()> {
    let partition = target.place.named();
    let (writer, coordinator_epoch) = match target {
        Abort { start_offset: Some(start), .. } => {
            let producers = client.producers(std::slice::from_ref(&partition), None).await?;
            let open = producers.iter().find(|each| each.transaction_start == Some(Offset(start)));
            let open = open.with_context(|| {
                format!("no open transaction begins at offset {start} of {partition}; describe-producers shows those that do")
            })?;
            (open.writer, open.coordinator_epoch)
        }
        Abort {
            producer_id: Some(id @ 0..),
            producer_epoch: Some(epoch @ 0..),
            coordinator_epoch: Some(coordinator),
            ..
        } => (Writer { id: ProducerId(id), epoch: ProducerEpoch(epoch) }, coordinator),
        _ => bail!(
            "name the transaction by --start-offset, or by all of --producer-id, --producer-epoch and --coordinator-epoch"
        ),
    };
    Ok(client.abort_transaction(&partition, writer, coordinator_epoch).await?)
}

fn or_none(value: Option<impl Display>) -> String {
    value.map_or("None".into(), |value| value.to_string())
}

fn row<const N: usize>(cells: [&dyn Display; N]) -> [String; N] {
    cells.map(|cell| {
        printable(cell.to_string().as_bytes()).replace('\t', "\\t").replace('\n', "\\n")
    })
}

//! The logs on brokers' disks: their sizes, a look into them, and cutting off their start.

use zooka_records::{BatchError, Record, batches};
use zooka_types::{BrokerId, ErrorCode, Offset, TopicName, TopicPartition};
use zooka_wire::convert::topic_name;
use zooka_wire::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use zooka_wire::messages::describe_log_dirs_request::DescribableLogDirTopic;
use zooka_wire::messages::fetch_request::{FetchPartition, FetchTopic};
use zooka_wire::messages::{DeleteRecordsRequest, DescribeLogDirsRequest, FetchRequest};

use crate::error::{check, check_at_leader, outcome};
use crate::metadata::{indexes_by_topic, name_from_wire};
use crate::{Client, Error, Outcomes, Result, Target};

#[derive(Debug, Clone)]
pub struct LogDir {
    pub path: String,
    /// Why the directory is offline.
    pub error: Option<ErrorCode>,
    /// Sorted by partition.
    pub replicas: Vec<ReplicaLog>,
}

#[derive(Debug, Clone)]
pub struct ReplicaLog {
    pub partition: TopicPartition,
    pub bytes: u64,
    pub offset_lag: i64,
    /// A copy that is on its way from another directory of the same broker.
    pub is_future: bool,
}

impl Client {
    pub async fn log_dirs(&mut self, broker: BrokerId) -> Result<Vec<LogDir>> {
        self.log_dirs_of(broker, None).await
    }

    /// With only the replicas of `partitions`, if that is given.
    pub async fn log_dirs_of(
        &mut self,
        broker: BrokerId,
        partitions: Option<&[TopicPartition]>,
    ) -> Result<Vec<LogDir>> {
        let topic = |(name, indexes): (TopicName, _)| {
            DescribableLogDirTopic::default().with_topic(topic_name(&name)).with_partitions(indexes)
        };
        let topics = partitions.map(|all| indexes_by_topic(all).into_iter().map(topic).collect());
        let request = DescribeLogDirsRequest::default().with_topics(topics);
        let target = Target::Broker(broker);
        let response = self.retrying(async |client| client.call(target, &request, 4).await).await?;
        check(response.error_code, None, format_args!("the directories of broker {broker}"))?;
        let dirs = response.results.into_iter().map(|dir| {
            let mut replicas = Vec::new();
            for topic in dir.topics {
                let name = name_from_wire(&topic.name)?;
                replicas.extend(topic.partitions.iter().map(|log| ReplicaLog {
                    partition: name.partition(log.partition_index),
                    bytes: log.partition_size.try_into().unwrap_or(0),
                    offset_lag: log.offset_lag,
                    is_future: log.is_future_key,
                }));
            }
            replicas.sort_by(|a, b| a.partition.cmp(&b.partition));
            let error = ErrorCode::check(dir.error_code).err();
            Ok(LogDir { path: dir.log_dir.to_string(), error, replicas })
        });
        dirs.collect()
    }

    /// Shows `look` the records of one fetch of about `max_bytes`, from `from` on. It gives the
    /// offset at which the next fetch begins.
    pub async fn sample(
        &mut self,
        partition: &TopicPartition,
        from: Offset,
        max_bytes: i32,
        mut look: impl FnMut(Record),
    ) -> Result<Offset> {
        let wanted = FetchPartition::default()
            .with_partition(partition.index)
            .with_fetch_offset(from.0)
            .with_partition_max_bytes(max_bytes);
        let topic = FetchTopic::default().with_topic(topic_name(&partition.topic));
        let request =
            FetchRequest::default().with_topics(vec![topic.with_partitions(vec![wanted])]);
        let fetched = self.retrying(async |client| {
            client.find_leaders([partition]).await?;
            let leader = client.cluster.leader(partition)?.clone();
            let topics = client.call_at(&leader, &request, 12).await?.responses;
            let data = topics.into_iter().flat_map(|topic| topic.partitions).next();
            let data = data.unwrap_or_default();
            check_at_leader(data.error_code, None, partition)?;
            Ok(data.records.unwrap_or_default())
        });
        let (bytes, mut scratch, mut next) = (fetched.await?, Vec::new(), from);
        let walked = batches(&bytes).try_for_each(|batch| {
            let batch = batch?;
            next = next.max(batch.header.next_offset());
            for record in batch.records(&mut scratch)?.filter(|_| !batch.header.is_control()) {
                let record = record?;
                if record.offset >= from {
                    look(record);
                }
            }
            Ok::<_, BatchError>(())
        });
        walked.map(|()| next).map_err(|error| Error::Unreadable(format!("{partition}: {error}")))
    }

    /// Deletes the records before each offset, where -1 is the high watermark. It gives where
    /// each log now starts.
    pub async fn delete_records(
        &mut self,
        before: &[(TopicPartition, i64)],
    ) -> Result<Outcomes<Offset>> {
        let mut outcomes = Outcomes::new();
        let finished = self.retrying(async |client| client.cut_logs(before, &mut outcomes).await);
        match finished.await {
            Err(Error::Refused(error)) => {
                for (partition, _) in before {
                    outcomes.entry(partition.clone()).or_insert_with(|| Err(error.clone()));
                }
            }
            other => other?,
        }
        Ok(outcomes)
    }

    /// One try for each partition that has no outcome yet.
    async fn cut_logs(
        &mut self,
        before: &[(TopicPartition, i64)],
        outcomes: &mut Outcomes<Offset>,
    ) -> Result<()> {
        self.find_leaders(before.iter().map(|(partition, _)| partition)).await?;
        for (absent, _) in before.iter().filter(|(each, _)| self.cluster.partition(each).is_none())
        {
            outcomes.insert(absent.clone(), Err(ErrorCode::UnknownTopicOrPartition.into()));
        }
        let open = before.iter().filter(|(partition, _)| !outcomes.contains_key(partition));
        let (requests, mut left) = self.cluster.by_leader(open.map(|(partition, offset)| {
            let wanted = DeleteRecordsPartition::default().with_partition_index(partition.index);
            (partition, wanted.with_offset(*offset))
        }));
        for (leader, topics) in requests {
            let topics = topics.into_iter().map(|(name, partitions)| {
                DeleteRecordsTopic::default()
                    .with_name(topic_name(&name))
                    .with_partitions(partitions)
            });
            let request = DeleteRecordsRequest::default()
                .with_topics(topics.collect())
                .with_timeout_ms(self.timeout_ms());
            for topic in self.call_at(&leader, &request, 2).await?.topics {
                let name = name_from_wire(&topic.name)?;
                for result in topic.partitions {
                    let partition = name.partition(result.partition_index);
                    match check_at_leader(result.error_code, None, &partition) {
                        Err(error) if error.may_pass() => left = Err(error),
                        _ => {
                            let start = Offset(result.low_watermark);
                            let outcome = outcome(result.error_code, None).map(|()| start);
                            outcomes.insert(partition, outcome);
                        }
                    }
                }
            }
        }
        left
    }
}

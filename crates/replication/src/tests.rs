//! Three replicas on disks in memory, with the test in the controller's and the network's place.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use zooka_log::{LogConfig, LogDir, MemoryDisk, OpenFiles};
use zooka_records::{
    Batch, BatchBuilder, Compression, MessageSet, OldFormat, ProduceRules, check_internal,
};
use zooka_types::*;

use crate::*;

const LAG_MAX: Duration = Duration::from_secs(30);

struct Trio {
    replicas: Vec<Replica>,
    now: Now,
    state: LeaderAndIsr,
    _dirs: Vec<LogDir>,
}

fn ids(ids: &[usize]) -> Vec<BrokerId> {
    ids.iter().map(|id| BrokerId(*id as i32)).collect()
}

fn code(failure: Failure) -> ErrorCode {
    match failure {
        Failure::Refused(error) => error.code,
        Failure::Storage(error) => panic!("{error}"),
    }
}

impl Trio {
    /// Replica 0 leads, all are in sync, and the minimum ISR is 2.
    fn new(config: LogConfig) -> Trio {
        let now = Now { time: Time(0), wall: Timestamp(1) };
        let config = Arc::new(config);
        let mut trio =
            Trio { replicas: vec![], now, state: LeaderAndIsr::default(), _dirs: vec![] };
        for id in ids(&[0, 1, 2]) {
            let dir = LogDir::open(MemoryDisk::new(), Path::new("/d"), OpenFiles::new(9)).unwrap();
            dir.load(None, &|_| config.clone(), now.wall).unwrap();
            let partition = TopicName::new("t").unwrap().partition(0);
            let log = dir.create(partition, None, config.clone(), now.wall).unwrap();
            let flush_before_ack = FlushBeforeAck::Auto;
            let policy = Policy { min_isr: 2, unclean_election: false, flush_before_ack };
            trio.replicas.push(Replica::new(id, log, Offset(0), policy));
            trio._dirs.push(dir);
        }
        trio.elect(0, &[0, 1, 2]);
        trio
    }

    fn role(&self) -> PartitionRole {
        PartitionRole {
            partition: self.replicas[0].log.partition().clone(),
            topic_id: None,
            state: self.state.clone(),
            assignment: Assignment::settled(ids(&[0, 1, 2])),
            is_new: false,
        }
    }

    fn elect(&mut self, leader: usize, isr: &[usize]) {
        self.state.leader = Some(BrokerId(leader as i32));
        self.state.leader_epoch = self.state.leader_epoch.next();
        self.state.partition_epoch = self.state.partition_epoch.next();
        self.state.isr = ids(isr);
        let role = self.role();
        for replica in &mut self.replicas {
            replica.assume(&role, self.now).unwrap();
        }
    }

    fn leader(&mut self) -> &mut Replica {
        &mut self.replicas[self.state.leader.unwrap().0 as usize]
    }

    fn write(&mut self, acks: Acks, lease_holds: bool) -> Result<Receipt, ErrorCode> {
        let now = self.now;
        let mut builder = BatchBuilder::new(Compression::None);
        builder.push(now.wall, None, Some(b"v"));
        let mut bytes = builder.finish();
        let batch = check_internal(&mut bytes, &ProduceRules::default(), now.wall).unwrap();
        self.leader().append(batch, acks, lease_holds, now).map(|done| done.1).map_err(code)
    }

    fn fetch(&mut self, follower: usize) {
        let now = self.now;
        let at = self.replicas[follower].fetch_position().unwrap();
        let fetch = FollowerFetch {
            id: BrokerId(follower as i32),
            broker_epoch: Some(BrokerEpoch(7)),
            log_start: at.log_start,
            log_end: at.offset,
        };
        let request = ReadRequest {
            reader: Reader::Follower { fetch, is_fresh: true },
            offset: at.offset,
            leader_epoch: Some(at.leader_epoch),
            last_epoch: at.last_epoch,
            max_bytes: 1 << 20,
            at_least_one_batch: true,
        };
        let read = self.leader().read(&request, now.time).unwrap();
        let bytes = read.records.map(|slice| slice.read().unwrap()).unwrap_or_default();
        let high_watermark = self.leader().high_watermark();
        let reply = match read.diverging {
            Some((epoch, end)) => LeaderReply::Diverging(epoch, end),
            None => LeaderReply::Records { bytes: &bytes, high_watermark, log_start: Offset(0) },
        };
        self.replicas[follower].follow(&at, reply, now).unwrap();
    }

    /// Runs the sync that the replica has requested, and returns whether there was one.
    fn run_sync(&mut self, index: usize) -> bool {
        let replica = &mut self.replicas[index];
        let Some(job) = replica.log.sync_job(self.now.wall) else { return false };
        replica.log.synced(job.run()).unwrap();
        replica.advance(self.now.time);
        true
    }

    fn set_policy(&mut self, min_isr: usize, flush_before_ack: FlushBeforeAck) {
        for replica in &mut self.replicas {
            replica.policy = Policy { min_isr, flush_before_ack, ..replica.policy };
        }
    }

    fn catch_up(&mut self, follower: usize) {
        (0..4).for_each(|_| self.fetch(follower));
    }

    fn pass(&mut self, span: Duration) {
        self.now.time = self.now.time + span;
        let now = self.now.time;
        self.leader().drop_laggards(LAG_MAX, now);
        self.leader().advance(now);
    }

    fn answer(&mut self, proposal: &IsrProposal, verdict: Result<(), ErrorCode>) {
        let answer = verdict.map(|()| {
            self.state.isr = proposal.isr.iter().map(|member| member.0).collect();
            self.state.partition_epoch = self.state.partition_epoch.next();
            self.state.clone()
        });
        let now = self.now.time;
        self.leader().proposal_answered(proposal, answer, now);
    }

    fn epochs(&self, replica: usize) -> Vec<i32> {
        let log = &self.replicas[replica].log;
        (0..log.end_offset().0).map(|at| log.epoch_at(Offset(at)).unwrap().0).collect()
    }
}

#[test]
fn a_silent_follower_delays_acks_until_the_controller_agrees_to_drop_it() {
    let mut trio = Trio::new(LogConfig::default());
    let write = trio.write(Acks::All, true).unwrap();
    trio.catch_up(1);
    trio.pass(LAG_MAX * 2);
    let proposal = trio.leader().take_proposal().unwrap();
    assert_eq!(proposal.isr, [(BrokerId(0), None), (BrokerId(1), None)]);
    trio.answer(&proposal, Err(ErrorCode::NetworkException));
    assert_eq!(trio.leader().outcome(&write), None);
    assert_eq!(trio.leader().take_proposal().as_ref(), Some(&proposal));
    trio.answer(&proposal, Ok(()));
    assert_eq!(trio.leader().outcome(&write), Some(Ok(())));
}

/// As Apache Kafka leads a topic with an old message format.
#[test]
fn a_follower_advances_behind_a_leader_that_knows_no_epochs() {
    let mut trio = Trio::new(LogConfig::default());
    trio.write(Acks::All, true).unwrap();
    trio.fetch(1);
    let follower = &mut trio.replicas[1];
    let mut answer = |reply: LeaderReply<'_>| {
        let now = Now { time: Time(0), wall: Timestamp(1) };
        follower.follow(&follower.fetch_position().unwrap(), reply, now).unwrap();
        follower.fetch_position().map(|at| (at.offset.0, at.last_epoch)).unwrap()
    };
    assert_eq!(answer(LeaderReply::Range { start: Offset(0), end: Offset(3) }), (0, None));
    let mut builder = BatchBuilder::new(Compression::None);
    (0..3).for_each(|_| builder.push(Timestamp(1), None, Some(b"v")));
    let mut set = MessageSet::new(OldFormat::Timed, Offset(0), 1000);
    set.add(&Batch::first(&builder.finish()).unwrap().unwrap(), &mut Vec::new()).unwrap();
    let (bytes, zero) = (&set.into_bytes(), Offset(0));
    let records = LeaderReply::Records { bytes, high_watermark: zero, log_start: zero };
    assert_eq!(answer(records), (3, None));
    trio.elect(2, &[0, 1, 2]);
    assert_eq!(trio.replicas[1].fetch_position().unwrap().offset, Offset(0));
}

#[test]
fn a_follower_counts_from_the_moment_it_is_proposed() {
    let mut trio = Trio::new(LogConfig::default());
    trio.elect(0, &[0, 1]);
    trio.fetch(2);
    let proposal = trio.leader().take_proposal().unwrap();
    assert_eq!(proposal.isr[2], (BrokerId(2), Some(BrokerEpoch(7))));
    let write = trio.write(Acks::All, true).unwrap();
    trio.catch_up(1);
    trio.pass(Duration::from_secs(1));
    assert_eq!(trio.leader().outcome(&write), None);
    trio.answer(&proposal, Err(ErrorCode::IneligibleReplica));
    assert_eq!(trio.leader().outcome(&write), Some(Ok(())));
}

#[test]
fn a_withheld_proposal_is_forgotten_unless_it_was_sent_before() {
    for was_sent in [false, true] {
        let mut trio = Trio::new(LogConfig::default());
        trio.elect(0, &[0, 1]);
        trio.fetch(2);
        let proposal = trio.leader().take_proposal().unwrap();
        if was_sent {
            trio.answer(&proposal, Err(ErrorCode::NetworkException));
        }
        trio.leader().withhold_proposal(&proposal, Time(0));
        let write = trio.write(Acks::All, false).unwrap();
        trio.catch_up(1);
        trio.pass(Duration::from_secs(1));
        assert_eq!(trio.leader().outcome(&write).is_none(), was_sent);
    }
}

#[test]
fn a_follower_joins_under_constant_writes() {
    let mut trio = Trio::new(LogConfig::default());
    trio.leader().policy.min_isr = 1;
    trio.elect(0, &[0]);
    for _ in 0..3 {
        trio.write(Acks::All, true).unwrap();
        trio.fetch(1);
    }
    assert_eq!(trio.leader().take_proposal().unwrap().isr.len(), 2);
}

#[test]
fn below_the_minimum_isr_nothing_is_committed() {
    let mut trio = Trio::new(LogConfig::default());
    let write = trio.write(Acks::All, true).unwrap();
    trio.elect(0, &[0]);
    assert_eq!(trio.leader().outcome(&write), Some(Err(ErrorCode::NotEnoughReplicasAfterAppend)));
    assert_eq!(trio.write(Acks::All, true).err(), Some(ErrorCode::NotEnoughReplicas));
    trio.write(Acks::Leader, true).unwrap();
    assert_eq!(trio.leader().high_watermark(), Offset(0));
}

#[test]
fn a_lapsed_lease_allows_only_writes_that_the_whole_isr_fetches() {
    let mut trio = Trio::new(LogConfig::default());
    assert_eq!(trio.write(Acks::Leader, false).err(), Some(ErrorCode::NotLeaderOrFollower));
    let write = trio.write(Acks::All, false).unwrap();
    trio.catch_up(1);
    trio.catch_up(2);
    assert_eq!(trio.leader().outcome(&write), Some(Ok(())));
    trio.leader().policy.unclean_election = true;
    assert_eq!(trio.write(Acks::All, false).err(), Some(ErrorCode::NotLeaderOrFollower));
}

#[test]
fn logs_that_diverged_over_quick_elections_converge() {
    let mut trio = Trio::new(LogConfig::default());
    let lost = trio.write(Acks::All, true).unwrap();
    for leader in [1, 0, 1] {
        trio.elect(leader, &[0, 1]);
        trio.write(Acks::All, true).unwrap();
    }
    assert_eq!((trio.epochs(0), trio.epochs(1)), (vec![1, 3], vec![2, 4]));
    trio.catch_up(0);
    assert_eq!(trio.epochs(0), [2, 4]);
    trio.elect(0, &[0, 1]);
    trio.catch_up(1);
    assert_eq!(trio.leader().outcome(&lost), Some(Err(ErrorCode::NotLeaderOrFollower)));
}

#[test]
fn with_flush_messages_the_sync_comes_before_the_ack() {
    let mut trio = Trio::new(LogConfig { flush_messages: Some(1), ..LogConfig::default() });
    let write = trio.write(Acks::Leader, true).unwrap();
    assert_eq!(trio.leader().outcome(&write), None);
    let done = trio.leader().log.sync_job(Timestamp(1)).unwrap().run();
    trio.leader().log.synced(done).unwrap();
    assert_eq!(trio.leader().outcome(&write), Some(Ok(())));
}

#[test]
fn auto_syncs_acks_all_writes_only_while_the_isr_has_one_member() {
    let mut trio = Trio::new(LogConfig::default());
    trio.set_policy(1, FlushBeforeAck::Auto);
    let replicated = trio.write(Acks::All, true).unwrap();
    [1, 2].into_iter().for_each(|follower| trio.catch_up(follower));
    assert_eq!(trio.leader().outcome(&replicated), Some(Ok(())));
    assert!(!trio.run_sync(0));

    // The write is pending while the ISR shrinks to the leader.
    let pending = trio.write(Acks::All, true).unwrap();
    trio.pass(LAG_MAX * 2);
    let proposal = trio.leader().take_proposal().unwrap();
    trio.answer(&proposal, Ok(()));
    assert_eq!(trio.leader().isr(), ids(&[0]));
    assert_eq!(trio.leader().outcome(&pending), None);
    assert_eq!(trio.leader().high_watermark(), Offset(1));
    assert!(trio.run_sync(0));
    assert_eq!(trio.leader().outcome(&pending), Some(Ok(())));

    let unsynced = trio.write(Acks::Leader, true).unwrap();
    assert_eq!(trio.leader().outcome(&unsynced), Some(Ok(())));
    assert_eq!(trio.leader().high_watermark(), Offset(3));
    assert!(!trio.run_sync(0));
}

#[test]
fn auto_syncs_inherited_records_when_a_follower_becomes_the_only_isr_member() {
    let mut trio = Trio::new(LogConfig::default());
    trio.set_policy(1, FlushBeforeAck::Auto);
    trio.write(Acks::All, true).unwrap();
    [1, 2, 1].into_iter().for_each(|follower| trio.catch_up(follower));
    trio.elect(1, &[1]);
    assert!(trio.run_sync(1));
    assert_eq!(trio.leader().log.synced_offset(), Offset(1));
}

#[test]
fn always_syncs_on_leader_and_followers_and_never_on_neither() {
    let mut trio = Trio::new(LogConfig::default());
    trio.set_policy(2, FlushBeforeAck::Always);
    let write = trio.write(Acks::All, true).unwrap();
    for follower in [1, 2] {
        trio.fetch(follower);
        assert_eq!(trio.replicas[follower].durable_end(), Offset(0));
        assert!(trio.run_sync(follower));
        assert_eq!(trio.replicas[follower].durable_end(), Offset(1));
        trio.fetch(follower);
    }
    assert_eq!(trio.leader().outcome(&write), None);
    assert!(trio.run_sync(0));
    assert_eq!(trio.leader().outcome(&write), Some(Ok(())));

    trio.set_policy(1, FlushBeforeAck::Never);
    trio.elect(0, &[0]);
    let write = trio.write(Acks::All, true).unwrap();
    assert_eq!(trio.leader().outcome(&write), Some(Ok(())));
    assert!(!trio.run_sync(0));
}

#[test]
fn auto_syncs_on_the_follower_that_a_reassignment_makes_the_only_replica() {
    let mut trio = Trio::new(LogConfig::default());
    trio.state.leader_epoch = trio.state.leader_epoch.next();
    let (mut role, now) = (trio.role(), trio.now);
    role.assignment.removing = ids(&[0, 2]);
    trio.replicas.iter_mut().for_each(|replica| replica.assume(&role, now).unwrap());
    trio.write(Acks::All, true).unwrap();
    [1, 2].into_iter().for_each(|follower| trio.fetch(follower));
    assert_eq!([0, 1, 2].map(|index| trio.run_sync(index)), [false, true, false]);
}

#[test]
fn compaction_stops_at_a_follower_that_is_catching_up_until_it_goes_idle() {
    let mut trio = Trio::new(LogConfig { compacts: true, ..LogConfig::default() });
    trio.elect(0, &[0, 1]);
    trio.write(Acks::All, true).unwrap();
    trio.catch_up(1);
    let now = trio.now.time;
    assert_eq!(trio.leader().get_compaction_limit(now), Offset(1));
    trio.fetch(2);
    assert_eq!(trio.leader().get_compaction_limit(now), Offset(0));
    assert_eq!(trio.leader().get_compaction_limit(now + Duration::from_secs(300)), Offset(1));
    trio.fetch(2);
    assert_eq!(trio.leader().get_compaction_limit(now), Offset(1));
}

#[test]
fn a_follower_copies_a_compacted_log_again_only_if_tombstones_may_have_expired() {
    let hour = Duration::from_secs(3600);
    // The next batch's offset, the last record's age, a copy in progress, the log end offset after.
    let cases = [
        ("an old log, no gap", 1, 24 * hour, false, 2),
        ("a recent log, a gap", 5, hour, false, 6),
        ("an old log, a gap", 5, 24 * hour, false, 0),
        ("a throttled copy of old records, a gap", 5, 24 * hour, true, 6),
    ];
    for (name, base_offset, record_age, is_copying, expected_end) in cases {
        let mut trio = Trio::new(LogConfig { compacts: true, ..LogConfig::default() });
        let (mut now, follower) = (trio.now, &mut trio.replicas[1]);
        let mut receive = |base_offset: Option<i64>, high_watermark, now: Now| {
            let mut builder = BatchBuilder::new(Compression::None);
            builder.push(now.wall, Some(b"k"), Some(b"v"));
            let mut bytes = builder.finish();
            bytes[..8].copy_from_slice(&base_offset.unwrap_or_default().to_be_bytes());
            let bytes = if base_offset.is_some() { &bytes[..] } else { &[] };
            let (high_watermark, log_start) = (Offset(high_watermark), Offset(0));
            let reply = LeaderReply::Records { bytes, high_watermark, log_start };
            follower.follow(&follower.fetch_position().unwrap(), reply, now).unwrap();
            follower.log.end_offset()
        };
        receive(Some(0), if is_copying { 9 } else { 1 }, now);
        if !is_copying {
            receive(None, 1, now);
        }
        (now.time, now.wall) = (now.time + hour, now.wall + record_age);
        assert_eq!(receive(Some(base_offset), 9, now), Offset(expected_end), "{name}");
    }
}

#[test]
fn a_log_with_lost_records_ranks_between_a_complete_and_a_lagging_one() {
    let mut trio = Trio::new(LogConfig::default());
    for _ in 0..5 {
        trio.write(Acks::All, true).unwrap();
    }
    [1, 2, 1].into_iter().for_each(|follower| trio.catch_up(follower));
    trio.replicas[1].refetch_from = Some(Offset(2));
    let ends = [0, 1].map(|index| trio.replicas[index].get_election_log_end().0);
    assert_eq!(ends, [Offset(5), Offset(4)]);
    assert_eq!(trio.replicas[1].fetch_position().unwrap().offset, Offset(2));
}

#[test]
fn stale_commands_are_fenced_even_after_a_stop() {
    let mut trio = Trio::new(LogConfig::default());
    let (old, now) = (trio.role(), trio.now);
    trio.elect(1, &[0, 1]);
    let replica = &mut trio.replicas[0];
    assert_eq!(replica.stop(Some(old.state.leader_epoch)), Err(ErrorCode::FencedLeaderEpoch));
    assert_eq!(replica.stop(None), Ok(()));
    assert_eq!(replica.assume(&old, now).map_err(code), Err(ErrorCode::StaleControllerEpoch));
    let current = trio.role();
    assert!(trio.replicas[0].assume(&current, now).is_ok());
}

#[test]
fn a_replica_that_missed_its_topics_deletion_gives_way_to_the_new_topic() {
    let mut trio = Trio::new(LogConfig::default());
    let old = PartitionRole { topic_id: Some(Uuid([1; 16])), ..trio.role() };
    let new = PartitionRole { topic_id: Some(Uuid([2; 16])), is_new: true, ..trio.role() };
    let follower = &mut trio.replicas[1];
    follower.log.set_topic_id(Uuid([1; 16])).unwrap();
    assert!(follower.has_role() && follower.is_left_behind(&new));
    assert!(!follower.is_left_behind(&old));
    assert!(!follower.is_left_behind(&PartitionRole { is_new: false, ..new }));
}

#[test]
fn records_without_a_topic_id_are_not_taken_for_a_new_replicas() {
    let mut trio = Trio::new(LogConfig::default());
    trio.write(Acks::All, true).unwrap();
    let new = PartitionRole { topic_id: Some(Uuid([2; 16])), is_new: true, ..trio.role() };
    trio.replicas.iter_mut().for_each(|replica| replica.stop(None).unwrap());
    assert!(trio.replicas[0].is_left_behind(&new));
    assert!(!trio.replicas[1].is_left_behind(&new), "it is empty");
    assert!(!trio.replicas[0].is_left_behind(&PartitionRole { is_new: false, ..new }));
}

#[test]
fn an_earlier_topics_stop_does_not_fence_a_log_that_had_no_topic_id() {
    let mut trio = Trio::new(LogConfig::default());
    let (new, now) = (PartitionRole { topic_id: Some(Uuid([2; 16])), ..trio.role() }, trio.now);
    trio.replicas[0].stop(Some(LeaderEpoch(9))).unwrap();
    trio.replicas[0].assume(&new, now).unwrap();
    assert!(trio.replicas[0].is_leader());
}

//! The partition count of an internal topic, which must never change: a coordinator finds a key's
//! records by the key's hash modulo that count.

use zooka_znodes::Stat;

/// The count from before the last edit of the topic's znode. `None` unless that znode was edited
/// after the creation of its `partitions` znode, whose children are `partition_names`.
pub fn find_original_partition_count(
    topic_stat: &Stat,
    partitions_stat: Option<Stat>,
    partition_names: &[String],
) -> Option<i32> {
    partitions_stat.filter(|partitions| partitions.czxid < topic_stat.mzxid)?;
    partition_names.iter().flat_map(|name| name.parse::<i32>()).max()?.checked_add(1)
}

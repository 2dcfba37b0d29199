use std::hash::{DefaultHasher, Hasher};

use crate::{Count, Counters, run};

#[test]
fn hundreds_of_clusters_keep_their_promises() {
    let mut total = Counters::default();
    for seed in 0..300 {
        let report = run(seed, None);
        assert_eq!(
            report.violation, None,
            "replay it with `cargo run -p zooka-sim --example simulate -- --replay {seed}`"
        );
        total += &report.counters;
    }
    // A run that provokes nothing would pass every check.
    let unseen: Vec<_> = Count::ALL.iter().filter(|count| total[**count] == 0).collect();
    assert!(unseen.is_empty(), "{unseen:?} never happened:\n{total}");
}

#[test]
fn a_seed_replays_exactly() {
    let traced = |seed| {
        let mut hasher = DefaultHasher::new();
        let report = run(seed, Some(&mut |line| hasher.write(line.to_string().as_bytes())));
        (hasher.finish(), report.counters)
    };
    let mut previous = None;
    for seed in 0..15 {
        let (hash, counters) = traced(seed);
        assert_eq!(traced(seed), (hash, counters.clone()), "seed {seed}");
        assert_eq!(run(seed, None).counters, counters, "tracing changes seed {seed}");
        assert_ne!(previous.replace(hash), Some(hash));
    }
}

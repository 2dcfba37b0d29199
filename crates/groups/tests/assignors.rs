use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zooka_groups::{Assignor, Candidate, Partitions, Topic};
use zooka_types::Uuid;

fn topics(sizes: impl IntoIterator<Item = i32>) -> Vec<Topic> {
    let topic = |(partitions, id): (i32, u128)| Topic { id: Uuid(id.to_be_bytes()), partitions };
    sizes.into_iter().zip(1..).map(topic).collect()
}

/// Member `n` has subscription `n`, or the last one.
fn assign(by: Assignor, subscriptions: &[Vec<Topic>], previous: &[Partitions]) -> Vec<Partitions> {
    let members = previous.iter().enumerate().map(|(place, previous)| Candidate {
        subscription: place.min(subscriptions.len() - 1),
        previous,
    });
    by.assign(subscriptions, &Vec::from_iter(members))
}

fn moved(before: &[Partitions], after: &[Partitions]) -> usize {
    before.iter().zip(after).map(|(before, after)| before.difference(after).count()).sum()
}

#[test]
fn range_splits_topics_of_one_size_alike() {
    let shares = assign(Assignor::Range, &[topics([5, 5, 1])], &vec![Partitions::new(); 2]);
    let indexes = |member: usize| Vec::from_iter(shares[member].iter().map(|(_, index)| *index));
    assert_eq!((indexes(0), indexes(1)), (vec![0, 1, 2, 0, 1, 2, 0], vec![3, 4, 3, 4]));
}

#[test]
fn uniform_moves_only_the_newcomers_share_of_100_000_partitions() {
    let all = [topics([100; 1000])];
    let mut before = assign(Assignor::Uniform, &all, &vec![Partitions::new(); 2000]);
    assert!(before.iter().all(|share| share.len() == 50));
    before.push(Partitions::new());
    let after = assign(Assignor::Uniform, &all, &before);
    assert!(after.iter().all(|share| (49..=50).contains(&share.len())));
    assert_eq!((moved(&before, &after), after[2000].len()), (49, 49));
}

#[test]
fn any_subscriptions_are_covered_once_and_uniform_is_even_and_stays_put() {
    for seed in 0..300 {
        let random = &mut StdRng::seed_from_u64(seed);
        let all = topics((0..5).map(|_| random.random_range(1..12)));
        let mut shares = vec![Partitions::new(); random.random_range(1..8)];
        for assignor in [Assignor::Uniform, Assignor::Range, Assignor::Uniform] {
            let mut some = || all.iter().copied().filter(|_| random.random_bool(0.6)).collect();
            let wanted: Vec<Vec<Topic>> = shares.iter().map(|_| some()).collect();
            shares = assign(assignor, &wanted, &shares);
            for topic in &all {
                let readers = || (0..shares.len()).filter(|at| wanted[*at].contains(topic));
                let least = readers().map(|at| shares[at].len()).min();
                for partition in (0..topic.partitions).map(|index| (topic.id, index)) {
                    let owners = (0..shares.len()).filter(|at| shares[*at].contains(&partition));
                    match (&Vec::from_iter(owners)[..], least) {
                        ([], None) => {}
                        (&[owner], Some(least)) if wanted[owner].contains(topic) => assert!(
                            assignor == Assignor::Range || shares[owner].len() <= least + 1,
                            "seed {seed}: {partition:?} should move"
                        ),
                        other => panic!("seed {seed}: {partition:?} has {other:?}"),
                    }
                }
            }
            assert_eq!(assign(assignor, &wanted, &shares), shares, "seed {seed}");
        }
    }
}

#[test]
fn the_limit_on_what_a_member_claims_counts_all_its_topics() {
    let topic = |name, count| (crate::driver::topic_id(name), vec![7; count]);
    let halves =
        |extra| zooka_groups::claimed(&[topic("t", 1 << 19), topic("u", (1 << 19) + extra)]);
    assert_eq!(halves(0_usize).unwrap().len(), 2);
    assert_eq!(halves(1).unwrap_err().code, zooka_types::ErrorCode::InvalidRequest);
}

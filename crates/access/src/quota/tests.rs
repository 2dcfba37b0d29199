use super::accounts::MAX_ACCOUNTS;
use super::*;

const WINDOWS: Windows = Windows {
    length: Duration::from_secs(1),
    burst: Duration::from_secs(10),
    mutation_burst: Duration::from_secs(11),
};

/// `path` is below `/config`, and `entries` reads `key=value key=value`.
fn set(quotas: &Quotas, path: &str, entries: &str) {
    let entries = entries.split(' ').filter_map(|pair| pair.split_once('='));
    let entries = entries.map(|(key, value)| (key.into(), value.into())).collect();
    quotas.configure(WINDOWS, [(ConfigEntity::from_relative_path(path).unwrap(), entries)], false);
}

/// The seconds that `user/client` owes after it.
fn spend(quotas: &Quotas, meter: Meter, sender: &str, amount: f64, at_seconds: u64) -> Option<u64> {
    let (user, client) = sender.split_once('/').unwrap();
    let quota = quotas.of(meter, user, client.as_bytes())?;
    Some(quotas.charge(quota, amount, Time(at_seconds * 1000)).as_secs())
}

#[test]
fn a_client_owes_the_time_of_what_it_sends_beyond_ten_seconds_worth() {
    let quotas = Quotas::default();
    set(&quotas, "clients/a", "producer_byte_rate=100");
    let write = |sender, bytes, at| spend(&quotas, Meter::Produce, sender, bytes, at);
    assert_eq!(write("u/a", 1000.0, 0), Some(0));
    assert_eq!(write("u/a", 500.0, 1), Some(4));
    assert_eq!(write("u/a", 1200.0, 1000), Some(2));
    assert_eq!(write("u/b", 9999.0, 0), None);
    assert!(quotas.of(Meter::Fetch, "u", b"a").is_none());
    set(&quotas, "clients/a", "producer_byte_rate=200");
    assert_eq!(write("u/a", 200.0, 1000), Some(0));
}

#[test]
fn the_narrowest_quota_wins_and_says_who_shares_it() {
    // Each with whether another user, and another client id, draw on the same account.
    let order = [
        ("users/u/clients/c", false, false),
        ("users/u/clients/<default>", false, false),
        ("users/u", false, true),
        ("users/<default>/clients/c", false, false),
        ("users/<default>/clients/<default>", false, false),
        ("users/<default>", false, true),
        ("clients/c", true, false),
        ("clients/<default>", true, false),
    ];
    let quotas = Quotas::default();
    for (rate, (path, ..)) in (1..).zip(order) {
        set(&quotas, path, &format!("producer_byte_rate={rate}"));
    }
    for (rate, (path, across_users, across_clients)) in (1..).zip(order) {
        let of = |user, client: &str| quotas.of(Meter::Produce, user, client.as_bytes()).unwrap();
        let own = of("u", "c");
        assert_eq!(own.rate, f64::from(rate), "{path}");
        assert_eq!(of("other", "c").account == own.account, across_users, "{path}");
        assert_eq!(of("u", "other").account == own.account, across_clients, "{path}");
        // A quota on another meter hides nothing.
        set(&quotas, path, "consumer_byte_rate=5 SCRAM-SHA-256=salt");
    }
    assert_eq!(quotas.metered.load(Ordering::Relaxed), 1 << Meter::Fetch as u8);
}

#[test]
fn request_time_waits_one_window_at_most_and_is_forgotten() {
    let quotas = Quotas::default();
    set(&quotas, "users/u", "request_percentage=0.5 controller_mutation_rate=2");
    assert_eq!(spend(&quotas, Meter::RequestTime, "u/a", 1e6, 0), Some(1));
    assert_eq!(spend(&quotas, Meter::RequestTime, "u/a", 0.0, 10), Some(0));
    assert_eq!(spend(&quotas, Meter::Mutations, "u/a", 222.0, 0), Some(100));
}

#[test]
fn an_address_has_its_own_rate_or_the_default() {
    let quotas = Quotas::default();
    let rate = |address: &str| quotas.of_address(address.parse().unwrap()).map(|quota| quota.rate);
    set(&quotas, "ips/127.0.0.2", "connection_creation_rate=3");
    assert_eq!((rate("::ffff:127.0.0.2"), rate("127.0.0.1")), (Some(3.0), None));
    set(&quotas, "ips/<default>", "connection_creation_rate=7");
    assert_eq!((rate("127.0.0.2"), rate("127.0.0.1")), (Some(3.0), Some(7.0)));
}

#[test]
fn ever_new_client_ids_fill_no_memory_and_harm_no_other_user() {
    let quotas = Quotas::default();
    set(&quotas, "users/<default>/clients/<default>", "producer_byte_rate=1");
    for number in 0..MAX_ACCOUNTS + 50 {
        spend(&quotas, Meter::Produce, &format!("u/{number}"), 5.0, 0);
    }
    assert_eq!(quotas.accounts.lock().full_at.len(), MAX_ACCOUNTS + 1);
    assert_eq!(spend(&quotas, Meter::Produce, "u/new", 0.0, 0), Some(240));
    assert_eq!(spend(&quotas, Meter::Produce, "other/new", 1.0, 0), Some(0));
    assert_eq!(spend(&quotas, Meter::Produce, "u/new", 0.0, 6), Some(0));
    assert_eq!(quotas.accounts.lock().full_at.len(), 2);
}

#[test]
fn a_zero_or_invalid_rate_is_always_exceeded_by_one_window() {
    let quotas = Quotas::default();
    set(&quotas, "users/<default>", "producer_byte_rate=1000000");
    for rate in ["0", "soon", "-1", "NaN"] {
        set(&quotas, "users/u", &format!("producer_byte_rate={rate}"));
        let quota = quotas.of(Meter::Produce, "u", b"c").unwrap();
        assert_eq!(quotas.owed(quota, Time(0)), Duration::from_secs(1), "{rate}");
    }
}

//! Runs many seeds on all cores, or replays one. See `docs/simulation.md`.

use std::cell::Cell;
use std::io::Write;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use clap::Parser;
use zooka_sim::{Counters, run};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

thread_local! {
    /// For the message of a panic, which aborts a release build.
    static SEED: Cell<u64> = const { Cell::new(0) };
}

/// Runs simulated clusters under seeded faults, and checks that they keep their promises.
#[derive(Parser)]
struct Options {
    /// How many seeds to run
    #[arg(long, default_value_t = 100_000)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Stop after this many failing seeds
    #[arg(long, default_value_t = 1)]
    failures: u64,
    /// [default: one for each core]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
    /// Run this seed alone, and print its trace
    #[arg(long, value_name = "SEED", conflicts_with_all = ["seeds", "from", "failures", "threads"])]
    replay: Option<u64>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let has_passed = options.replay.map_or_else(|| search(&options), replay);
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64) -> bool {
    let mut out = std::io::stdout().lock();
    // A reader such as `head` may leave early, and the exit code still tells the outcome.
    run(seed, Some(&mut |line| drop(writeln!(out, "{line}")))).violation.is_none()
}

fn search(options: &Options) -> bool {
    let explain = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        println!("seed {} fails: it panics", SEED.get());
        explain(panic);
    }));
    let (started, next, failures) = (Instant::now(), AtomicU64::new(0), AtomicU64::new(0));
    let work = || {
        let mut counters = Counters::default();
        while let index = next.fetch_add(1, Ordering::Relaxed)
            && index < options.seeds
            && failures.load(Ordering::Relaxed) < options.failures.max(1)
        {
            SEED.set(options.from.wrapping_add(index));
            let report = run(SEED.get(), None);
            counters += &report.counters;
            if let Some(violation) = report.violation {
                println!("seed {} fails: {violation}", SEED.get());
                failures.fetch_add(1, Ordering::Relaxed);
            }
        }
        counters
    };
    let threads = options.threads.or(std::thread::available_parallelism().ok());
    let mut total = Counters::default();
    std::thread::scope(|scope| {
        let workers: Vec<_> =
            (0..threads.map_or(1, usize::from)).map(|_| scope.spawn(work)).collect();
        for worker in workers {
            total += &worker.join().expect("no seed panics");
        }
    });
    print!("{total}");
    let has_passed = failures.into_inner() == 0;
    if has_passed {
        println!("{} seeds passed in {:.0?}", options.seeds, started.elapsed());
    } else {
        println!("pass --replay and a failing seed to see its trace");
    }
    has_passed
}

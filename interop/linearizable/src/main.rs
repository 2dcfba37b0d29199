//! Reads one register's history, and prints `linearizable`, `not linearizable` or `undecided`.
//!
//! A line is `CALLED RETURNED KIND EXPECTED VALUE VERSION`, with -1 for what does not apply or
//! is not known. The register starts with value 0 at version 0.

use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

#[derive(Clone)]
struct Register;

#[derive(Debug, Clone)]
enum Step {
    Wrote { expected: i64, value: i64, version: i64 },
    Refused { expected: i64 },
    Read { value: i64, version: i64 },
}

impl Model for Register {
    /// The value and its version.
    type State = (i64, i64);
    type Op = Step;
    type Metadata = ();

    fn init() -> (i64, i64) {
        (0, 0)
    }

    fn step(&(held, at): &(i64, i64), step: &Step) -> (bool, (i64, i64)) {
        match *step {
            Step::Wrote { expected, value, version } => {
                ([-1, at].contains(&expected) && [-1, at + 1].contains(&version), (value, at + 1))
            }
            Step::Refused { expected } => (![-1, at].contains(&expected), (held, at)),
            Step::Read { value, version } => ((value, version) == (held, at), (held, at)),
        }
    }
}

fn parse(line: &str) -> Option<Operation<Register>> {
    let words: Vec<&str> = line.split(' ').collect();
    let number = |place: usize| words.get(place)?.parse::<i64>().ok();
    let (expected, value, version) = (number(3)?, number(4)?, number(5)?);
    let op = match words[2] {
        "wrote" => Step::Wrote { expected, value, version },
        "refused" => Step::Refused { expected },
        "read" => Step::Read { value, version },
        _ => return None,
    };
    let (call_time, return_time) = (number(0)?, number(1)?);
    Some(Operation { client_id: None, call_time, return_time, op, metadata: None })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let text = std::io::read_to_string(std::io::stdin())?;
    let lines = text.lines().map(|line| parse(line).ok_or(format!("{line:?} is no operation")));
    let history = lines.collect::<Result<Vec<_>, _>>()?;
    let verdict = match check_operations_timeout(&history, Duration::from_secs(100)) {
        CheckResult::Ok => "linearizable",
        CheckResult::Illegal => "not linearizable",
        CheckResult::Unknown => "undecided",
    };
    println!("{verdict}");
    Ok(())
}

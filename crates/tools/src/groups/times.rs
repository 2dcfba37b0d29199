//! The two ways to name a time: ISO 8601's dates and its durations. Both give milliseconds.

use chrono::{DateTime, NaiveDateTime};
use regex_lite::Regex;

/// A time with no zone is in UTC.
pub fn datetime(text: &str) -> Result<i64, &'static str> {
    let text = text.trim().to_ascii_uppercase().replacen(' ', "T", 1);
    let zoned = DateTime::parse_from_str(&text, "%Y-%m-%dT%H:%M:%S%.f%#z").map(|at| at.naive_utc());
    let at = zoned.or_else(|_| text.parse::<NaiveDateTime>());
    let at =
        at.or(Err("write it like 2025-01-31T23:59:59.000, with Z or +01:00 after it if you like"))?;
    // Brokers give negative times other meanings.
    Ok(at.and_utc().timestamp_millis().max(0))
}

pub fn duration(text: &str) -> Result<i64, &'static str> {
    const FORM: &str = r"(?i)^P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?$";
    let parts = Regex::new(FORM).ok().and_then(|form| form.captures(text.trim()));
    let parts =
        parts.iter().flat_map(|parts| parts.iter().skip(1)).zip([86_400.0, 3600.0, 60.0, 1.0]);
    let seconds = parts.filter_map(|(part, unit)| Some(part?.as_str().parse::<f64>().ok()? * unit));
    let seconds = seconds.reduce(|a, b| a + b).ok_or("write it like P1DT2H30M5S, or PT30M")?;
    Ok((seconds * 1000.0).round() as i64)
}

#[test]
fn times_are_read_as_in_kafka() {
    let same = ["1970-01-02T00:00:00.5", "1970-01-02T01:00:00.500+01", "1970-01-02 00:00:00.500z"];
    assert_eq!(same.map(datetime), [Ok(86_400_500); 3]);
    assert_eq!(datetime("1970-01-01T00:00:00.000-05:30"), Ok(19_800_000));
    assert!(datetime("1970-02-30T00:00:00.000").is_err());
    assert_eq!(["P1DT1H1M1.5S", "pt30m"].map(duration), [Ok(90_061_500), Ok(1_800_000)]);
    assert!(["P", "PT", "P1M", "30m"].map(duration).iter().all(Result::is_err));
}

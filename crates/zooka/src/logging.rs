//! A server's log, on standard error: lines of text, or of JSON.

use std::{env, fmt};

use anyhow::{Context, bail};
use serde_json::{Map, Value};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

/// `ZOOKA_LOG` is a level, or a list such as `info,zooka_broker=debug`.
pub fn start() -> anyhow::Result<()> {
    let wanted = env::var("ZOOKA_LOG").unwrap_or_else(|_| "info".to_owned());
    let targets: Targets = wanted.parse().context("ZOOKA_LOG is not a level such as debug")?;
    let quiet = Targets::new()
        .with_target("openraft", LevelFilter::OFF)
        .with_default(targets.default_level().unwrap_or(LevelFilter::INFO))
        .with_targets(targets);
    let stderr = crate::output::open_streams()?;
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).log_internal_errors(false);
    let format = env::var("ZOOKA_LOG_FORMAT").unwrap_or_default();
    let lines = match format.trim().to_ascii_lowercase().as_str() {
        "" | "text" => lines.with_target(false).boxed(),
        "json" => lines.event_format(Json).boxed(),
        _ => bail!("ZOOKA_LOG_FORMAT is {format:?}; set it to text or json"),
    };
    tracing_subscriber::registry().with(lines).with(quiet).init();
    Ok(())
}

struct Json;

impl<S, N> FormatEvent<S, N> for Json
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<S, N>, mut out: Writer, event: &Event) -> fmt::Result {
        let (mut line, mut time) = (Map::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            line.insert(field.name().to_owned(), format!("{value:?}").into());
        });
        SystemTime.format_time(&mut Writer::new(&mut time))?;
        let about = event.metadata();
        let fixed =
            [("time", &*time), ("level", about.level().as_str()), ("target", about.target())];
        line.extend(fixed.map(|(name, text)| (name.to_owned(), text.into())));
        writeln!(out, "{}", Value::Object(line))
    }
}

//! `kafka-dump-log.sh`. It only reads, so it may be run on a live broker's files.

mod indexes;
mod offsets;
mod segment;
mod transactions;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::output::{self, printable};

#[derive(Debug, clap::Args)]
#[command(infer_long_args = true)]
pub struct Arguments {
    /// Files that end in .log, .index, .timeindex, .txnindex or .snapshot
    #[arg(long, value_name = "FILES", required = true, value_delimiter = ',', num_args = 1..)]
    files: Vec<PathBuf>,
    /// Show each record, and not only each batch
    #[arg(long)]
    deep_iteration: bool,
    /// Also show keys and values
    #[arg(long)]
    print_data_log: bool,
    /// Show keys and values as the records of __consumer_offsets
    #[arg(long)]
    offsets_decoder: bool,
    /// Show keys and values as the records of __transaction_state
    #[arg(long, conflicts_with = "offsets_decoder")]
    transaction_log_decoder: bool,
    /// Leave out each record's offset, time and sizes
    #[arg(long)]
    skip_record_metadata: bool,
    /// Read no more than this of a .log file
    #[arg(long, value_name = "BYTES")]
    max_bytes: Option<u64>,
    /// Check an index against its log, and print only what is wrong
    #[arg(long)]
    verify_index_only: bool,
    /// Check only that an index is well formed
    #[arg(long)]
    index_sanity_check: bool,
    /// Has no effect: batches of any size are read
    #[arg(long = "max-message-size", hide = true)]
    _max_message_size: Option<u64>,
    /// Print each batch, record or entry as a line of JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    fn shows_data(&self) -> bool {
        self.print_data_log || self.offsets_decoder || self.transaction_log_decoder
    }
}

/// Where a file's lines go.
struct Dump<'a> {
    arguments: &'a Arguments,
    out: &'a mut dyn Write,
    /// What is wrong with it, for standard error.
    faults: Vec<String>,
}

/// A name and a value. One that is `Null` is left out of text.
type Field = (&'static str, Value);

impl Dump<'_> {
    /// Words for people, which JSON goes without.
    fn say(&mut self, text: impl std::fmt::Display) -> io::Result<()> {
        match self.arguments.json {
            true => Ok(()),
            false => writeln!(self.out, "{}", printable(text.to_string().as_bytes())),
        }
    }

    fn row(&mut self, prefix: &str, fields: Vec<Field>) -> Result<()> {
        if self.arguments.json {
            return Ok(writeln!(self.out, "{}", output::to_json(&Value::from_iter(fields))?)?);
        }
        let texts = fields.into_iter().filter_map(|(name, value)| match value {
            Value::Null => None,
            Value::String(text) => Some(format!("{name}: {text}")),
            other => Some(format!("{name}: {other}")),
        });
        Ok(self.say(format_args!("{prefix}{}", Vec::from_iter(texts).join(" ")))?)
    }

    /// A number that may be absent, as Java prints it.
    fn optional(&self, number: Option<i64>) -> Value {
        match number {
            _ if self.arguments.json => json!(number),
            Some(number) => json!(format!("OptionalLong[{number}]")),
            None => json!("OptionalLong.empty"),
        }
    }

    fn file(&mut self, path: &Path) -> Result<()> {
        let file = File::open(path)?;
        self.say(format_args!("Dumping {}", path.display()))?;
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("log") => {
                self.say(format_args!("Log starting offset: {}", base_offset(path)?))?;
                let size = file.metadata()?.len();
                segment::dump(self, path, io::BufReader::new(file), size)
            }
            Some("index") => indexes::offsets(self, path),
            Some("timeindex") => indexes::times(self, path),
            Some("txnindex") => indexes::aborted(self, &std::fs::read(path)?),
            Some("snapshot") => indexes::producers(self, &std::fs::read(path)?),
            _ => {
                self.faults.push(format!("Ignoring unknown file {}", path.display()));
                Ok(())
            }
        }
    }
}

fn base_offset(path: &Path) -> Result<i64> {
    let stem = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
    stem.context("its name is not an offset; keep the name that the broker gave it")
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut out = output::stdout();
    for path in &arguments.files {
        let mut dump = Dump { arguments: &arguments, out: &mut out, faults: Vec::new() };
        let outcome = dump.file(path);
        dump.out.flush()?;
        dump.faults.iter().for_each(output::note);
        outcome.with_context(|| format!("cannot dump {path:?}"))?;
    }
    Ok(())
}

#[test]
fn damaged_files_are_dumped_as_far_as_they_are_sound() {
    use clap::{Args, FromArgMatches};
    use zooka_records::{Batch, Compression, MessageSet, OldFormat};
    let line = ["dump-log", "--files", "x", "--offsets-decoder"];
    let matches = Arguments::augment_args(clap::Command::new("")).get_matches_from(line);
    let arguments = Arguments::from_arg_matches(&matches).unwrap();
    let dump = |bytes: &[u8]| {
        let mut out = Vec::new();
        let mut dump = Dump { arguments: &arguments, out: &mut out, faults: Vec::new() };
        let _ = segment::dump(&mut dump, Path::new("0.log"), bytes, bytes.len() as u64);
        let _ = (indexes::aborted(&mut dump, bytes), indexes::producers(&mut dump, bytes));
        String::from_utf8(out).unwrap()
    };
    let key = zooka_groups::format::Key::Group("\x1b\u{9b}").encode();
    let mut batch = zooka_records::BatchBuilder::new(Compression::None);
    batch.push(zooka_types::Timestamp(5), Some(&key), None);
    let batch = batch.finish();
    let text = dump(&[&batch[..], &batch[..20]].concat());
    assert!(
        text.contains(r#"{"type":"2","data":{"group":"\u001b\u{9b}"}} payload: <DELETE>"#),
        "{text}"
    );
    assert!(text.contains("Found 20 invalid bytes at the end of 0.log"), "{text}");
    crate::damage::feed(&batch, |bytes| drop(dump(bytes)));

    for codec in [Compression::None, Compression::Lz4] {
        let mut batch = zooka_records::BatchBuilder::new(codec);
        (5..7).for_each(|time| batch.push(zooka_types::Timestamp(time), Some(&key), None));
        let mut set = MessageSet::new(OldFormat::Timed, zooka_types::Offset(0), 1000);
        set.add(&Batch::first(&batch.finish()).unwrap().unwrap(), &mut Vec::new()).unwrap();
        let set = set.into_bytes();
        let text = dump(&set);
        assert!(text.contains("| offset: 1 CreateTime: 6 keySize: 7 valueSize: -1"), "{text}");
        crate::damage::feed(&set, |bytes| drop(dump(bytes)));
    }
}

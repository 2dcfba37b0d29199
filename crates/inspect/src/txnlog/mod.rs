//! `zooka txnlog`: finds the files, and reads them in order.

mod print;

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use zooka_keeper::apache::{self, Files, LogReader};
use zooka_keeper::changes::Snapshot;
use zooka_keeper::{History, Logged};

use print::Printer;

const POLL: Duration = Duration::from_millis(100);
/// A write in progress looks like damage, but not for long.
const SETTLE_WITHIN: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A log such as log.148, a snapshot, or a data directory for all its logs
    #[arg(value_name = "FILE|DIR")]
    place: PathBuf,
    /// Print only this znode and those below it
    #[arg(long, value_name = "ZNODE", value_parser = znode)]
    path: Option<String>,
    /// Go on printing changes as they are written
    #[arg(long, short)]
    follow: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

fn znode(text: &str) -> Result<String, &'static str> {
    let path = Some(text.trim()).filter(|path| path.starts_with('/'));
    Ok(path.ok_or("a znode's path starts with a slash")?.trim_end_matches('/').to_owned())
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { place, path, follow, json } = arguments;
    let mut printer = Printer::new(path, json);
    let printed = print_place(&place, follow, &mut printer);
    printer.out.flush()?;
    printed
}

fn print_place(place: &Path, follow: bool, printer: &mut Printer) -> Result<()> {
    let cannot_read = || format!("cannot read {place:?}");
    let source = if place.is_dir() {
        if zooka_keeper::holds_data(place).with_context(cannot_read)? {
            Source::Keeper(Box::new(History::open(place)?))
        } else {
            let Some((_, first)) = Files::list(place)?.logs.into_iter().next() else {
                bail!(
                    "{place:?} holds no transaction log; name ZooKeeper's dataLogDir, the \
                     directory with zooka-keeper.log.*, or one file"
                );
            };
            Source::Apache { reader: LogReader::open(&first)?, in_turn: Some(first) }
        }
    } else {
        let mut start = Vec::new();
        let read = File::open(place).and_then(|file| file.take(8).read_to_end(&mut start));
        read.with_context(cannot_read)?;
        let is_compressed = place.extension().is_some_and(|end| end == "gz" || end == "snappy");
        if start == b"zooka-kl" {
            Source::Keeper(Box::new(History::open(place)?))
        } else if start.starts_with(b"ZKLG") {
            Source::Apache { reader: LogReader::open(place)?, in_turn: None }
        } else if start == b"zooka-ks" {
            return print_snapshot(zooka_keeper::read_snapshot(place)?, follow, printer);
        } else if start.starts_with(b"ZKSN") || is_compressed {
            return print_snapshot(apache::read_snapshot(place)?, follow, printer);
        } else {
            bail!(
                "{place:?} does not start as a log or snapshot of ZooKeeper or the keeper does; \
                 for a partition's log, use zooka dump-log"
            );
        }
    };
    source.print(follow, printer)
}

fn print_snapshot<E>(snapshot: Snapshot<E>, follow: bool, printer: &mut Printer) -> Result<()>
where
    anyhow::Error: From<E>,
{
    if follow {
        bail!("a snapshot does not grow; give --follow a log or its directory");
    }
    snapshot.entries.iter().try_for_each(|entry| printer.entry(entry))?;
    snapshot.damage.map_or(Ok(()), |damage| Err(damage.into()))
}

enum Source {
    Keeper(Box<History>),
    /// `in_turn` is the file being read, if the later ones beside it are to follow.
    Apache {
        reader: LogReader,
        in_turn: Option<PathBuf>,
    },
}

impl Source {
    fn print(mut self, follow: bool, printer: &mut Printer) -> Result<()> {
        let mut damaged_since = None;
        loop {
            match self.next(follow) {
                Ok(Some(logged)) => {
                    damaged_since = None;
                    printer.txn(&logged)?;
                    continue;
                }
                Ok(None) if follow => {}
                Ok(None) => return Ok(()),
                Err(damage) => {
                    let since = damaged_since.get_or_insert_with(Instant::now);
                    if !follow || since.elapsed() > SETTLE_WITHIN {
                        return Err(damage);
                    }
                }
            }
            printer.out.flush()?;
            std::thread::sleep(POLL);
        }
    }

    fn next(&mut self, follow: bool) -> Result<Option<Logged>> {
        let (reader, in_turn) = match self {
            Source::Keeper(history) => return Ok(history.next_txn()?),
            Source::Apache { reader, in_turn } => (reader, in_turn),
        };
        loop {
            if let Some(txn) = reader.next_txn()? {
                return Ok(Some(Logged::Applied(txn)));
            }
            let later = in_turn.as_deref().map(log_after).transpose()?.flatten();
            if later.is_none() && follow {
                return Ok(None);
            }
            // It may have grown before the later one was begun, or while its rest was checked.
            let rest = reader.check_rest_is_blank();
            if let Some(txn) = reader.next_txn()? {
                return Ok(Some(Logged::Applied(txn)));
            }
            rest?;
            let Some(later) = later else { return Ok(None) };
            *reader = LogReader::open(&later)?;
            *in_turn = Some(later);
        }
    }
}

fn log_after(file: &Path) -> Result<Option<PathBuf>> {
    let logs = Files::list(file.parent().unwrap_or(file))?.logs;
    let mut from_here = logs.into_iter().map(|(_, path)| path).skip_while(|path| path != file);
    from_here.next().ok_or_else(|| anyhow!("{file:?} was deleted while it was read; run again"))?;
    Ok(from_here.next())
}

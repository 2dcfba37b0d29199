//! `kafka-delete-records.sh`. As there, a partition that is refused leaves the exit code 0.

use std::path::PathBuf;

use anyhow::Result;
use zooka_types::ErrorCode;

use crate::connect::Admin;
use crate::files;
use crate::output::line;

#[derive(Debug, clap::Args)]
#[command(infer_long_args = true)]
pub struct Arguments {
    #[command(flatten)]
    admin: Admin,
    /// Like {"partitions":[{"topic":"t","partition":0,"offset":42}]}; offset -1 deletes all
    #[arg(long, value_name = "FILE")]
    offset_json_file: PathBuf,
}

#[derive(serde::Deserialize)]
struct Cut {
    topic: String,
    partition: i32,
    offset: i64,
}

impl files::Entry for Cut {
    const EXAMPLE: &str = r#"{"topic":"t","partition":0,"offset":42}"#;

    fn place(&self) -> (&str, i32) {
        (&self.topic, self.partition)
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let cuts = files::read(&arguments.offset_json_file, files::partitions::<Cut>)?;
    let cuts: Vec<_> = cuts.into_iter().map(|(partition, cut)| (partition, cut.offset)).collect();
    let outcomes = arguments.admin.client()?.delete_records(&cuts).await?;
    line("Executing records delete operation\nRecords delete operation completed:")?;
    for (partition, outcome) in outcomes {
        let result = match outcome {
            Ok(start) => format!("low_watermark: {start}"),
            Err(error) => match error.code {
                ErrorCode::OffsetOutOfRange => {
                    format!("error: {error}: the offset must be -1, or lie before the log's end")
                }
                ErrorCode::PolicyViolation => {
                    format!("error: {error}: cleanup.policy must include delete")
                }
                _ => format!("error: {error}"),
            },
        };
        line(format_args!("partition: {partition}\t{result}"))?;
    }
    Ok(())
}

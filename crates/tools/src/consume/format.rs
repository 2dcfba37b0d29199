//! A record as a line of output, as Kafka's default formatter writes it.

use std::io::Write;

use anyhow::{Context, Result, bail};
use zooka_admin::Consumed;

use crate::options::Options;
use crate::output::printable;

#[derive(Clone, Copy)]
enum Column {
    Timestamp,
    Partition,
    Offset,
    Headers,
    Key,
    Value,
}

#[derive(Clone, Copy)]
enum Decoder {
    Text,
    Short,
    Integer,
    Long,
    Double,
}

impl Decoder {
    fn new(options: &mut Options, option: &'static str) -> Result<Decoder> {
        let Some(class) = options.text(option) else { return Ok(Decoder::Text) };
        Ok(match class.trim().trim_start_matches("org.apache.kafka.common.serialization.") {
            "StringDeserializer" | "ByteArrayDeserializer" => Decoder::Text,
            "ShortDeserializer" => Decoder::Short,
            "IntegerDeserializer" => Decoder::Integer,
            "LongDeserializer" => Decoder::Long,
            "DoubleDeserializer" => Decoder::Double,
            _ => bail!(
                "{option} cannot be {class:?}; zooka has Kafka's String, ByteArray, Short, Integer, \
                 Long and Double deserializers"
            ),
        })
    }
}

pub struct RecordFormat {
    columns: Vec<Column>,
    column_separator: Vec<u8>,
    line_separator: Vec<u8>,
    headers_separator: Vec<u8>,
    null_literal: Vec<u8>,
    keys: Decoder,
    values: Decoder,
    headers: Decoder,
    /// A pipe or a file gets the bytes as they are.
    for_terminal: bool,
}

impl RecordFormat {
    pub fn new(mut options: Options, for_terminal: bool) -> Result<RecordFormat> {
        let mut columns = Vec::new();
        for (option, column) in [
            ("print.timestamp", Column::Timestamp),
            ("print.partition", Column::Partition),
            ("print.offset", Column::Offset),
            ("print.headers", Column::Headers),
            ("print.key", Column::Key),
            ("print.value", Column::Value),
        ] {
            columns
                .extend(options.flag(option, matches!(column, Column::Value))?.then_some(column));
        }
        let format = RecordFormat {
            columns,
            column_separator: options.bytes("key.separator", "\t"),
            line_separator: options.bytes("line.separator", "\n"),
            headers_separator: options.bytes("headers.separator", ","),
            null_literal: options.bytes("null.literal", "null"),
            keys: Decoder::new(&mut options, "key.deserializer")?,
            values: Decoder::new(&mut options, "value.deserializer")?,
            headers: Decoder::new(&mut options, "headers.deserializer")?,
            for_terminal,
        };
        options.finish();
        Ok(format)
    }

    pub fn write(&self, consumed: &Consumed, line: &mut Vec<u8>) -> Result<()> {
        for (position, column) in (1..).zip(&self.columns) {
            self.write_column(*column, consumed, line).with_context(|| {
                format!(
                    "offset {} of {} does not fit the deserializer",
                    consumed.record.offset, consumed.partition
                )
            })?;
            let is_last = position == self.columns.len();
            line.extend(if is_last { &self.line_separator } else { &self.column_separator });
        }
        Ok(())
    }

    fn write_column(&self, column: Column, consumed: &Consumed, line: &mut Vec<u8>) -> Result<()> {
        let record = &consumed.record;
        match column {
            Column::Timestamp if consumed.log_append_time => {
                write!(line, "LogAppendTime:{}", record.timestamp.0)?
            }
            Column::Timestamp => write!(line, "CreateTime:{}", record.timestamp.0)?,
            Column::Partition => write!(line, "Partition:{}", consumed.partition.index)?,
            Column::Offset => write!(line, "Offset:{}", record.offset)?,
            Column::Headers if record.headers().next().is_none() => line.extend(b"NO_HEADERS"),
            Column::Headers => {
                for (position, (key, value)) in record.headers().enumerate() {
                    if position > 0 {
                        line.extend(&self.headers_separator);
                    }
                    self.write_data(Decoder::Text, Some(key), line)?;
                    line.push(b':');
                    self.write_data(self.headers, value, line)?;
                }
            }
            Column::Key => self.write_data(self.keys, record.key, line)?,
            Column::Value => self.write_data(self.values, record.value, line)?,
        }
        Ok(())
    }

    fn write_data(&self, decoder: Decoder, data: Option<&[u8]>, line: &mut Vec<u8>) -> Result<()> {
        match (decoder, data) {
            (_, None) => line.extend(&self.null_literal),
            (Decoder::Text, Some(bytes)) if self.for_terminal => {
                line.extend(printable(bytes).bytes())
            }
            (Decoder::Text, Some(bytes)) => line.extend(bytes),
            (Decoder::Short, Some(bytes)) => {
                write!(line, "{}", i16::from_be_bytes(exactly(bytes)?))?
            }
            (Decoder::Integer, Some(bytes)) => {
                write!(line, "{}", i32::from_be_bytes(exactly(bytes)?))?
            }
            (Decoder::Long, Some(bytes)) => {
                write!(line, "{}", i64::from_be_bytes(exactly(bytes)?))?
            }
            (Decoder::Double, Some(bytes)) => {
                write!(line, "{:?}", f64::from_be_bytes(exactly(bytes)?))?
            }
        }
        Ok(())
    }
}

fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.try_into().ok().with_context(|| format!("it has {} bytes, not {N}", bytes.len()))
}

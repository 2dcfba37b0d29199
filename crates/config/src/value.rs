//! Parsed values, and the Rust types that they are read as.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Unset,
    Flag(bool),
    Number(i64),
    Real(f64),
    /// Lists too, joined by commas.
    Text(Arc<str>),
}

/// Java's spelling, since tools compare what DescribeConfigs gives as text.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Unset => Ok(()),
            Value::Flag(flag) => flag.fmt(f),
            Value::Number(number) => number.fmt(f),
            Value::Real(real) if real.abs() >= 1e7 => write!(f, "{real:E}"),
            Value::Real(real) => write!(f, "{real:?}"),
            Value::Text(text) => text.fmt(f),
        }
    }
}

/// `None` means that the table gives a key the wrong type, which its test rules out.
pub trait FromValue: Sized {
    fn from_value(value: &Value, unit_ms: i64) -> Option<Self>;

    /// Whether an optional key reads this value as "none".
    fn is_none(value: &Value) -> bool {
        *value == Value::Unset
    }
}

macro_rules! from_value {
    ($($type:ty: $pattern:pat => $read:expr,)*) => {$(
        impl FromValue for $type {
            fn from_value(value: &Value, _: i64) -> Option<$type> {
                if let $pattern = value { $read } else { None }
            }
        }
    )*};
}

from_value! {
    bool: Value::Flag(flag) => Some(*flag),
    i16: Value::Number(number) => i16::try_from(*number).ok(),
    i32: Value::Number(number) => i32::try_from(*number).ok(),
    i64: Value::Number(number) => Some(*number),
    f64: Value::Real(real) => Some(*real),
    String: Value::Text(text) => Some(text.to_string()),
    Vec<String>: Value::Text(text) => Some(crate::properties::items(text).map(Into::into).collect()),
}

impl FromValue for Duration {
    fn from_value(value: &Value, unit_ms: i64) -> Option<Duration> {
        let Value::Number(number) = value else { return None };
        Some(Duration::from_millis(number.saturating_mul(unit_ms).max(0).unsigned_abs()))
    }

    /// Kafka writes "never" in each of these ways.
    fn is_none(value: &Value) -> bool {
        matches!(value, Value::Unset | Value::Number(..0 | i64::MAX))
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value, unit_ms: i64) -> Option<Option<T>> {
        if T::is_none(value) { Some(None) } else { T::from_value(value, unit_ms).map(Some) }
    }
}

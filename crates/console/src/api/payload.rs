//! Bytes in JSON: text where they are text, and else Base64.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

/// What lies beyond is cut off.
pub const MAX_SHOWN_BYTES: usize = 64 << 10;

pub fn payload(bytes: Option<&[u8]>) -> Value {
    let Some(bytes) = bytes else { return Value::Null };
    let (size, truncated) = (bytes.len(), bytes.len() > MAX_SHOWN_BYTES);
    let is_printable = |text: &&str| !text.contains(|c: char| c.is_control() && !c.is_whitespace());
    match str::from_utf8(bytes).ok().filter(is_printable) {
        Some(text) => {
            let text = &text[..text.floor_char_boundary(MAX_SHOWN_BYTES)];
            json!({ "size": size, "truncated": truncated, "text": text })
        }
        None => {
            let base64 = STANDARD.encode(&bytes[..size.min(MAX_SHOWN_BYTES)]);
            json!({ "size": size, "truncated": truncated, "base64": base64 })
        }
    }
}

#[test]
fn text_is_cut_between_letters_and_binary_is_encoded() {
    let long = "€".repeat(MAX_SHOWN_BYTES);
    let cut = payload(Some(long.as_bytes()));
    assert_eq!(cut["text"], "€".repeat(MAX_SHOWN_BYTES / 3));
    assert_eq!((&cut["size"], &cut["truncated"]), (&json!(long.len()), &json!(true)));
    assert_eq!(payload(Some(b"a\tb\r\n"))["text"], "a\tb\r\n");
    assert_eq!(payload(Some(b"\0\0\0\x01"))["base64"], "AAAAAQ==");
    assert_eq!(payload(Some(b"\xff"))["base64"], "/w==");
    assert_eq!(payload(None), Value::Null);
}

//! As much of HTTP/1.1 as browsers, curl and Prometheus need: one request at a time, with a length.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::{Display, Write};
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// A cursor over some thousands of partitions fits.
pub const MAX_HEAD_BYTES: usize = 128 << 10;
const MAX_HEADERS: usize = 100;
const MAX_BODY_BYTES: usize = 4 << 20;

/// Scripts and styles come only from files of ours, and no string can become markup.
const SAFETY_HEADERS: &str = "Content-Security-Policy: default-src 'none'; script-src 'self'; \
    style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'\r\n\
    X-Content-Type-Options: nosniff\r\n\
    Cross-Origin-Resource-Policy: same-origin\r\n\
    Referrer-Policy: same-origin\r\n\
    Cache-Control: no-store\r\n";

pub struct Request {
    pub method: String,
    /// The path's parts, decoded.
    pub segments: Vec<String>,
    query: HashMap<String, String>,
    /// By their names in lower case.
    headers: HashMap<String, String>,
    body: Vec<u8>,
    pub is_last: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Ok = 200,
    BadRequest = 400,
    Unauthorized = 401,
    Forbidden = 403,
    NotFound = 404,
    Conflict = 409,
    LengthRequired = 411,
    TooLarge = 413,
    Unavailable = 503,
}

/// A refusal, with its cause and remedy.
#[derive(Debug)]
pub struct Failure {
    pub status: Status,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Status {
    pub fn because(self, message: impl Display) -> Failure {
        Failure { status: self, message: message.to_string() }
    }
}

impl Request {
    /// Takes a request off the front of `input`, if all of it has come.
    pub fn take(input: &mut Vec<u8>) -> Result<Option<Request>> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let head_bytes = match head.parse(&input[..input.len().min(MAX_HEAD_BYTES)]) {
            Ok(httparse::Status::Complete(bytes)) => bytes,
            Ok(httparse::Status::Partial) if input.len() < MAX_HEAD_BYTES => return Ok(None),
            Ok(_) => return Err(Status::TooLarge.because("the headers are above 128 KiB")),
            Err(error) => {
                let remedy = "this port speaks plain HTTP, not TLS or Kafka's protocol";
                return Err(Status::BadRequest.because(format_args!("{error}; {remedy}")));
            }
        };
        let mut headers = HashMap::<_, String>::new();
        for header in head.headers.iter() {
            let value = String::from_utf8_lossy(header.value);
            // Joined as HTTP has it, after which a second Host or length is refused by its reader.
            headers
                .entry(header.name.to_ascii_lowercase())
                .and_modify(|earlier| *earlier += &format!(", {value}"))
                .or_insert_with(|| value.trim().to_owned());
        }
        let end = head_bytes + body_bytes(&headers)?;
        let Some(body) = input.get(head_bytes..end) else { return Ok(None) };
        let target = head.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let closes = headers.get("connection").is_some_and(|to| to.eq_ignore_ascii_case("close"));
        let request = Request {
            method: head.method.unwrap_or_default().to_owned(),
            segments: path.split('/').skip(1).map(decode).collect(),
            query: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            is_last: closes || head.version == Some(0),
            body: body.to_vec(),
            headers,
        };
        input.drain(..end);
        Ok(Some(request))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// An empty one counts as absent.
    pub fn parameter<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let Some(text) = self.query.get(name).filter(|text| !text.is_empty()) else {
            return Ok(None);
        };
        let wrong = |error| Status::BadRequest.because(format_args!("{name}={text:?}: {error}"));
        text.parse().map(Some).map_err(wrong)
    }

    /// A form on another site cannot send this content type.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let kind = self.header("content-type").and_then(|kind| kind.split(';').next());
        if !kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json")) {
            return Err(Status::BadRequest.because("send Content-Type: application/json"));
        }
        serde_json::from_slice(&self.body)
            .map_err(|error| Status::BadRequest.because(format_args!("the body is wrong: {error}")))
    }
}

fn body_bytes(headers: &HashMap<String, String>) -> Result<usize> {
    if headers.contains_key("transfer-encoding") {
        return Err(Status::LengthRequired.because("send the body with a Content-Length"));
    }
    match headers.get("content-length").map_or(Ok(0), |text| text.parse()) {
        Ok(bytes) if bytes <= MAX_BODY_BYTES => Ok(bytes),
        Ok(_) => Err(Status::TooLarge.because("the body is above 4 MiB; use zooka produce")),
        Err(_) => Err(Status::BadRequest.because("Content-Length is not one number")),
    }
}

pub struct Response {
    pub status: Status,
    pub content_type: &'static str,
    pub body: Cow<'static, str>,
}

impl Response {
    pub fn json(status: Status, value: &Value) -> Response {
        Response { status, content_type: "application/json", body: format!("{value}\n").into() }
    }

    pub fn text(status: Status, line: &str) -> Response {
        Response { status, content_type: "text/plain", body: format!("{line}\n").into() }
    }

    pub fn encode(&self, with_body: bool, is_last: bool) -> String {
        let Response { status, content_type, body } = self;
        let reason = if *status == Status::Ok { "OK" } else { "Error" };
        let mut out = format!("HTTP/1.1 {} {reason}\r\n{SAFETY_HEADERS}", *status as u16);
        if *status == Status::Unauthorized {
            // To ask for Basic would open the browser's own dialog, and have it keep the password.
            out += "WWW-Authenticate: Bearer\r\n";
        }
        if is_last {
            out += "Connection: close\r\n";
        }
        let _ = write!(out, "Content-Type: {content_type}; charset=utf-8\r\n");
        let _ = write!(out, "Content-Length: {}\r\n\r\n", body.len());
        out + if with_body { body } else { "" }
    }
}

impl From<Failure> for Response {
    fn from(Failure { status, message }: Failure) -> Response {
        Response::json(status, &json!({ "error": message }))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const POST: &[u8] = b"POST /a/b%2Fc?x=1+2&n=7 HTTP/1.1\r\nHOST: h\r\nContent-Length: 2\r\n\
        Content-Type: Application/JSON; charset=utf-8\r\n\r\n{}";

    #[test]
    fn a_request_is_taken_once_it_is_whole_and_leaves_the_next() {
        for cut in 0..POST.len() {
            assert!(Request::take(&mut POST[..cut].to_vec()).unwrap().is_none());
        }
        let mut input = [POST, b"GET"].concat();
        let request = Request::take(&mut input).unwrap().unwrap();
        assert_eq!(request.segments, ["a", "b/c"]);
        assert_eq!(request.parameter::<String>("x").unwrap().unwrap(), "1 2");
        assert_eq!(request.parameter::<u8>("n").unwrap(), Some(7));
        assert!(request.parameter::<u8>("x").is_err());
        assert_eq!((request.header("host"), &input[..]), (Some("h"), &b"GET"[..]));
        assert_eq!(request.json::<Value>().unwrap(), json!({}));
    }

    #[test]
    fn an_unclear_or_great_length_is_refused_before_the_body() {
        let long = format!("X: {}", "x".repeat(MAX_HEAD_BYTES));
        for (headers, status) in [
            ("Content-Length: 1\r\nContent-Length: 2", Status::BadRequest),
            ("Content-Length: -1", Status::BadRequest),
            ("Content-Length: 4194305", Status::TooLarge),
            ("Transfer-Encoding: chunked", Status::LengthRequired),
            (&long, Status::TooLarge),
        ] {
            let mut input = format!("POST / HTTP/1.1\r\n{headers}\r\n\r\n").into_bytes();
            assert_eq!(Request::take(&mut input).err().map(|failure| failure.status), Some(status));
        }
    }

    #[test]
    fn damage_gives_a_refusal_or_a_request() {
        let mut random = SmallRng::seed_from_u64(1);
        let mut refused = 0;
        for _ in 0..20_000 {
            let mut input = POST.to_vec();
            for _ in 0..random.random_range(1..4) {
                input[random.random_range(0..POST.len())] = random.random();
            }
            match Request::take(&mut input) {
                Ok(Some(_)) => assert!(input.len() < POST.len()),
                Ok(None) => assert_eq!(input.len(), POST.len()),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 1000);
    }
}

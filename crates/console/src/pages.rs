//! The files of `web/`, built into the binary as they are.

use crate::http::{Response, Status};

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "base.css",
    "widgets.css",
    "pages.css",
    "main.js",
    "api.js",
    "chart.js",
    "dom.js",
    "format.js",
    "payload.js",
    "traffic.js",
    "view.js",
    "widgets.js",
    "pages/groups.js",
    "pages/login.js",
    "pages/overview.js",
    "pages/records.js",
    "pages/timeline.js",
    "pages/topic.js",
    "pages/topics.js",
    "pages/tree.js",
];

pub fn find(path: &[&str]) -> Option<Response> {
    let wanted = if path == [""] { "index.html".to_owned() } else { path.join("/") };
    let (name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let content_type = match name.rsplit('.').next()? {
        "html" => "text/html",
        "css" => "text/css",
        "svg" => "image/svg+xml",
        _ => "text/javascript",
    };
    Some(Response { status: Status::Ok, content_type, body: (*text).into() })
}

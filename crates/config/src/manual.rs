//! Writes `docs/settings.md` from the table, and fails when the page is out of date.

use crate::broker::STANDALONE;
use crate::setting::{Expected, Scope, Setting, Support, Valid};
use crate::{Kind, table};

const INTRODUCTION: &str = "# Settings

`zooka start [FILE] [--override key=value]...` reads the keys of Apache Kafka 3.9 from a Java
properties file, in UTF-8 and up to 4 MiB. An override beats the file. A bad value stops the start,
and an unknown key gives a warning that names the nearest one.

| In zooka | Meaning |
| --- | --- |
| honoured | It works as in Kafka. |
| ignored | Its value is checked, and it has no effect. Setting it gives a warning. |
| refused | Any value but the default asks for a protection that zooka cannot give, and stops the start. |

The scope is Kafka's: `read-only` keys come from the file alone, `per-broker` keys can also be stored
in the cluster for one broker, and `cluster-wide` keys for one broker or for all. A key of TLS or SASL
behind `listener.name.NAME.` holds for that listener alone (see [Security](security.md)); any other
is ignored there.

This page is generated: `ZOOKA_BLESS=1 cargo test -p zooka-config` writes it again.

## With no file

With a file the defaults are Kafka's, except that the data goes to `./zooka-data`. With no file these
differ too, so that one broker works alone. The internal topics keep their partition counts for
life, so use a file for a broker that will grow into a cluster.

| Key | Value |
| --- | --- |
";

fn row(setting: &Setting, support: Support, third: &str) -> String {
    let default = match setting.default {
        None | Some("") => String::new(),
        Some(text) => format!("`{text}`"),
    };
    let values = match (setting.kind, setting.valid) {
        (Kind::Short | Kind::Int | Kind::Long, Valid::Between(least, i64::MAX)) => {
            format!("{:?}, from {least}", setting.kind).to_lowercase()
        }
        (kind, Valid::Any) => format!("{kind:?}").to_lowercase(),
        _ => Expected(setting).to_string(),
    };
    let support = match support {
        Support::Honoured => "honoured",
        Support::Ignored => "ignored",
        Support::Protective => "refused",
    };
    let (name, help) = (setting.name, setting.help.replace("__", "\\_\\_"));
    format!("| `{name}` | {support} | {default} | {values} | {third} | {help} |\n")
}

fn heading(title: &str, third: &str) -> String {
    format!(
        "\n## {title}\n\n| Key | In zooka | Default | Values | {third} | Meaning |\n{}|\n",
        "| --- ".repeat(6)
    )
}

fn page() -> String {
    let mut page = INTRODUCTION.to_owned();
    page.extend(STANDALONE.map(|(key, value)| format!("| `{key}` | `{value}` |\n")));
    page += &heading("Topics", "Broker key");
    for setting in table::topic::SETTINGS {
        let broker_key = setting.broker_keys.first().map(|name| format!("`{name}`"));
        page += &row(setting, setting.support, &broker_key.unwrap_or_default());
    }
    for (name, area) in table::AREA_NAMES.iter().zip(table::AREAS) {
        page += &heading(&format!("Broker: {name}"), "Scope");
        for setting in *area {
            let scope = match setting.scope {
                _ if setting.read_at_start => "read-only in zooka",
                Scope::ReadOnly => "read-only",
                Scope::PerBroker => "per-broker",
                Scope::ClusterWide => "cluster-wide",
            };
            page += &row(setting, table::support(setting), scope);
        }
    }
    page
}

#[test]
fn the_page_matches_the_table() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
    if std::env::var_os("ZOOKA_BLESS").is_some() {
        std::fs::write(path, page()).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == page();
    assert!(is_current, "docs/settings.md is stale; run ZOOKA_BLESS=1 cargo test -p zooka-config");
}

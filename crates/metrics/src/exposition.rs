//! Prometheus's text format, version 0.0.4.

use std::fmt::{Display, Write};

use crate::counters::{BOUNDS_MICROS, Histogram};

type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Default)]
pub struct Exposition(String);

/// The samples of one metric.
pub struct Family<'a> {
    out: &'a mut String,
    name: &'a str,
}

impl Exposition {
    pub fn gauge<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family(name, "gauge", help)
    }

    pub fn counter<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family(name, "counter", help)
    }

    pub fn histogram<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family(name, "histogram", help)
    }

    pub fn into_text(self) -> String {
        self.0
    }

    fn family<'a>(&'a mut self, name: &'a str, kind: &str, help: &str) -> Family<'a> {
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        Family { out: &mut self.0, name }
    }
}

impl Family<'_> {
    pub fn value(&mut self, value: impl Display) {
        self.line("", &[], &value);
    }

    pub fn labelled(&mut self, labels: Labels, value: impl Display) {
        self.line("", labels, &value);
    }

    /// In seconds.
    pub fn durations(&mut self, label: (&str, &str), histogram: &Histogram) {
        let seconds = |micros: u64| micros as f64 / 1e6;
        let bounds = BOUNDS_MICROS.iter().map(|micros| seconds(*micros).to_string());
        let mut count = 0;
        for (bound, bucket) in bounds.chain(["+Inf".to_owned()]).zip(&histogram.buckets) {
            count += bucket.get();
            self.line("_bucket", &[label, ("le", &bound)], &count);
        }
        self.line("_sum", &[label], &seconds(histogram.total_micros.get()));
        self.line("_count", &[label], &count);
    }

    fn line(&mut self, suffix: &str, labels: Labels, value: &dyn Display) {
        let _ = write!(self.out, "{}{suffix}", self.name);
        for (place, (name, text)) in labels.iter().enumerate() {
            let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let _ = write!(self.out, "{}{name}=\"{text}\"", if place == 0 { '{' } else { ',' });
        }
        let _ = writeln!(self.out, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_label_stays_text() {
        let mut out = Exposition::default();
        out.gauge("lag", "Help.").labelled(&[("group", "a\"} 1\nb\\"), ("topic", "t")], 7);
        let sample = r#"lag{group="a\"} 1\nb\\",topic="t"} 7"#;
        assert_eq!(out.into_text(), format!("# HELP lag Help.\n# TYPE lag gauge\n{sample}\n"));
    }

    #[test]
    fn buckets_include_their_bounds_and_accumulate() {
        let (mut out, histogram) = (Exposition::default(), Histogram::default());
        for micros in [100, 101, 60_000_000] {
            histogram.observe(Duration::from_micros(micros));
        }
        out.histogram("d", "Help.").durations(("r", "x"), &histogram);
        let text = out.into_text();
        for (bound, count) in [("0.0001", 1), ("0.00025", 2), ("10", 2), ("+Inf", 3)] {
            assert!(text.contains(&format!("d_bucket{{r=\"x\",le=\"{bound}\"}} {count}\n")));
        }
        assert!(text.ends_with("d_sum{r=\"x\"} 60.000201\nd_count{r=\"x\"} 3\n"), "{text}");
    }
}

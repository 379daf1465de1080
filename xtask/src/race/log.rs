//! A program's messages and the simulator's records of costs, in the order that they were written.

use anyhow::{ensure, Context, Result};
use kernel_cost::Report;

const RECORD: &str = "{\"kernel\":";

/// Adds the dispatches after the message `marker`. Loading and warming up come before it.
pub fn add(log: &str, marker: &str, report: &mut Report, times: i64) -> Result<()> {
    let complaint = |what| format!("{what} {marker:?}:\n{}", last_messages(log));
    let pass = log.rsplit_once(marker);
    let (_, pass) = pass.with_context(|| complaint("the program never said"))?;
    ensure!(pass.contains(RECORD), complaint("no kernel ran after"));
    for line in pass.lines() {
        // A record may follow a message that lacks its end of line.
        if let Some(start) = line.find(RECORD) {
            let record = serde_json::from_str(&line[start..]);
            report.add(&record.context("a record of costs is damaged")?, times);
        }
    }
    Ok(())
}

pub fn last_messages(log: &str) -> String {
    let messages = Vec::from_iter(log.lines().filter(|line| !line.contains(RECORD)));
    messages[messages.len().saturating_sub(20)..].join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(kernel: &str, cycles: i64) -> String {
        let counts = format!(r#"{{"launches":1,"vector_cycles":{cycles}}}"#);
        format!("{RECORD}\"{kernel}\",\"counts\":{counts},\"instructions\":[]}}\n")
    }

    #[test]
    fn a_layer_is_what_the_second_pass_has_beyond_the_first() {
        let log = |layers: usize| {
            let load = record("convert", 1000).repeat(layers);
            let layers = (record("gemv", 30) + "..." + &record("gemv", 5)).repeat(layers);
            format!("{load}go\n{}{layers}done\n", record("head", 7))
        };
        let mut report = Report::default();
        add(&log(1), "go", &mut report, -1).unwrap();
        add(&log(2), "go", &mut report, 1).unwrap();
        let kernels = report.kernels().map(|(name, counts)| {
            (
                name,
                counts[kernel_cost::Count::Launches],
                counts.issue_cycles(),
            )
        });
        assert_eq!(Vec::from_iter(kernels), [("gemv", 2, 35)]);
    }

    #[test]
    fn a_log_without_a_whole_pass_is_an_error() {
        let error = |log: &str| {
            add(log, "go", &mut Report::default(), 1)
                .unwrap_err()
                .to_string()
        };
        let gemv = record("gemv", 1);
        assert_eq!(
            error(&format!("{gemv}no GPU\n")),
            "the program never said \"go\":\nno GPU"
        );
        assert!(error(&format!("{gemv}go\n")).starts_with("no kernel ran after"));
        assert!(error(&format!("go\n{}", &gemv[..30])).contains("damaged"));
    }
}

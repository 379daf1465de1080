//! The tables of docs/models.md.

use crate::cost::{median_launches, Attention, Cost};
use crate::{Case, Verdict, DTYPES};
use anyhow::{ensure, Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt::Write;

const START: &str = "<!-- The tables below are written by `make test-models`. -->\n";

/// One line of what `judge run` writes.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub case: String,
    pub dtype: String,
    pub verdict: Verdict,
}

/// `page` with new tables. Each cell is the worst of the runs that `records` come from.
pub fn with_tables(page: &str, records: &[Record], costs: &[Cost]) -> Result<String> {
    let (prose, _) = page
        .split_once(START)
        .context("the page has no place for tables")?;
    let (cases, mut page) = (Case::all()?, format!("{prose}{START}"));
    let ([one, two, eight], decoders) = median_launches(costs);
    writeln!(
        page,
        "\nThe median of the {decoders} decoders takes {one} launches a layer, {two} in a batch of 2, and {eight} in a batch of 8."
    )?;
    let group = |case: &Case| match (&case.facts.hub, &case.facts.reference) {
        (None, Some(_)) => "Seeded weights",
        (Some(_), _) => "Published weights",
        (None, None) => "No independent reference",
    };
    for title in [
        "Seeded weights",
        "Published weights",
        "No independent reference",
    ] {
        let cases: Vec<_> = cases.iter().filter(|case| group(case) == title).collect();
        let modules: BTreeSet<_> = cases.iter().map(|case| &case.facts.module).collect();
        writeln!(
            page,
            "\n### {title}\n\n{} cases of {} modules.\n",
            cases.len(),
            modules.len()
        )?;
        let cost_of = |case: &Case| costs.iter().find(|cost| cost.case == case.name);
        let [names, rules] = match cases.iter().any(|case| cost_of(case).is_some()) {
            true => [" Launches a layer | Attention |", "--:|---|"],
            false => [""; 2],
        };
        writeln!(page, "| Module | Case | Reference | f32 | f16 | bf16 |{names}\n|---|---|---|--:|--:|--:|{rules}")?;
        for case in cases {
            let cost = cost_of(case).map(cost_cells).unwrap_or_default();
            writeln!(page, "{}{cost}", row(case, records)?)?;
        }
    }
    Ok(page)
}

fn row(case: &Case, records: &[Record]) -> Result<String> {
    let facts = &case.facts;
    let variant = case.name.split_once('-').unwrap_or_default().1;
    let variant = facts.hub.as_deref().unwrap_or(variant);
    let reference = facts.reference.as_deref().unwrap_or("none");
    let mut row = format!("| `{}` | {variant} | {reference} |", facts.module);
    for dtype in DTYPES.map(|dtype| dtype.as_str()) {
        let own = records
            .iter()
            .filter(|r| r.case == case.name && r.dtype == dtype);
        let worst = own
            .map(|r| &r.verdict)
            .max_by(|a, b| a.share().total_cmp(&b.share()));
        let worst = worst.with_context(|| format!("{} did not run in {dtype}", case.name))?;
        ensure!(worst.check().is_ok(), "{} failed in {dtype}", case.name);
        write!(row, " {:.1e}", worst.error)?;
        if let Some(own) = facts
            .own_errors
            .get(dtype)
            .and_then(|all| all.get(&worst.output))
        {
            write!(row, " ({own:.1e})")?;
        }
        row += " |";
    }
    Ok(row)
}

fn cost_cells(cost: &Cost) -> String {
    let rounded = cost
        .launches
        .iter()
        .flatten()
        .map(|count| ((count * 10.).round() / 10.).to_string());
    let attention = match cost.attention {
        Attention::Absent => "",
        Attention::Fused => "fused",
        Attention::PartlyFused => "partly fused",
        Attention::Unfused => "not fused",
    };
    format!(" {} | {attention} |", Vec::from_iter(rounded).join(" / "))
}

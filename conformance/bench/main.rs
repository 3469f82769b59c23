//! Times Linux and Clathra side by side, and prints the ratios.
//!
//! The two take turns, so that a change in the machine's load falls on both. A row's figure is the
//! median of its rounds' ratios, and its spread is their range.

mod enclave;
mod workloads;

use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use workloads::{Bench, ROWS, Result, Row, Side};

#[derive(Parser)]
#[command(name = "just bench", about = "Times Linux and Clathra side by side")]
struct Options {
    /// The rows to run; by default, all
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
    /// How many times to measure each side of a row
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// `cargo bench` passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let bench = Bench::prepare()?;
    let is_chosen = |name: &str| options.rows.is_empty() || options.rows.iter().any(|n| n == name);

    println!("{:8} {:44} {:>9} {:>9} {:>6}  range", "row", "", "baseline", "clathra", "ratio");
    let mut status = ExitCode::SUCCESS;
    for row in ROWS.iter().filter(|row| is_chosen(row.name)) {
        let figures = compare(&bench, row, options.rounds).unwrap_or_else(|error| {
            status = ExitCode::FAILURE;
            format!("failed: {error}")
        });
        println!("{:8} {:44} {figures}", row.name, row.description);
    }
    Ok(status)
}

/// Measures a row, and gives its columns of the table.
fn compare(bench: &Bench, row: &Row, rounds: u16) -> Result<String> {
    let firsts = [Side::Baseline, Side::Clathra].into_iter().cycle().take(rounds.into());
    let pairs: Vec<_> = firsts.map(|first| bench.measure(row, first)).collect::<Result<_>>()?;
    let show = |figure: f64| if row.counts() { format!("{figure:.0}") } else { duration(figure) };
    let baseline = Summary::of(pairs.iter().map(|pair| pair.0));
    let clathra = Summary::of(pairs.iter().map(|pair| pair.1));
    let ratio = Summary::of(pairs.iter().map(|(baseline, clathra)| clathra / baseline));
    Ok(format!(
        "{:>9} {:>9} {:6.3}  {:.3}-{:.3}",
        show(baseline.median),
        show(clathra.median),
        ratio.median,
        ratio.least,
        ratio.most
    ))
}

struct Summary {
    least: f64,
    median: f64,
    most: f64,
}

impl Summary {
    fn of(samples: impl Iterator<Item = f64>) -> Self {
        let mut sorted: Vec<_> = samples.collect();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { least: sorted[0], median, most: sorted[last] }
    }
}

fn duration(nanoseconds: f64) -> String {
    match nanoseconds {
        ..1e3 => format!("{nanoseconds:.0} ns"),
        ..1e6 => format!("{:.1} µs", nanoseconds / 1e3),
        _ => format!("{:.1} ms", nanoseconds / 1e6),
    }
}

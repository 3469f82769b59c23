//! Measures Clathra beside Linux and its peers, and prints the ratios.
//!
//! The contenders take turns, so that a change in the machine's load falls on all of them.

mod calls;
mod chart;
mod checkpoints;
mod contender;
mod domains;
mod enclave;
mod figures;
mod jobs;
mod memory;
mod postgres;
mod rows;
mod servers;
mod stage;
mod toolchain;
mod vault;
mod wasm;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::contender::Contender;
use crate::figures::{Figures, Measured};
use crate::jobs::JOBS;
use crate::rows::{Row, TABLES, Table, Unit};
use crate::stage::{Result, Stage};

#[derive(Parser)]
#[command(name = "just bench", about = "Measures Clathra beside Linux and its peers")]
struct Options {
    /// The rows to run, or `jobs`, `calls` or `threads` for a whole table; by default, all
    #[arg(value_parser = PossibleValuesParser::new(rows::names()))]
    rows: Vec<String>,
    /// How many times to measure each contender in a row
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Leave out this peer, although it is installed
    #[arg(long, value_name = "PEER")]
    without: Vec<Contender>,
    /// After a run of all the jobs, draw the chart in this file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// `cargo bench` passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let stage = Stage::prepare()?;
    let mut has_failed = false;
    for table in TABLES {
        let is_chosen = |row: &&Row| {
            options.rows.is_empty() || options.rows.iter().any(|it| table.selects(it, row))
        };
        let rows: Vec<_> = table.rows.iter().filter(is_chosen).collect();
        if rows.is_empty() {
            continue;
        }
        let mut measured = Measured { table, present: present(table, &options), rows: Vec::new() };
        println!("\n{}", measured.heading());
        for row in rows {
            match Figures::measure(&stage, row, &measured.present, options.rounds) {
                Ok(figures) => {
                    println!("{}", measured.line(&figures));
                    measured.rows.push(figures);
                }
                Err(error) => {
                    eprintln!("error: {}: {error}", row.name);
                    has_failed = true;
                }
            }
        }
        if table.unit == Unit::Comparable {
            println!("{}", measured.means());
        }
        let has_all_jobs = table.title == JOBS.title && measured.rows.len() == JOBS.rows.len();
        if let Some(file) = options.chart.as_ref().filter(|_| has_all_jobs) {
            fs::write(file, chart::draw(&measured))?;
        }
    }
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Those of a table's contenders that take part.
fn present(table: &Table, options: &Options) -> Vec<Contender> {
    let takes_part = |contender: &Contender| {
        let is_installed = contender.is_installed();
        if !is_installed {
            eprintln!("note: {contender} is left out, since it is not installed");
        }
        is_installed && !options.without.contains(contender)
    };
    table.contenders.iter().copied().filter(takes_part).collect()
}

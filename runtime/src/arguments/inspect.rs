//! The options of `inspect`.

use std::path::PathBuf;

use clap::Args;

#[derive(Debug, Args)]
pub struct InspectOptions {
    /// ELF programs or libraries, #! scripts, or .wasm or .wat files. None is run
    #[arg(value_name = "PROGRAM", required_unless_present = "packages")]
    pub programs: Vec<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
    /// Count all of a library that the programs open with dlopen
    #[arg(long, value_name = "FILE")]
    pub load: Vec<PathBuf>,
    /// Survey the installed Debian packages: API importance and weighted completeness
    #[arg(long, conflicts_with_all = ["programs", "load"])]
    pub packages: bool,
    /// Weigh packages by a popularity contest's by_inst file [default: evenly]
    #[arg(long, value_name = "FILE", conflicts_with = "programs")]
    pub popularity: Option<PathBuf>,
    /// Where dpkg's database is
    #[arg(long, value_name = "DIR", default_value = "/var/lib/dpkg", conflicts_with = "programs")]
    pub admindir: PathBuf,
}

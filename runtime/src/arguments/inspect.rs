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
    /// Include the whole of a library that the programs load with dlopen
    #[arg(long, value_name = "FILE")]
    pub load: Vec<PathBuf>,
    /// Survey the installed Debian packages: API importance and weighted completeness
    #[arg(long, conflicts_with_all = ["programs", "load"])]
    pub packages: bool,
    /// Weight packages by a popularity-contest by_inst file [default: equal weights]
    #[arg(long, value_name = "FILE", conflicts_with = "programs")]
    pub popularity: Option<PathBuf>,
    /// The directory of dpkg's database
    #[arg(long, value_name = "DIR", default_value = "/var/lib/dpkg", conflicts_with = "programs")]
    pub admindir: PathBuf,
}

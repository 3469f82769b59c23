//! The options of `clathra import-gramine`.

use std::path::PathBuf;

use clap::Args;

#[derive(Debug, Args)]
#[command(after_help = "Run it where you would run Gramine: the current directory becomes the \
                        guest's root, and relative URIs start there.")]
pub struct ImportOptions {
    /// A Gramine manifest, or a Jinja template of one
    pub file: PathBuf,
    /// Set a template variable; with no VALUE it is true
    #[arg(short = 'D', long = "define", value_name = "KEY[=VALUE]")]
    pub definitions: Vec<String>,
    /// Write the converted manifest here
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
}

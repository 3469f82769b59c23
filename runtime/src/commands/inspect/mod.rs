//! `clathra inspect`: the APIs that programs can use, against those that the kernel has.

mod errors;
mod finder;
mod packages;
mod report;

use std::path::Path;
use std::process::ExitCode;

use clathra_manifest::error::Result;
use clathra_manifest::output::print;
use footprint::Analyser;

use self::errors::refusal;
use self::finder::Finder;
use crate::arguments::InspectOptions;

pub fn inspect(options: InspectOptions) -> Result<ExitCode> {
    let (view, environment) = finder::host()?;
    let mut finder = Finder::new(&view, &environment);
    let lines = match options.packages {
        true => packages::survey(&mut finder, &options)?,
        false => programs(&mut finder, &options)?,
    };
    print(&lines)?;
    Ok(ExitCode::SUCCESS)
}

fn programs(finder: &mut Finder, options: &InspectOptions) -> Result<Vec<String>> {
    let find = |name: &Path| {
        let path = finder::locate(name)?;
        finder
            .parts(&path, &options.load)?
            .ok_or_else(|| refusal(&path, "it is not an ELF file, a #! script or WebAssembly"))
    };
    let found: Vec<_> =
        options.programs.iter().map(AsRef::as_ref).map(find).collect::<Result<_>>()?;
    let mut analyser = Analyser::new(found.iter().flat_map(|parts| &parts.native));
    let named = options.programs.iter().zip(&found);
    let reports =
        named.map(|(name, parts)| Ok((name.as_path(), report::analyse(&mut analyser, parts)?)));
    let reports: Vec<_> = reports.collect::<Result<_>>()?;
    Ok(if options.json {
        vec![format!("{:#}", report::json(&reports))]
    } else {
        report::text(&reports)
    })
}

//! The compatibility page is made from the system call table. `just compatibility` rewrites it.

use std::fmt::Write;
use std::{env, fs};

use libos_base::abi::nr;
use libos_core::{Support, support};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/compatibility.md");
/// What comes before this heading is written by hand.
const HEADING: &str = "## System calls\n";

fn generated() -> String {
    let mut calls: Vec<_> = nr::ALL.iter().map(|&(number, name)| (name, support(number))).collect();
    calls.sort_by_key(|&(name, _)| name);
    let (mut full, mut absent, mut partial) = (Vec::new(), Vec::new(), Vec::new());
    for (name, support) in calls {
        let name = format!("`{name}`");
        match support {
            Some(Support::Full) => full.push(name),
            Some(Support::Partial(note)) => partial.push((note, name)),
            None => absent.push(name),
        }
    }

    let mut page = format!(
        "{HEADING}\nThis part is generated from the system call table. Of the {} calls that x86-64 \
         Linux numbers, Clathra has {}: {} in full, and {} in part.\n\n\
         ### In part\n\n| Calls | What differs |\n|---|---|\n",
        nr::ALL.len(),
        full.len() + partial.len(),
        full.len(),
        partial.len(),
    );
    while let Some(&(note, _)) = partial.first() {
        let alike = partial.extract_if(.., |(other, _)| *other == note);
        let names: Vec<_> = alike.map(|(_, name)| name).collect();
        writeln!(page, "| {} | {note} |", names.join(", ")).unwrap();
    }
    let (full, absent) = (full.join(", "), absent.join(", "));
    writeln!(page, "\n### In full\n\n{full}\n\n### Absent\n\nThese are `ENOSYS`.\n\n{absent}")
        .unwrap();
    page
}

#[test]
fn the_page_agrees_with_the_table() {
    let page = fs::read_to_string(PAGE).unwrap();
    let expected = page[..page.find(HEADING).unwrap()].to_owned() + &generated();
    if env::var_os("CLATHRA_REWRITE_DOCS").is_some() {
        fs::write(PAGE, &expected).unwrap();
    }
    assert!(fs::read_to_string(PAGE).unwrap() == expected, "run `just compatibility`");
}

//! sysfs, as far as runtimes read it: the processors that the sandbox may run on.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use super::Inode;
use super::synthetic::{Entry, Text, Tree};
use crate::Kernel;
use crate::abi::Result;
use crate::process::Task;

pub(super) static ROOT: Entry<u32> = Entry::directory(
    "sys",
    &[Entry::directory("devices", &[Entry::directory("system", &[Entry::directory("cpu", CPU)])])],
);

static CPU: &[Entry<u32>] = &[
    Entry::text("online", all_processors),
    Entry::text("possible", possible_processors),
    Entry::text("present", all_processors),
    Entry::directory("cpu", PROCESSOR).numbered(
        |task, _| Ok(processors(task).to_vec()),
        |task, _, number| processors(task).contains(&number).then_some(number),
    ),
];

/// As in `/proc/cpuinfo`, each processor is one core of one package.
static PROCESSOR: &[Entry<u32>] = &[
    Entry::number("online", 1),
    Entry::directory(
        "topology",
        &[
            Entry::text("core_cpus_list", |_, number, text| text.line(number)),
            Entry::text("core_id", |_, number, text| text.line(number)),
            Entry::text("core_siblings", |task, _, text| {
                text.line(ProcessorMask(processors(task)))
            }),
            Entry::text("core_siblings_list", all_processors),
            Entry::number("physical_package_id", 0),
            Entry::text("thread_siblings", |_, number, text| text.line(ProcessorMask(&[number]))),
            Entry::text("thread_siblings_list", |_, number, text| text.line(number)),
        ],
    ),
];

pub fn root(kernel: &Arc<Kernel>) -> Arc<dyn Inode> {
    Tree::Sys.root(kernel, &ROOT)
}

fn processors(task: &Task) -> &[u32] {
    &task.kernel.machine.processors
}

fn all_processors(task: &Task, _: u32, text: &mut Text) -> Result {
    text.line(ProcessorList(processors(task)))
}

/// Programs size their tables by this, and index them by a processor's number. So it has no gaps.
fn possible_processors(task: &Task, _: u32, text: &mut Text) -> Result {
    let numbers: Vec<_> = (0..=processors(task).last().copied().unwrap_or(0)).collect();
    text.line(ProcessorList(&numbers))
}

/// Shows ascending numbers as in `0-3,8`.
pub struct ProcessorList<'a>(pub &'a [u32]);

impl fmt::Display for ProcessorList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, run) in self.0.chunk_by(|a, b| a + 1 == *b).enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { "," }, run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

/// Shows ascending numbers as bits, in hexadecimal words of 32.
pub struct ProcessorMask<'a>(pub &'a [u32]);

impl fmt::Display for ProcessorMask<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |index| {
            let members = self.0.iter().filter(|&number| number / 32 == index);
            members.fold(0_u32, |word, number| word | 1 << (number % 32))
        };
        let highest = self.0.last().map_or(0, |number| number / 32);
        write!(f, "{:x}", word(highest))?;
        (0..highest).rev().try_for_each(|index| write!(f, ",{:08x}", word(index)))
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::{ProcessorList, ProcessorMask};

    #[test]
    fn a_list_joins_neighbours() {
        assert_eq!(ProcessorList(&[0]).to_string(), "0");
        assert_eq!(ProcessorList(&[0, 1, 2, 5, 7, 8]).to_string(), "0-2,5,7-8");
    }

    #[test]
    fn a_mask_has_its_highest_word_first() {
        assert_eq!(ProcessorMask(&[0, 1]).to_string(), "3");
        assert_eq!(ProcessorMask(&[4, 33]).to_string(), "2,00000010");
    }
}

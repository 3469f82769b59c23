//! Analyses many programs, and each file that they share only once.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::file::{Error, at_most};
use crate::graph::{self, Object};
use crate::program::Program;
use crate::survey::Footprint;

/// The bytes of graphs that are kept for later programs. Past it, a file is analysed again.
const CACHE_SIZE: usize = 1 << 30;
/// The bytes of graphs that one program may have.
const PROGRAM_SIZE: usize = 1 << 31;

#[derive(Debug)]
pub struct Failure {
    pub file: PathBuf,
    pub error: Error,
}

#[derive(Default)]
pub struct Analyser {
    /// How many programs that are still to come have each file.
    uses: HashMap<PathBuf, usize>,
    cache: HashMap<PathBuf, Rc<Object>>,
    cached_size: usize,
}

impl Analyser {
    /// It keeps a file for as long as another of these `programs` is yet to be asked about.
    pub fn new<'a>(programs: impl IntoIterator<Item = &'a Program>) -> Self {
        let mut analyser = Self::default();
        for file in programs.into_iter().flat_map(Program::files) {
            *analyser.uses.entry(file.into()).or_default() += 1;
        }
        analyser
    }

    pub fn footprint(&mut self, program: &Program) -> Result<Footprint, Failure> {
        let mut size = 0;
        let open = |file: &Path| {
            let opened = self.open(file).and_then(|object| {
                size += object.size();
                at_most(PROGRAM_SIZE, "bytes of graph, with the files before it", size)?;
                Ok(object)
            });
            opened.map_err(|error| Failure { file: file.into(), error })
        };
        let objects: Result<Vec<_>, _> = program.files().map(open).collect();
        program.files().for_each(|file| self.release(file));
        Ok(Footprint::of(program, &Vec::from_iter(objects?.iter().map(Rc::as_ref))))
    }

    fn open(&mut self, file: &Path) -> Result<Rc<Object>, Error> {
        if let Some(object) = self.cache.get(file) {
            return Ok(object.clone());
        }
        let object = Rc::new(graph::open(file)?);
        if self.cached_size + object.size() <= CACHE_SIZE {
            self.cached_size += object.size();
            self.cache.insert(file.into(), object.clone());
        }
        Ok(object)
    }

    fn release(&mut self, file: &Path) {
        match self.uses.get_mut(file) {
            Some(uses @ 2..) => *uses -= 1,
            _ => self.cached_size -= self.cache.remove(file).map_or(0, |object| object.size()),
        }
    }
}

//! The shared objects that an ELF file needs, found in a guest's view as its loader will find them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::CStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use clathra_manifest::paths::{as_path, to_bytes};
use clathra_manifest::view::{Entry, View};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};

use super::loader_cache::{self, Libraries};

/// Where one distribution or another has glibc look last.
const GLIBC_DIRECTORIES: &[u8] =
    b"/lib/x86_64-linux-gnu:/usr/lib/x86_64-linux-gnu:/lib64:/usr/lib64:/lib:/usr/lib";
const MUSL_DIRECTORIES: &[u8] = b"/lib:/usr/local/lib:/usr/lib";
const MUSL_CONFIGURATION: &str = "/etc/ld-musl-x86_64.path";

/// Limits on what is read, which no real file comes near: its size, the entries of its dynamic
/// section, the bytes of one string, and the directories in one list.
const MAX_FILE_SIZE: u64 = 1 << 31;
const MAX_ENTRIES: usize = 1024;
const MAX_STRING: usize = 1 << 16;
const MAX_DIRECTORIES: usize = 256;

/// What an ELF file asks of the loader.
#[derive(Default)]
struct Object {
    interpreter: Option<PathBuf>,
    soname: Option<Vec<u8>>,
    needed: Vec<Vec<u8>>,
    rpath: Option<Vec<u8>>,
    runpath: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Loaded {
    /// Guest paths that the loader opens.
    pub files: Vec<PathBuf>,
    pub missing: Vec<PathBuf>,
    /// Of the `files`, the loader itself, and the libraries in the order in which it searches them.
    pub interpreter: Option<PathBuf>,
    pub libraries: Vec<PathBuf>,
}

pub struct Loader<'a> {
    view: &'a View,
    cwd: &'a Path,
    library_path: &'a [u8],
    preload: &'a [u8],
    pub cache: Libraries,
    /// By the path that was tried. `None` if there is no x86-64 ELF file there.
    objects: HashMap<PathBuf, Option<Rc<Object>>>,
}

impl<'a> Loader<'a> {
    pub fn new(view: &'a View, cwd: &'a Path, variable: impl Fn(&str) -> &'a [u8]) -> Self {
        let cache = read(view, loader_cache::PATH).and_then(|file| loader_cache::parse(&file));
        let (library_path, preload) = (variable("LD_LIBRARY_PATH"), variable("LD_PRELOAD"));
        let (cache, objects) = (cache.unwrap_or_default(), HashMap::new());
        Self { view, cwd, library_path, preload, cache, objects }
    }

    /// All that is loaded with the file at `path`, which has no link in it.
    pub fn load(&mut self, path: &Path) -> Loaded {
        let mut loaded = Loaded::default();
        let Some(first) = self.object(path) else { return loaded };
        let mut known: HashSet<_> = first.soname.iter().cloned().collect();
        let mut fallback = split(GLIBC_DIRECTORIES, path);
        let mut is_musl = false;
        let mut queue = VecDeque::new();
        if let Some(interpreter) = &first.interpreter {
            match self.object(interpreter) {
                Some(object) => {
                    known.extend(object.soname.clone());
                    loaded.interpreter = Some(interpreter.clone());
                }
                None => loaded.missing.push(interpreter.clone()),
            }
            loaded.files.push(interpreter.clone());
            is_musl = interpreter.to_string_lossy().contains("ld-musl-");
            if is_musl {
                let configured = read(self.view, MUSL_CONFIGURATION);
                fallback = split(configured.as_deref().unwrap_or(MUSL_DIRECTORIES), path);
                loaded.files.push(MUSL_CONFIGURATION.into());
                known.insert(b"libc.so".into());
            }
            let needed =
                self.preload.split(|byte| b": ".contains(byte)).filter(|it| !it.is_empty());
            let (rpath, runpath) = (first.rpath.clone(), first.runpath.clone());
            let preloads = Object {
                needed: needed.map(Vec::from).collect(),
                rpath,
                runpath,
                ..Object::default()
            };
            queue.push_back((path.to_owned(), Rc::new(preloads), Vec::new()));
        }
        queue.push_back((path.to_owned(), first, Vec::new()));

        while let Some((file, object, inherited)) = queue.pop_front() {
            // `RPATH` serves an object's descendants too, but not one that has a `RUNPATH`.
            let own = object.rpath.as_ref().filter(|_| object.runpath.is_none());
            let rpath = [own.map_or(Vec::new(), |list| split(list, &file)), inherited].concat();
            let from_variable = split(self.library_path, path);
            let early = match &object.runpath {
                Some(list) => [from_variable, split(list, &file)],
                None if is_musl => [from_variable, rpath.clone()],
                None => [rpath.clone(), from_variable],
            }
            .concat();
            for name in object.needed.iter().filter(|&name| known.insert(name.clone())) {
                let candidates = if name.contains(&b'/') {
                    split(name, &file)
                } else {
                    let cached = self.cache.iter().filter(|(it, _)| it == name && !is_musl);
                    let inside = |directory: &PathBuf| directory.join(as_path(name));
                    (early.iter().map(inside))
                        .chain(cached.map(|(_, path)| as_path(path).into()))
                        .chain(fallback.iter().map(inside))
                        .collect()
                };
                match candidates.into_iter().find_map(|it| Some((self.object(&it)?, it))) {
                    Some((object, found)) => {
                        loaded.files.push(found.clone());
                        loaded.libraries.push(found.clone());
                        queue.push_back((found, object, rpath.clone()));
                    }
                    None => loaded.missing.push(as_path(name).into()),
                }
            }
        }
        loaded
    }

    fn object(&mut self, path: &Path) -> Option<Rc<Object>> {
        let parse = |path: &PathBuf| Object::parse(&read(self.view, path)?).map(Rc::new);
        self.objects.entry(self.cwd.join(path)).or_insert_with_key(parse).clone()
    }
}

fn read(view: &View, path: impl AsRef<Path>) -> Option<Vec<u8>> {
    match view.resolve(path.as_ref()).entry {
        // A pseudo-file has no size, and to read one may be to wait.
        Entry::Host(host, metadata)
            if metadata.is_file() && (1..=MAX_FILE_SIZE).contains(&metadata.len()) =>
        {
            fs::read(host).ok()
        }
        _ => None,
    }
}

/// The paths in a `list` of the file at `owner`.
fn split(list: &[u8], owner: &Path) -> Vec<PathBuf> {
    let origin = to_bytes(owner.parent().unwrap_or(owner));
    let expand = |item: &[u8]| {
        let rest = item.strip_prefix(b"$ORIGIN").or(item.strip_prefix(b"${ORIGIN}"));
        as_path(&rest.map_or(item.into(), |rest| [&origin, rest].concat())).into()
    };
    list.split(|byte| b":\n".contains(byte))
        .filter(|item| !item.is_empty())
        .take(MAX_DIRECTORIES)
        .map(expand)
        .collect()
}

impl Object {
    /// It goes by the program headers, as a loader does: a file need have no sections.
    fn parse(file: &[u8]) -> Option<Self> {
        let header = FileHeader64::<LE>::parse(file).ok();
        let header = header.filter(|header| header.e_machine(LE) == elf::EM_X86_64)?;
        let segments = header.program_headers(LE, file).ok()?;
        let interpreter = segments.iter().find_map(|it| it.interpreter(LE, file).ok()?);
        let entries = segments.iter().find_map(|it| it.dynamic(LE, file).ok()?).unwrap_or_default();
        let values = |tag| {
            let entries = entries
                .iter()
                .take(MAX_ENTRIES)
                .take_while(|entry| entry.d_tag(LE) != elf::DT_NULL);
            entries.filter(move |entry| entry.d_tag(LE) == tag).map(|entry| entry.d_val(LE))
        };
        let string = |offset: u64| {
            let address = values(elf::DT_STRTAB).next()?.checked_add(offset)?;
            let bytes =
                segments.iter().filter(|it| it.p_type(LE) == elf::PT_LOAD).find_map(|it| {
                    let rest = it
                        .data(LE, file)
                        .ok()?
                        .get(address.checked_sub(it.p_vaddr(LE))? as usize..);
                    rest.filter(|rest| !rest.is_empty())
                })?;
            let bytes = &bytes[..bytes.len().min(MAX_STRING)];
            Some(CStr::from_bytes_until_nul(bytes).ok()?.to_bytes().to_vec())
        };
        Some(Self {
            interpreter: interpreter.map(|path| as_path(path).into()),
            soname: values(elf::DT_SONAME).find_map(string),
            needed: values(elf::DT_NEEDED).filter_map(string).collect(),
            rpath: values(elf::DT_RPATH).find_map(string),
            runpath: values(elf::DT_RUNPATH).find_map(string),
        })
    }
}

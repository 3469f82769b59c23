//! What `gramine-manifest` gives a template: `gramine`, `env`, `python` and `ldd`.
//!
//! The last two run programs that the template names. Here those run in a sandbox, which can read
//! the host's files, and can neither change them nor use the network.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{self, Path};
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::{env, fmt};

use clathra_manifest::text::reason;
use minijinja::value::{Kwargs, Object, ObjectRepr, Rest, ValueKind, from_args};
use minijinja::{Environment, Error, ErrorKind, State, Value};
use serde_json::{Value as Json, json};

use crate::limits::{FUEL, MAX_BYTES};

type Result<T = Value> = std::result::Result<T, Error>;

/// Where Debian's package puts Gramine. Nothing need be there: its mounts are known by this name.
const PACKAGE: &str = "/usr/lib/x86_64-linux-gnu/gramine";

/// The most programs that one template may run.
const MAX_PROGRAMS: u64 = 32;

const PYTHON_FACTS: &str = "
import json, sys, sysconfig
short = sysconfig.get_path('stdlib', vars={'py_version_short': sys.version_info[0]})
about = dict(vars(sys.implementation))
about['version'] = dict(zip(('major', 'minor', 'micro'), about['version']))
print(json.dumps(dict(sysconfig.get_paths(), distlib=short + '/dist-packages',
    ext_suffix=sysconfig.get_config_var('EXT_SUFFIX'), implementation=about)))";

const PYTHON_CALL: &str = "
import json, sys, sysconfig
name, arguments, keywords = json.loads(sys.argv[1])
print(json.dumps(getattr(sysconfig, name)(*arguments, **keywords)))";

const PYTHON_PATH: &str =
    "import json, sys; print(json.dumps([path for path in sys.path if path]))";

pub fn add_to(environment: &mut Environment<'_>) {
    let gramine = [
        ("libos", format!("{PACKAGE}/libsysdb.so").into()),
        ("pkglibdir", PACKAGE.into()),
        ("runtimedir", Value::from_object(RuntimeDirectory)),
    ];
    let variables = env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    environment.add_global("gramine", Value::from_pairs(gramine));
    environment.add_global("env", Value::from_pairs(variables));
    environment.add_global("python", Value::from_object(Python::default()));
    environment.add_function("ldd", ldd);
    environment.set_unknown_method_callback(|_, value, name, arguments| {
        pythons_method(value, name, arguments)
    });
}

/// Whether a host path is among the C libraries that come with Gramine, wherever that is installed.
pub fn is_gramines_libc(host: &Path) -> bool {
    host.ancestors().any(|outer| outer.ends_with("gramine/runtime"))
}

/// The methods of Python's own types that templates use. A path is a string here.
fn pythons_method(value: &Value, name: &str, arguments: &[Value]) -> Result {
    let word = || from_args::<(&str,)>(arguments).map(|(word,)| word);
    Ok(match (value.as_str(), name) {
        (Some(path), "exists") => Path::new(path).exists().into(),
        (Some(path), "is_dir") => Path::new(path).is_dir().into(),
        (Some(path), "is_file") => Path::new(path).is_file().into(),
        (Some(text), "startswith") => text.starts_with(word()?).into(),
        (Some(text), "endswith") => text.ends_with(word()?).into(),
        (Some(text), "split") if arguments.is_empty() => text.split_whitespace().collect(),
        (Some(text), "split") => text.split(word()?).collect(),
        (None, "get") if value.kind() == ValueKind::Map => {
            let (key, default): (&Value, Option<Value>) = from_args(arguments)?;
            let found = Some(value.get_item(key)?).filter(|found| !found.is_undefined());
            found.or(default).unwrap_or(().into())
        }
        _ => return Err(ErrorKind::UnknownMethod.into()),
    })
}

/// It can be printed, or called with the name of a C library.
#[derive(Debug)]
struct RuntimeDirectory;

impl Object for RuntimeDirectory {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call(self: &Arc<Self>, _: &mut State<'_, '_>, arguments: &[Value]) -> Result {
        let (libc, keywords): (Option<&str>, Kwargs) = from_args(arguments)?;
        let libc = libc.or(keywords.get("libc")?).unwrap_or("glibc");
        Ok(format!("{PACKAGE}/runtime/{libc}").into())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PACKAGE}/runtime/glibc")
    }
}

/// The caller's `python3`, which is asked only if a template wants to know.
#[derive(Debug, Default)]
struct Python(OnceLock<Value>);

impl Object for Python {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let facts =
            self.0.get_or_init(|| python("python3", &[PYTHON_FACTS]).unwrap_or_else(Value::from));
        match facts.kind() {
            ValueKind::Map => facts.get_item(key).ok().filter(|fact| !fact.is_undefined()),
            _ => Some(facts.clone()),
        }
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        name: &str,
        arguments: &[Value],
    ) -> Result {
        state.consume_fuel(FUEL / (MAX_PROGRAMS + 1))?;
        match name {
            "get_config_var" | "get_path" | "get_paths" => {
                let (plain, keywords): (&[Value], Kwargs) = from_args(arguments)?;
                let plain: Vec<_> = plain.iter().map(to_json).collect();
                let call = json!([name, plain, to_json(&keywords.into())]);
                python("python3", &[PYTHON_CALL, &call.to_string()])
            }
            "get_sys_path" => {
                let (interpreter, wants_all, keywords): (&str, Option<bool>, Kwargs) =
                    from_args(arguments)?;
                let wants_all = wants_all.or(keywords.get("include_nonexisting")?) == Some(true);
                let paths = python(interpreter, &[PYTHON_PATH])?.try_iter()?;
                Ok(paths
                    .filter(|path| wants_all || Path::new(&path.to_string()).exists())
                    .collect())
            }
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}

/// What a script prints as JSON.
fn python(interpreter: &str, script: &[&str]) -> Result {
    let output = run(&[&[interpreter, "-c"], script].concat(), &[interpreter])?;
    let answer = serde_json::from_str(&output);
    answer
        .map(from_json)
        .map_err(|_| failure(interpreter, "its output is not the JSON that Python would print"))
}

/// The libraries that some programs need.
fn ldd(state: &mut State<'_, '_>, programs: Rest<String>) -> Result {
    state.consume_fuel(FUEL / (MAX_PROGRAMS + 1))?;
    let programs: Vec<_> = programs.iter().map(String::as_str).collect();
    let output = run(&[&["ldd", "--"], &programs[..]].concat(), &programs)?;
    let found = output.lines().filter_map(|line| line.split_once(" => ")?.1.rsplit_once(" ("));
    let paths: BTreeSet<_> = found.map(|(path, _)| path).filter(|it| it.starts_with('/')).collect();
    Ok(paths.into_iter().collect())
}

/// What a command prints. A sandbox has a `/tmp` of its own, so the current directory and the
/// prefix of each of `programs`, which may be in the host's, are shown apart.
fn run(words: &[&str], programs: &[&str]) -> Result<String> {
    let failed = |why: &str| failure(words[0], why);
    let mut command = Command::new("/proc/self/exe");
    command.args(["run", "--timeout=30s", "--memory=1G", "--ro=/", "--ro=."]);
    command.args(["--env=PYTHONPATH", "--env=LD_LIBRARY_PATH"]);
    for program in programs.iter().filter_map(|it| path::absolute(it).ok()).filter(|it| it.exists())
    {
        command.arg("--ro").arg(program.ancestors().take(3).last().unwrap_or(&program));
    }
    command.arg("--").args(words).stdin(Stdio::null());
    let child = command.stdout(Stdio::piped()).spawn();
    let mut child = child.map_err(|error| failed(&reason(&error)))?;
    let output = child.stdout.take().map(|it| io::read_to_string(it.take(MAX_BYTES as u64)));
    match (child.wait(), output) {
        (Ok(status), Some(Ok(output))) if status.success() => Ok(output),
        _ => Err(failed("it failed")),
    }
}

fn failure(program: &str, why: &str) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("cannot ask {program:?}: {why}"))
}

/// For an argument of `sysconfig`'s, which is a string or a table of them.
fn to_json(value: &Value) -> Json {
    match value.as_object().and_then(|table| table.try_iter_pairs()) {
        Some(pairs) => pairs.map(|(key, value)| (key.to_string(), to_json(&value))).collect(),
        None => value.to_string().into(),
    }
}

fn from_json(json: Json) -> Value {
    match json {
        Json::Null => ().into(),
        Json::Bool(flag) => flag.into(),
        Json::Number(number) => number.as_i64().into(),
        Json::String(text) => text.into(),
        Json::Array(items) => items.into_iter().map(from_json).collect(),
        Json::Object(pairs) => {
            Value::from_pairs(pairs.into_iter().map(|(key, it)| (key, from_json(it))))
        }
    }
}

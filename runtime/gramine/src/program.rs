//! Converts the keys of the first process: its file, arguments, variables, directory and user.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use clathra_manifest::error::{Error, Result};
use clathra_manifest::paths::{as_path, normalize};
use clathra_manifest::quantity::Size;
use clathra_manifest::text::reason;
use clathra_manifest::values::{GuestPath, UserRequest, Variable};

use crate::converter::Converter;
use crate::keys::{Item, Keys};

/// No manifest could hold more.
const MAX_SERIALIZED: u64 = 1 << 20;

impl Converter {
    pub(super) fn program(&mut self, keys: &mut Keys<'_>) -> Result<()> {
        let start = keys.take("fs.start_dir");
        let start = Path::new("/").join(start.as_ref().map_or(Ok(""), Item::string)?);
        let entry = keys.take("libos.entrypoint").ok_or_else(|| {
            Error::new("missing key `libos.entrypoint`").help("is this a Gramine manifest?")
        })?;
        self.request.program.name = normalize(&start.join(entry.string()?)).into();
        self.request.cwd = Some((GuestPath(normalize(&start)), None));
        let (uid, gid) =
            (keys.number("loader.uid", u32::MAX - 1)?, keys.number("loader.gid", u32::MAX - 1)?);
        self.request.user = Some(UserRequest { uid, gid: Some(gid) });
        if let Some(item) = keys.take("sys.stack.size") {
            let Size(bytes) = item.string()?.parse().map_err(|why| item.error(why))?;
            self.request.program.stack = Some(bytes);
        }
        self.arguments(keys, entry.string()?)?;
        self.variables(keys)
    }

    fn arguments(&mut self, keys: &mut Keys<'_>, entry: &str) -> Result<()> {
        let from_host = keys.flag("loader.insecure__use_cmdline_argv")?;
        let words = match (keys.take("loader.argv"), keys.take("loader.argv_src_file")) {
            (None, None) => vec![entry.into()],
            (Some(list), None) if !from_host => {
                list.array()?.iter().map(|it| it.string().map(Into::into)).collect::<Result<_>>()?
            }
            (None, Some(file)) if !from_host => self.serialized(&file)?,
            (Some(item), _) | (_, Some(item)) => {
                return Err(item.error("the arguments are given in two ways"));
            }
        };
        let mut words = words.into_iter();
        self.request.program.argv0 = words.next();
        self.request.program.args = words.collect();
        self.request.enclave.host_args = from_host;
        Ok(())
    }

    fn variables(&mut self, keys: &mut Keys<'_>) -> Result<()> {
        const FROM_HOST: &str = "loader.insecure__use_host_env";
        let from_host = keys.flag(FROM_HOST)?;
        (self.request.clear_env, self.request.enclave.host_env) = (!from_host, from_host);
        if from_host {
            self.changed(
                FROM_HOST,
                "the guest gets the default variables; name any others in `pass_env`",
            );
        }
        if let Some(file) = keys.take("loader.env_src_file") {
            for entry in self.serialized(&file)? {
                let variable = Variable::try_from(&*entry).ok().filter(|it| it.value.is_some());
                self.request
                    .env
                    .push(variable.ok_or_else(|| file.refuse("NAME=VALUE in the file"))?);
            }
        }
        for (name, item) in keys.entries("loader.env")? {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(item.error("a variable's name cannot be empty or hold `=`"));
            }
            let value = self.value_of(&item)?;
            self.request.env.push(Variable { name: name.into(), value });
        }
        Ok(())
    }

    /// Nothing for a variable that is passed on.
    fn value_of(&mut self, variable: &Item<'_>) -> Result<Option<OsString>> {
        if !variable.is_table() {
            return Ok(Some(variable.string()?.into()));
        }
        let mut table = variable.table()?;
        let value = match (table.take("value"), table.flag("passthrough")?) {
            (Some(value), false) => Some(value.string()?.into()),
            (None, true) => None,
            _ => return Err(variable.refuse("either a `value` or `passthrough = true`")),
        };
        self.report_unconverted(table);
        Ok(value)
    }

    /// The words in a file from `gramine-argv-serializer`, which ends each with a NUL.
    fn serialized(&mut self, uri: &Item<'_>) -> Result<Vec<OsString>> {
        let Some(path) = self.host_path(uri)?.filter(|path| path.is_file()) else {
            self.left_out(&uri.name, "there is no such file; make it, and import again");
            return Ok(Vec::new());
        };
        let mut bytes = Vec::new();
        File::open(&path)
            .and_then(|file| file.take(MAX_SERIALIZED + 1).read_to_end(&mut bytes))
            .map_err(|error| uri.error(&format!("cannot read {path:?}: {}", reason(&error))))?;
        if bytes.len() as u64 > MAX_SERIALIZED || bytes.last().is_some_and(|&last| last != 0) {
            return Err(uri.refuse("at most 1 MiB of words that each end with a NUL"));
        }
        self.changed(&uri.name, "its words are copied here, and the file is not read again");
        let words = bytes.split_inclusive(|&byte| byte == 0);
        Ok(words.map(|word| as_path(&word[..word.len() - 1]).into()).collect())
    }
}

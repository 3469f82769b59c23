//! `clathra restore`

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;

use clathra_hosted::activation;
use clathra_linux::Sandbox;

use super::run::{Watch, claim};
use crate::arguments::RestoreOptions;
use crate::checkpoint::{Description, Unread};
use crate::consent::{self, Consent};
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::request::Request;
use crate::{manifest, vault};

pub fn restore(options: RestoreOptions) -> Result<ExitCode> {
    let RestoreOptions { file, manifest, accept_policy, name, trace, explain, stats, policy } =
        options;
    let inherited = activation::inherit().map_err(|error| Error::new(error.to_string()))?;
    if let Some(option) = policy.first_for_a_start() {
        return Err(Error::new(format!(
            "{option} means nothing to programs that are running already"
        )));
    }
    let unread = if file == Path::new("-") {
        let input = io::stdin().as_fd().try_clone_to_owned().map(File::from);
        Unread::new("the checkpoint on standard input".into(), input)?
    } else {
        Unread::new(format!("checkpoint {file:?}"), File::open(&file))?
    };
    let Unread { subject, description, .. } = &unread;
    description.check_processor(subject)?;

    let mut own = Request { inherited: inherited.clone(), ..Request::default() };
    policy.clone().add_to(&mut own);
    let (mut request, mut bundle) = (description.request()?, None);
    if let Some(file) = manifest {
        request = replace(request, &file)?;
    } else {
        consent::give_way(&mut request, &own);
        let asks = description.asks_for_bundle().into_iter().chain(consent::asks(&request, &own));
        let consent = Consent { accepts_any_policy: accept_policy, trusted: Vec::new() };
        let help = "grant them with --accept-policy, or give it another policy with -m";
        consent.judge(subject, None, asks.collect()).map_err(|refusal| refusal.help(help))?;
        bundle = description.unpack(&mut request)?;
    }
    policy.add_to(&mut request);
    request.inherited = inherited;

    // A sandbox that is streamed here may hold its name, its ports and its vaults until its last byte.
    let image = unread.into_image()?;
    vault::check_without_enclave(&request)?;
    let plan = Plan::without_program(&request, 0o022)?;
    vault::prepare(&plan.config.policy)?;
    let program = request.program.name.clone();
    let name = name.map(|name| claim(&name, &Description::new(request, &plan, bundle.as_ref())?));
    let name = name.transpose()?;
    Watch { trace, explain, stats }.over(&plan, program.as_ref(), |config, show| {
        Ok(clathra_linux::run_movable(Sandbox { config }, Some(image), name, show)?)
    })
}

/// The policy of a manifest. The guest stays who it was, and at home, unless that says otherwise.
fn replace(asked: Request, file: &Path) -> Result<Request> {
    let mut request = manifest::load(file)?;
    if request.signed().is_some() {
        return Err(Error::new(
            "a signed manifest runs only in an enclave, where nothing is restored",
        ));
    }
    request.user = request.user.or(asked.user);
    request
        .env
        .splice(..0, asked.env.into_iter().filter(|it| it.name == "HOME" && it.value.is_some()));
    request.cwd = None;
    Ok(request)
}

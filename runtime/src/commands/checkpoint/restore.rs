//! `clathra restore`

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{self, ExitCode};

use clathra_bundle::consent::Consent;
use clathra_bundle::{Bundle, consent};
use clathra_linux::Sandbox;
use clathra_manifest::error::{Error, Result};
use clathra_manifest::output::say;
use clathra_manifest::plan::Plan;
use clathra_manifest::request::Request;
use clathra_manifest::text::{reason, shell_word};
use clathra_manifest::vault;
use host_os::activation;
use libos_base::pal::Report;

use super::description::{Description, Original};
use super::image::{CheckedImage, UnreadImage};
use super::name::claim;
use super::state::{Record, State};
use crate::arguments::RestoreOptions;
use crate::commands::backend_error::backend_error;
use crate::commands::reporting::Reporting;

/// These apply only to a program that is about to start.
const START_OPTIONS: [&str; 5] = ["--cwd", "--env", "--clear-env", "--user", "--enclave-size"];

const WHY_NO_COPIES: &str = "copies start with the same random generator state, and so can \
     generate the same keys and nonces; if that is harmless, add --copy";

pub fn restore(options: RestoreOptions) -> Result<ExitCode> {
    let inherited = activation::inherit().map_err(|error| Error::new(error.to_string()))?;
    let own = Request { inherited, ..Request::default() };
    let unread = if options.file == Path::new("-") {
        let input = io::stdin().as_fd().try_clone_to_owned().map(File::from);
        UnreadImage::new("the checkpoint on standard input".into(), input)?
    } else {
        UnreadImage::new(format!("checkpoint {:?}", options.file), File::open(&options.file))?
    };
    let admitted = admit(&options, &unread, own);
    // Behind a relay such as ssh, the sandbox may have ended already, and this be all that is left.
    let may_be_lost = unread.description.original == Original::Sent && !unread.is_from_checkpoint();
    let admitted = match admitted {
        Err(refusal) if !may_be_lost => return Err(refusal),
        admitted => admitted,
    };

    // A sandbox that is streamed here may hold its name, its ports and its vaults until its last byte.
    let (subject, state) = (unread.subject.clone(), State::of_user());
    let (image, mut is_used) = (unread.check()?, false);
    let status = admitted.and_then(|(request, bundle)| {
        let record = match state.claim(&image.id) {
            Ok(None) if !options.copy => {
                is_used = true;
                let refusal = Error::new(format!("{subject} has been restored before"));
                return Err(refusal.help(WHY_NO_COPIES));
            }
            Err(error) if !options.copy => return Err(unrecorded(&error)),
            record => record.ok().flatten(),
        };
        start(options, request, bundle, &image, record, &mut is_used)
    });
    if image.is_only_copy && !is_used {
        say(match state.keep(&image.id, |file| image.write_to(file)) {
            Ok(path) => format!("clathra: the image is kept in {}", shell_word(path)),
            Err(error) => format!("clathra: the image cannot be kept: {}", reason(&error)),
        });
    }
    status
}

/// Judges all that the description tells, and returns the policy. `own` is what the caller brings.
fn admit(
    options: &RestoreOptions,
    UnreadImage { subject, description, .. }: &UnreadImage,
    mut own: Request,
) -> Result<(Request, Option<Bundle>)> {
    let RestoreOptions { manifest, accept_policy, copy, policy, .. } = options;
    if let Some(option) = policy.given().find(|option| START_OPTIONS.contains(option)) {
        return Err(Error::new(format!(
            "{option} means nothing to restored programs, which are already running"
        )));
    }
    description.check_processor(subject)?;
    policy.clone().add_to(&mut own);
    let (mut request, mut bundle) = (description.request()?, None);
    if let Some(file) = manifest {
        request = replace(request, file)?;
    } else {
        consent::remove_overridden(&mut request, &own);
        let requested_access = description
            .asks_for_bundle()
            .into_iter()
            .chain(consent::requested_access(&request, &own));
        let consent = Consent { accepts_any_policy: *accept_policy, trusted: Vec::new() };
        let help = "grant them with --accept-policy, or give it another policy with -m";
        consent
            .check(subject, None, requested_access.collect())
            .map_err(|refusal| refusal.help(help))?;
        bundle = description.unpack(&mut request)?;
    }
    if description.original == Original::LeftRunning && !copy {
        let refusal = Error::new(format!("{subject} is of a sandbox that was left running"));
        return Err(refusal.help(WHY_NO_COPIES));
    }
    policy.clone().add_to(&mut request);
    request.inherited = own.inherited;
    Ok((request, bundle))
}

/// Runs the sandbox to its end. Just before any guest runs, it commits `record` and sets `is_used`.
fn start(
    RestoreOptions { name, trace, explain, stats, .. }: RestoreOptions,
    request: Request,
    bundle: Option<Bundle>,
    image: &CheckedImage,
    mut record: Option<Record>,
    is_used: &mut bool,
) -> Result<ExitCode> {
    vault::check_without_enclave(&request)?;
    let plan = Plan::without_program(&request, 0o022)?;
    vault::prepare(&plan.config.policy)?;
    let (program, image) = (request.program.name.clone(), image.image()?);
    let name = name.map(|name| claim(&name, &Description::new(request, &plan, bundle.as_ref())?));
    let name = name.transpose()?;
    Reporting { trace, explain, stats }.run(&plan, program.as_ref(), |config, show| {
        let mut on_report = |report| {
            if matches!(report, Report::Ready) {
                if let Some(Err(error)) = record.take().map(Record::commit) {
                    // The guests still wait, and end with this process.
                    let error = unrecorded(&error);
                    say(&error);
                    process::exit(error.status() as i32);
                }
                *is_used = true;
            }
            show(report);
        };
        clathra_linux::run_movable(Sandbox { config }, Some(image), name, &mut on_report)
            .map_err(backend_error)
    })
}

fn unrecorded(error: &io::Error) -> Error {
    Error::new(format!("cannot record that the checkpoint is restored: {}", reason(error))).help(
        "set XDG_STATE_HOME to a persistent directory, or give the service a StateDirectory; \
         or add --copy, if copies may safely generate the same keys and nonces",
    )
}

/// The policy of a manifest. The guest stays who it was, and at home, unless that says otherwise.
fn replace(asked: Request, file: &Path) -> Result<Request> {
    let mut request = clathra_manifest::load(file)?;
    if request.signed().is_some() {
        return Err(Error::new(
            "a signed manifest runs only in an enclave, where checkpoints cannot be restored",
        ));
    }
    request.user = request.user.or(asked.user);
    request
        .env
        .splice(..0, asked.env.into_iter().filter(|it| it.name == "HOME" && it.value.is_some()));
    request.cwd = None;
    Ok(request)
}

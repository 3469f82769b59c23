//! `clathra verify`

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::ExitCode;
use std::time::{SystemTime, UNIX_EPOCH};

use clathra_manifest::error::{Error, Result};
use clathra_manifest::output::{print, say};
use clathra_manifest::text::{printable, reason};
use clathra_sgx::quote::{self, Claims, Platform, Refusal};

use crate::arguments::VerifyOptions;
use crate::arguments::enclaves::Requirements;

/// Far more than a quote or its collateral takes.
const MAX_BYTES: u64 = 4 << 20;

pub fn verify(options: VerifyOptions) -> Result<ExitCode> {
    let VerifyOptions { quote, collateral, at, requirements } = options;
    let collateral = collateral.as_deref().map(read).transpose()?;
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let refuse = |why: &str| Error::new(format!("quote {quote:?} is refused: {why}"));
    let claims = quote::verify(&read(&quote)?, collateral.as_deref(), at.unwrap_or_else(now))
        .map_err(|refusal| {
            let help = (refusal == Refusal::NoCollateral).then_some("add --collateral FILE");
            refuse(&refusal.to_string()).maybe_help(help)
        })?;
    if let Some((why, option)) = unmet_requirement(&claims, &requirements) {
        return Err(refuse(&why).maybe_help(option.map(|it| format!("{it} accepts that"))));
    }
    if requirements.mrenclave.is_none() && requirements.mrsigner.is_none() {
        say("warning: with neither --mrenclave nor --mrsigner, anybody's enclave is accepted");
    }
    print(&describe(&claims))?;
    Ok(ExitCode::SUCCESS)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
        .map_err(|error| Error::new(format!("cannot read {path:?}: {}", reason(&error))))?;
    Ok(bytes)
}

/// Why a genuine quote will not do, and the option that would let it.
fn unmet_requirement(
    claims: &Claims,
    requirements: &Requirements,
) -> Option<(String, Option<String>)> {
    let unless = |why: &str, option: &str| Some((why.into(), Some(option.into())));
    match &claims.platform {
        Platform::Simulated if !requirements.allow_simulated => {
            return unless("it is simulated, and anybody could have made it", "--allow-simulated");
        }
        // Whoever accepts a simulation has accepted that the host can read the enclave.
        Platform::Simulated => {}
        Platform::Hardware { .. } if claims.debug && !requirements.allow_debug => {
            return unless("it is of a debug enclave, which its host can read", "--allow-debug");
        }
        Platform::Hardware { status, .. } if status == "UpToDate" => {}
        Platform::Hardware { status, .. } if requirements.allow_status.contains(status) => {}
        Platform::Hardware { status, advisories } => {
            let why = format!("its platform's status is {status} ({})", advisories.join(", "));
            return unless(&why, &format!("--allow-status {status}"));
        }
    }
    let differs = |name, wanted: Option<&[u8]>, found: &[u8]| {
        let wanted = hex::encode(wanted.filter(|&wanted| wanted != found)?);
        Some(format!("its {name} is {}, and not {wanted}", hex::encode(found)))
    };
    let Claims { product_id, svn, .. } = *claims;
    let mismatches = [
        differs("mrenclave", requirements.mrenclave.as_ref().map(|it| &it[..]), &claims.mrenclave),
        differs("mrsigner", requirements.mrsigner.as_ref().map(|it| &it[..]), &claims.mrsigner),
        differs(
            "report data",
            requirements.report_data.as_ref().map(|it| &it[..]),
            &claims.report_data,
        ),
        (requirements.product_id.filter(|&wanted| wanted != product_id))
            .map(|wanted| format!("its product_id is {product_id}, and not {wanted}")),
        (requirements.min_svn.filter(|&least| svn < least))
            .map(|least| format!("its svn is {svn}, which is below {least}")),
    ];
    mismatches.into_iter().flatten().next().map(|why| (why, None))
}

fn describe(claims: &Claims) -> Vec<String> {
    let Claims { mrenclave, mrsigner, product_id, svn, debug, report_data, platform } = claims;
    let mut lines = vec![
        format!("mrenclave: {}", hex::encode(mrenclave)),
        format!("mrsigner: {}", hex::encode(mrsigner)),
        format!("product_id: {product_id}"),
        format!("svn: {svn}"),
        format!("debug: {debug}"),
        format!("report_data: {}", hex::encode(report_data)),
    ];
    match platform {
        Platform::Simulated => lines.push("status: simulated".into()),
        Platform::Hardware { status, advisories } => {
            lines.push(format!("status: {status}"));
            lines.extend(advisories.iter().map(|name| format!("advisory: {}", printable(name))));
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_debug_enclave_on_sound_hardware_needs_its_own_option() {
        let claims = Claims {
            mrenclave: [1; 32],
            mrsigner: [2; 32],
            product_id: 0,
            svn: 0,
            debug: true,
            report_data: [0; 64],
            platform: Platform::Hardware { status: "UpToDate".into(), advisories: Vec::new() },
        };
        let refused = unmet_requirement(
            &claims,
            &Requirements { allow_simulated: true, ..Requirements::default() },
        );
        assert_eq!(refused.unwrap().1.unwrap(), "--allow-debug");
        assert_eq!(
            unmet_requirement(
                &claims,
                &Requirements { allow_debug: true, ..Requirements::default() }
            ),
            None
        );
    }
}

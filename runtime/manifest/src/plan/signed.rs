//! Plans the host's side of a signed manifest, whose defaults were filled in when it was signed.

use libos_base::policy::{Config, Mount, User};

use super::mounts;
use crate::error::Result;
use crate::paths::to_bytes;
use crate::request::Request;
use crate::view::View;

/// The mounts keep their order, since the enclave knows the host's side of each by its place.
pub fn plan(request: &Request) -> Result<(Config, View)> {
    let (mut config, mut view) = (Config::default(), View::default());
    let Config { policy, program, .. } = &mut config;
    for mount in &request.mounts {
        let source = mounts::source(mount)?;
        view.insert(mount.path.clone(), source.clone());
        policy.mounts.push(Mount { path: to_bytes(&mount.path), source });
    }
    let user = request.user.map(|user| User { uid: user.uid, gid: user.gid.unwrap_or(user.uid) });
    policy.user = user.unwrap_or_default();
    (policy.network, policy.limits) = (request.network.clone(), request.limits);
    program.path = to_bytes(&request.program.name);
    program.cwd = request.cwd.as_ref().map(|(cwd, _)| to_bytes(&cwd.0)).unwrap_or_default();
    Ok((config, view))
}

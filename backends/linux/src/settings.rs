//! The environment variable that changes how sandboxes are confined.

use std::env;

/// Set to `off`, it makes the launcher act as on a host that allows no namespaces.
pub const NAMESPACES_VARIABLE: &str = "CLATHRA_NAMESPACES";

/// The error is the variable's value, if that is not valid.
pub fn namespaces_wanted() -> Result<bool, String> {
    match &*env::var_os(NAMESPACES_VARIABLE).unwrap_or_default().to_string_lossy() {
        "" | "auto" => Ok(true),
        "off" => Ok(false),
        other => Err(other.to_owned()),
    }
}

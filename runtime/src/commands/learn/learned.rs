//! The manifest that a run leads to, before it is written.

use clathra_manifest::Remarks;
use clathra_manifest::request::Request;

pub struct Lesson {
    pub request: Request,
    pub remarks: Remarks,
    /// Where the manifest will fall short of the run, or grant much.
    pub warnings: Vec<String>,
}

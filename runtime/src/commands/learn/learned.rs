//! The manifest that a run leads to, before it is written.

use clathra_manifest::Comments;
use clathra_manifest::request::Request;

pub struct Learned {
    pub request: Request,
    pub comments: Comments,
    /// Where the manifest will fall short of the run, or grant much.
    pub warnings: Vec<String>,
}

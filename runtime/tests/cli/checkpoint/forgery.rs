//! Images that no Clathra wrote, but whose checksums hold.

use super::FIXTURE;
use crate::scene::Scene;

const HEADER: usize = 20;
const TRAILER: usize = 12;

pub struct Parts {
    pub description: String,
    pub body: Vec<u8>,
}

impl Parts {
    pub fn of(image: &[u8]) -> Self {
        let length = u32::from_le_bytes(image[12..16].try_into().unwrap()) as usize;
        let (description, body) = image[HEADER..image.len() - TRAILER].split_at(length);
        Self { description: str::from_utf8(description).unwrap().into(), body: body.into() }
    }

    pub fn image(&self) -> Vec<u8> {
        let (description, body) = (self.description.as_bytes(), &self.body[..]);
        let header =
            [1, description.len() as u32, crc32fast::hash(description)].map(u32::to_le_bytes);
        let (length, checksum) =
            ((body.len() as u64).to_le_bytes(), crc32fast::hash(body).to_le_bytes());
        [b"CLATHCKP", header.as_flattened(), description, body, &length, &checksum].concat()
    }
}

fn fixture() -> Parts {
    Parts::of(&std::fs::read(FIXTURE).unwrap())
}

#[test]
fn a_processor_that_lacks_a_feature_is_refused() {
    let (scene, mut parts) = (Scene::new(), fixture());
    parts.description =
        parts.description.replace(r#""processor":[]"#, r#""processor":["sse3","avx4096"]"#);
    scene.file("image", parts.image());
    scene.clathra(&["restore", "image"]).refuses(125, &["needs a processor with avx4096\n"]);
}

#[test]
fn an_image_cannot_grant_itself_anything() {
    let (scene, mut parts) = (Scene::new(), fixture());
    let greed =
        r#"\n[[mount]]\nkind = 'rw'\npath = '/etc'\n[network]\nconnect = ['any']\n","bundle""#;
    parts.description = parts.description.replace(r#"","bundle""#, greed);
    scene.file("image", parts.image());
    scene.clathra(&["restore", "image"]).refuses(125, &["rw /etc at /etc", "connect any"]);
}

#[test]
fn no_change_to_the_records_panics_the_kernel() {
    let (scene, whole, mut random) = (Scene::new(), fixture(), fastrand::Rng::with_seed(9));
    let end = whole.body.len() - 8;
    let start = end - u64::from_le_bytes(whole.body[end..].try_into().unwrap()) as usize;
    // Most bytes of the records are zeros in tables of signals and registers.
    let telling: Vec<_> = (start..end + 8).filter(|&at| whole.body[at] != 0).collect();
    let mut refused = 0;
    for _ in 0..300 {
        let (mut parts, at) = (fixture(), *random.choice(&telling).unwrap());
        parts.body[at] = *random.choice(&[0, 1, 0x7f, 0xff, random.clone().u8(..)]).unwrap();
        scene.file("image", parts.image());
        let ran = scene.clathra(&["restore", "--copy", "--timeout", "1s", "image"]);
        assert!(!ran.stderr.contains("the sandbox failed"), "byte {at}: {}", ran.stderr);
        refused += usize::from(ran.stderr.contains("the image is malformed"));
    }
    assert!(refused > 0);
}

//! Domains in a locked manifest, a signed one and a bundle.

use std::fs;

use super::*;

fn scene(keys: &str, more: &str) -> Scene {
    let start = format!(
        "(call $hang) (call $is (call $last_fault) #{DEADLINE})
        (drop (call $divide #1 #0)) (call $is (call $last_fault) #{TRAP})
        (call $proc_exit (call $divide #84 #2))"
    );
    let main = program("math.divide/ii:i math.hang/:", "", &start);
    let table = domain("math", &format!("deadline = \"1s\"\n{keys}"));
    let scene = Scene::new();
    scene.file("app/math", math()).set_up(&main, &format!("calls = [\"math\"]\n{table}{more}"));
    scene
}

impl Scene {
    fn edit_manifest(&self, old: &str, new: &str) -> &Self {
        let text = String::from_utf8(self.read("app.toml")).unwrap();
        assert!(text.contains(old));
        self.file("app.toml", text.replace(old, new))
    }
}

#[test]
fn a_locked_manifest_pins_a_domains_module() {
    let scene = scene("", "");
    scene.edit_manifest("kind = \"ro\"", "kind = \"trusted\"");
    scene.clathra(&["lock", "app.toml", "-o", "locked.toml"]).prints("");
    scene.run(&["-m", "locked.toml"]).exits(42);
    scene.file("app/math", math().replace("div_u", "div_s"));
    scene.run(&["-m", "locked.toml"]).refuses(126, &["domain \"math\"", "cannot read"]);
}

#[test]
fn a_bundle_holds_its_domains_and_asks_for_all_that_they_get() {
    let mount = "[[mount]]\nkind = \"rw\"\npath = \"/data\"\nhost = \"data\"";
    let scene = scene("rw = [\"/data\"]", mount);
    scene.file("data/note", "").clathra(&["pack", "app.toml", "-o", "app.pack"]).prints("");
    fs::remove_dir_all(scene.path("app")).unwrap();
    let checked = scene.clathra(&["check", "app.pack"]).output();
    for part in ["compiled   2 modules", "domain     math from /app/math", "rw /data\n"] {
        assert!(checked.contains(part), "no {part:?} in: {checked}");
    }
    scene.run(&["app.pack"]).refuses(125, &["asks for", "/data"]);
    scene.run(&["--accept-policy", "app.pack"]).exits(42);
}

#[test]
#[cfg(feature = "sgx")]
fn a_signed_enclave_measures_its_domains() {
    let scene = scene("", "[sgx]\nsize = \"1G\"");
    scene.file("key.pem", &*crate::scene::KEY).edit_manifest("kind = \"ro\"", "kind = \"trusted\"");
    let sign = || scene.clathra(&["sign", "app.toml", "--key", "key.pem", "-o", "app.signed"]);
    let first = sign().output();
    scene.run(&["--backend", "sgx-sim", "-m", "app.signed"]).exits(42);
    scene.edit_manifest("deadline = \"1s\"", "deadline = \"2s\"");
    assert_ne!(sign().output(), first);

    let loose = "[[mount]]\nkind = \"ro\"\npath = \"/loose\"\nhost = \"app\"\n[sgx]";
    scene.edit_manifest("/app/math", "/loose/math").edit_manifest("[sgx]", loose);
    sign().refuses(125, &["/loose/math", "cannot be pinned"]);
}

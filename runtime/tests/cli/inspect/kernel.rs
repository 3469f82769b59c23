//! Holds what `inspect` says of the kernel against a running one.

use std::collections::BTreeSet;

use footprint::Vector;

use super::build;
use crate::scene::Scene;

#[test]
fn codes_are_those_that_the_kernel_serves() {
    let scene = Scene::new();
    build(&scene, "codes", "", include_str!("codes.c"));
    // Those of terminals and sockets, with each direction and the common sizes.
    let shapes = [0, 0x4004 << 16, 0x8004 << 16];
    let requests =
        (0x5400..0x5480).chain(0x8900..0x8990).flat_map(|it| shapes.map(|shape| shape | it));
    let vectors = [
        (Vector::Ioctl, "ioctl", Vec::from_iter(requests)),
        (Vector::Fcntl, "fcntl", Vec::from_iter((0..64).chain(1024..1088))),
        (Vector::Prctl, "prctl", Vec::from_iter(0..128)),
    ];
    for (vector, name, others) in vectors {
        let [listed, named] =
            vector.codes().map(|codes| BTreeSet::from_iter(codes.iter().map(|it| it.0)));
        let tried: Vec<_> =
            listed.iter().chain(&named).chain(&others).map(u32::to_string).collect();
        let mut command = vec!["./codes", name];
        command.extend(tried.iter().map(String::as_str));
        let served = scene.run(&command).output().lines().map(|it| it.parse().unwrap()).collect();
        let wrong: Vec<_> = listed.symmetric_difference(&served).collect();
        assert!(wrong.is_empty(), "the list of {name} codes is wrong about {wrong:#x?}");
    }
}

#[test]
fn each_pseudo_file_of_a_sandbox_is_known() {
    let script = "cd /; for f in proc/* proc/self/* proc/self/task/*/* proc/net/* proc/sys/*/* \
                  dev/* dev/pts/* sys/*/*/*/* sys/*/*/*/*/*/*; do echo /$f; done";
    for path in Scene::new().shell(&[], script).output().lines() {
        assert!(!path.contains('*') && libos_core::has_pseudo_file(path), "{path}");
    }
}

//! The files of `port/`, which are laid over musl's tree.

use crate::tarball;

/// The script that builds the library, in that tree.
pub const BUILD_SCRIPT: &str = "build.sh";
/// The options that clang is given, which the script installs.
pub const CLANG_CONFIG: &str = "clang.cfg";

macro_rules! files {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("../port/", $path))),)*] };
}

/// The path and the text of each.
pub const FILES: &[(&str, &str)] = files![
    "build.sh",
    "clang.cfg",
    "arch/wasm32/atomic_arch.h",
    "arch/wasm32/bits/alltypes.h.in",
    "arch/wasm32/bits/longs.h",
    "arch/wasm32/ksigaction.h",
    "arch/wasm32/pthread_arch.h",
    "arch/wasm32/reloc.h",
    "arch/wasm32/syscall_arch.h",
    "crt/wasm32/crt1.c",
    "src/env/wasm32/__reset_tls.c",
    "src/env/wasm32/main_with_environ.c",
    "src/linux/wasm32/sbrk.c",
    "src/sched/wasm32/sched_setscheduler.c",
    "src/setjmp/wasm32/longjmp.c",
    "src/string/wasm32/memcpy.c",
    "src/string/wasm32/memmove.c",
    "src/string/wasm32/memset.c",
    "src/thread/wasm32/__set_thread_area.c",
    "src/thread/wasm32/__unmapself.c",
    "src/thread/wasm32/clone.c",
    "src/thread/wasm32/pthread_cancel.c",
];

/// Changes with the library's sources. It is their FNV-1a hash.
pub const VERSION: u64 = {
    let (mut hash, mut index) = (mix(0xcbf2_9ce4_8422_2325, tarball::SHA256.as_bytes()), 0);
    while index < FILES.len() {
        (hash, index) = (mix(hash, FILES[index].1.as_bytes()), index + 1);
    }
    hash
};

const fn mix(mut hash: u64, mut bytes: &[u8]) -> u64 {
    while let [byte, rest @ ..] = bytes {
        (hash, bytes) = ((hash ^ *byte as u64).wrapping_mul(0x100_0000_01b3), rest);
    }
    hash
}

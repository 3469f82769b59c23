"""Podman and containerd run images that are built here, with Clathra as their runtime.

The engines need root. Each case runs its script in containers/ under `apart.sh`, which leaves the
machine's network, mounts, processes and cgroups as they are.
"""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from stage import SOURCES, Runner, Stage, Suite

SCRIPTS = SOURCES / "containers"
SETTINGS = SOURCES / "../../examples/containers/containerd.toml"
USER = 1000

# A path in an image, with its mode, its owner, and its contents, a link's target or None.
Tree = Mapping[str, tuple[int, int, bytes | str | None]]


def archive(tree: Tree) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, (mode, owner, contents) in tree.items():
            entry = tarfile.TarInfo(name)
            entry.mode, entry.uid, entry.gid = mode, owner, owner
            if isinstance(contents, bytes):
                entry.size = len(contents)
                tar.addfile(entry, io.BytesIO(contents))
            else:
                entry.type = tarfile.SYMTYPE if contents else tarfile.DIRTYPE
                entry.linkname = contents or ""
                tar.addfile(entry)
    return packed.getvalue()


def image(name: str, tree: Tree, settings: Mapping[str, object]) -> bytes:
    """An image of one layer, as `docker save` writes it."""
    layer = archive(tree)
    layers = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    config = {"architecture": "amd64", "os": "linux", "config": settings, "rootfs": layers}
    index = [
        {"Config": "config.json", "RepoTags": [f"localhost/{name}:1"], "Layers": ["layer.tar"]}
    ]
    parts = {"config.json": json.dumps(config), "manifest.json": json.dumps(index)}
    files = {"layer.tar": layer} | {path: text.encode() for path, text in parts.items()}
    return archive({path: (0o644, 0, contents) for path, contents in files.items()})


def busybox_tree() -> Tree:
    busybox = Path("/bin/busybox")
    applets = subprocess.run([busybox, "--list"], check=True, capture_output=True, text=True)
    accounts = f"root:x:0:0::/root:/bin/sh\nann:x:{USER}:{USER}::/home/ann:/bin/sh\n"
    return {
        **{directory: (0o755, 0, None) for directory in ("bin", "etc", "home")},
        **{f"bin/{applet}": (0o777, 0, "busybox") for applet in applets.stdout.split()},
        "bin/busybox": (0o755, 0, busybox.read_bytes()),
        "etc/passwd": (0o644, 0, accounts.encode()),
        "etc/group": (0o644, 0, f"root:x:0:\nann:x:{USER}:\n".encode()),
        "etc/shadow": (0o600, 0, b"of root\n"),
        "home/ann": (0o700, USER, None),
        "home/ann/diary": (0o600, USER, b"of ann\n"),
        "tmp": (0o1777, 0, None),
    }


def prepare(stage: Stage) -> None:
    directory = stage.guests / "containers"
    shutil.copytree(SCRIPTS, directory)
    shutil.copy(SETTINGS, directory)
    (stage.root / "clathra-oci").symlink_to(stage.clathra)

    module = directory / "show.wasm"
    build = ["clang", "--target=wasm32-wasi", "-O2", str(SCRIPTS / "show.c"), "-o", str(module)]
    subprocess.run(build, check=True)
    wasm_tree: Tree = {
        "app": (0o755, 0, None),
        "app/show.wasm": (0o644, 0, module.read_bytes()),
        "app/near": (0o644, 0, b"near\n"),
        "etc": (0o755, 0, None),
        "etc/far": (0o644, 0, b"far\n"),
    }
    wasm_settings = {"Cmd": ["show.wasm", "near", "/etc/far"], "WorkingDir": "/app"}
    elf_settings = {"Cmd": ["sleep", "1000"], "Env": ["PATH=/bin"]}
    (directory / "wasm.tar").write_bytes(image("wasm", wasm_tree, wasm_settings))
    (directory / "elf.tar").write_bytes(image("elf", busybox_tree(), elf_settings))


def drive(script: str, runner: Runner) -> str:
    directory = runner.stage.guests / "containers"
    sudo = [] if os.getuid() == 0 else ["sudo"]
    words = [directory / "apart.sh", directory / script, runner.stage.root / "clathra-oci"]
    output = Runner(runner.stage, os.getuid(), time_limit_seconds=900).natively([*sudo, *words])
    return f"{output.count('holds: ')} checks"


SUITE = Suite(
    name="containers",
    needs={
        "podman": "podman",
        "containerd": "containerd",
        "/bin/busybox": "busybox-static",
        "/sbin/ip": "iproute2",
        "clang": "clang",
        "wasm-ld": "lld",
        "/usr/lib/wasm32-wasi/libc.a": "wasi-libc",
        "/usr/share/doc/libclang-rt-dev-wasm32/copyright": "libclang-rt-dev-wasm32",
    },
    prepare=prepare,
    cases={engine: partial(drive, f"{engine}.sh") for engine in ("podman", "containerd")},
    quick=False,
    as_root=True,
)

"""Upstream's sources, as Debian's mirror has them. The system's own apt state is not changed."""

import subprocess
from pathlib import Path

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def fetch(packages: list[str], directory: Path) -> None:
    """Leaves a tree for each package in `directory`, under the package's name.

    Debian's series of patches is not applied. A package in the older format, such as make, gets its
    one diff, without which its tarball does not build.
    """
    state = directory / "apt"
    (state / "lists/partial").mkdir(parents=True)
    query = ["--format", "$(REPO_URI) $(RELEASE)", "Label: Debian", "Identifier: Packages"]
    targets = subprocess.check_output(["apt-get", "indextargets", *query], text=True)
    lines = (f"deb-src [signed-by={KEYRING}] {it} main\n" for it in set(targets.splitlines()))
    (state / "sources.list").write_text("".join(lines))
    settings = [f"Dir::Etc::SourceList={state}/sources.list", "Dir::Etc::SourceParts=/dev/null"]
    settings += [
        f"Dir::State::Lists={state}/lists",
        f"Dir::Cache={state}",
        "APT::Sandbox::User=root",
    ]
    apt = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings)]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "source", "--download-only", *packages], cwd=state, check=True)
    for package in packages:
        [description] = state.glob(f"{package}_*.dsc")
        options = ["-q", "--no-check", "--no-copy", "--skip-patches", "--extract"]
        subprocess.run(["dpkg-source", *options, description, directory / package], check=True)

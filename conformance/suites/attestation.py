"""Signing and attestation, held against code and data that are not Clathra's.

Fortanix's tools measure and sign the same enclave, and `verify` checks the quote of a real machine
that is published in the `dcap-qvl` crate.
"""

import json
import shutil
import subprocess
from functools import partial
from pathlib import Path

from stage import SOURCES, Command, Failure, Runner, Stage, Suite, expect_same

REPOSITORY = SOURCES.parents[1]
TOOLS = "sgxs-tools@0.10.0"
BINARIES = ["sgxs-sign", "sgxs-info"]

MANIFEST = """
version = 1
program = { path = "/bin/cat" }
sgx = { size = "256M", product_id = 7, svn = 3, debug = %s }
"""
# Both sign the same day. The second number of a pair is the bits that the host may choose.
FORTANIX = """
set -e
exec 3>&1 >/dev/null 2>log
trap 'test $? = 0 || cat log >&3' EXIT
export PATH="$1:$PATH"
echo "$2" >app.toml
eval "$3"
SOURCE_DATE_EPOCH=1750000000 clathra sign app.toml --key key.pem -o app \\
    --sgxs app.sgxs --sigstruct ours.sig >printed
sgxs-info summary app.sgxs >summary
openssl rsa -in key.pem -pubout -out public.pem
cp ours.sig theirs.sig
sgxs-sign --key key.pem --resign-verify public.pem --date 20250615 --isvprodid 7 --isvsvn 3 \\
    --attributes "$4/0" --xfrm 3/0xe4 --miscselect 0/1 app.sgxs theirs.sig >>printed
"""

# The sample's collateral is good from 19 June to 19 July 2025.
SAMPLE_DAY = "2025-07-01"
SAMPLE_STATUS = ["--allow-status", "ConfigurationAndSWHardeningNeeded"]
MRENCLAVE = slice(112, 144)
# A byte in each signed part of a quote of version 3.
PARTS = {
    "header": 8,
    "attributes": 96,
    "mrenclave": MRENCLAVE.start,
    "report data": 400,
    "signature": 440,
    "attestation key": 510,
    "quoting enclave's report": 640,
    "its signature": 960,
    "certificate": 1500,
}


def sample_directory() -> Path:
    command = ["cargo", "metadata", "--locked", "--format-version=1"]
    output = subprocess.run(command, cwd=REPOSITORY, check=True, stdout=subprocess.PIPE).stdout
    package = next(it for it in json.loads(output)["packages"] if it["name"] == "dcap-qvl")
    return Path(package["manifest_path"]).parent / "sample"


def prepare(stage: Stage) -> None:
    if not all(map(shutil.which, BINARIES)):
        options = ["--quiet", "--locked", "--debug", "--root", str(stage.root)]
        binaries = [f"--bin={name}" for name in BINARIES]
        subprocess.run(["cargo", "install", *options, *binaries, TOOLS], check=True)
    for name in BINARIES:
        shutil.copy(shutil.which(name) or stage.root / "bin" / name, stage.root)
    samples = sample_directory()
    for name in "sgx_quote", "sgx_quote_collateral.json":
        shutil.copyfile(samples / name, stage.guests / name)
    shutil.copytree(REPOSITORY / "examples/provisioning", stage.guests / "provisioning")


def fortanix(keygen: str, debug: bool, runner: Runner) -> None:
    manifest = MANIFEST % str(debug).lower()
    attributes = "6" if debug else "4"
    runner.natively(["sh", "-c", FORTANIX, "sh", runner.stage.root, manifest, keygen, attributes])
    ours, _, theirs = (line.split()[1] for line in (runner.work / "printed").open())
    expect_same(theirs, ours)
    if (runner.work / "ours.sig").read_bytes() != (runner.work / "theirs.sig").read_bytes():
        raise Failure("the two SIGSTRUCTs differ")
    if "Tcs" not in (runner.work / "summary").read_text():
        raise Failure("sgxs-info finds no thread control structure")


def verify(runner: Runner, quote: bytes, options: list[str]) -> str:
    """What `verify` says, and then its status."""
    guests = runner.stage.guests
    (guests / "quote").write_bytes(quote)
    collateral: Command = ["--collateral", guests / "sgx_quote_collateral.json"]
    command: Command = [runner.stage.clathra, "verify", guests / "quote", *collateral, *options]
    return runner.natively(["sh", "-c", '"$@"; echo "status $?"', "sh", *command])


def sample(runner: Runner) -> bytes:
    return (runner.stage.guests / "sgx_quote").read_bytes()


def expect(output: str, what: str, *parts: str) -> None:
    if not all(part in output for part in parts):
        raise Failure(f"{what}: expected {parts} in:\n{output}")


def real_quote(runner: Runner) -> None:
    quote = sample(runner)
    options = ["--at", SAMPLE_DAY, "--mrenclave", quote[MRENCLAVE].hex()]
    expect(verify(runner, quote, options + SAMPLE_STATUS), "as it is", "INTEL-SA-", "status 0")
    expect(verify(runner, quote, options), "unpatched", "--allow-status", "status 125")
    for day in "2025-06-01", "2025-08-01":
        output = verify(runner, quote, ["--at", day, *SAMPLE_STATUS])
        expect(output, day, "fails verification", "status 125")


def altered_quote(runner: Runner) -> str:
    for part, offset in PARTS.items():
        quote = bytearray(sample(runner))
        quote[offset] ^= 2
        options = ["--at", SAMPLE_DAY, "--allow-debug", "--allow-simulated", *SAMPLE_STATUS]
        expect(verify(runner, bytes(quote), options), part, "fails verification", "status 125")
    return f"refused with a bit changed in each of {len(PARTS)} parts"


def provisioning(runner: Runner) -> None:
    script = runner.stage.guests / "provisioning/run.sh"
    command: Command = ["env", f"CLATHRA={runner.stage.clathra}", script, "--allow-simulated"]
    output = runner.natively(command)
    expect(output, "the example", "3 /data/patients", "its mrenclave is", "leak got no key")


SUITE = Suite(
    name="attestation",
    needs={
        "openssl": "openssl",
        "pkg-config": "pkg-config",
        "/usr/include/openssl/ssl.h": "libssl-dev",
        "/sbin/ip": "iproute2",
    },
    prepare=prepare,
    cases={
        "fortanix": partial(fortanix, "clathra keygen --signing key.pem", False),
        "fortanix-debug": partial(fortanix, "openssl genrsa -3 -out key.pem 3072", True),
        "real-quote": real_quote,
        "altered-quote": altered_quote,
        "provisioning": provisioning,
    },
    quick=False,
    isolated=True,
)

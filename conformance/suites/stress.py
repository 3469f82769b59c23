#!/usr/bin/env python3
"""Runs stress-ng's stressors in turn, round after round, in one sandbox.

The run fails if a stressor fails or hangs, or if the kernel's heap, with its caches dropped, grows
after the first round. $CLATHRA names the binary; the default is `clathra` on the PATH.
"""

import argparse
import subprocess
import sys

from stage import SOURCES, isolated, make_stage

# A record is kept for each of the most threads that there have ever been at once.
HEAP_TOLERANCE_KIB = 16


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stressors", nargs="*", help="by default, those of stressors.txt")
    parser.add_argument("--minutes", type=float, default=10, help="the least time to run (10)")
    options = parser.parse_args()
    lines = (SOURCES / "stress/stressors.txt").read_text().splitlines()
    chosen = [line for line in lines if not line.startswith("#")]
    if options.stressors:
        chosen = [line for line in chosen if line.split()[0] in options.stressors]

    heaps, failures = [], 0
    script = (SOURCES / "stress/rounds.sh").read_text()
    seconds = round(options.minutes * 60)
    with make_stage() as stage:
        # A hang of the whole kernel ends with the sandbox's own time limit.
        limit = f"{2 * seconds + 20 * len(chosen)}s"
        words = [*isolated(), str(stage.clathra), "run", "--timeout", limit, "--cwd", "/tmp"]
        words += ["--user", "0", "bash", "-c", script, "rounds.sh", str(seconds), *chosen]
        with subprocess.Popen(
            words, cwd="/", stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace"
        ) as sandbox:
            for line in sandbox.stdout or ():
                print(line, end="", flush=True)
                match line.split():
                    case ["Slab:", kib, "kB"]:
                        heaps.append(int(kib))
                    case ["FAILED", *_]:
                        failures += 1

    grew = len(heaps) < 2 or heaps[-1] > heaps[0] + HEAP_TOLERANCE_KIB
    print(f"the kernel's heap after each round, in KiB: {heaps}")
    print(f"{len(heaps) * len(chosen) - failures} passed, {failures} failed")
    return 1 if failures or grew or sandbox.returncode else 0


if __name__ == "__main__":
    sys.exit(main())

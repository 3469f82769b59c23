"""Types at the bash that its argument names, on a terminal. Prints `done`, or fails."""

import os
import pty
import signal
import sys
import time

child, terminal = pty.fork()
if child == 0:
    os.execve(
        sys.argv[1], ["bash", "--norc"], {**os.environ, "PS1": "$((6 * 7))> ", "TERM": "dumb"}
    )


def type_in(keys: str, *answers: str) -> None:
    """Waits until the terminal has shown each answer."""
    os.write(terminal, keys.encode())
    shown = ""
    while not all(answer in shown for answer in answers):
        shown += os.read(terminal, 4096).decode()


signal.alarm(120)
type_in("", "42> ")
type_in("sh -c 'echo $((8 * 8)); exec sleep 100'\n", "64")
type_in("\x1a", "Stopped", "42> ")
type_in("bg\n", "&", "42> ")
type_in("jobs\n", "Running", "42> ")
type_in("fg\n", "sleep 100")
while os.tcgetpgrp(terminal) == child:
    time.sleep(0.01)
type_in("\x03", "42> ")
type_in("echo status $?\n", "status 130", "42> ")
for _ in range(3):
    type_in("echo $((9 * 9)); while :; do :; done\n", "81")
    type_in("\x03", "42> ")
type_in("exit 7\n")
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
print("done")

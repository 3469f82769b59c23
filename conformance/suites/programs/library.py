"""Prints what the parts of Python's library that lean on the kernel give."""

import asyncio
import concurrent.futures
import hashlib
import mmap
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path


def digest(size: int) -> str:
    return hashlib.sha256(b"x" * size).hexdigest()[:8]


def pools() -> None:
    sizes = range(0, 8_000_000, 1_000_000)
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        print(list(threads.map(digest, sizes)))
    with concurrent.futures.ProcessPoolExecutor(3) as processes:
        print(list(processes.map(digest, sizes)))


def children() -> None:
    print(len(subprocess.check_output(["cat"], input=bytes(1_000_000))))
    print(subprocess.call([sys.executable, "-c", "import os; os.kill(os.getpid(), 15)"]))
    try:
        subprocess.run(["sleep", "100"], timeout=0.05, check=True)
    except subprocess.TimeoutExpired as error:
        print(error.cmd, "timed out")


async def echo_later(number: int) -> bytes:
    await asyncio.sleep(number / 100)
    child = await asyncio.create_subprocess_exec("echo", str(number), stdout=subprocess.PIPE)
    return (await child.communicate())[0]


async def event_loop() -> None:
    print(await asyncio.gather(*map(echo_later, range(4))))


def signals() -> None:
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        time.sleep(100)
    except KeyboardInterrupt:
        print("interrupted")


def files() -> None:
    Path("tree").mkdir()
    Path("tree/data").write_bytes(b"." * 10)
    with open("tree/data", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[2:5] = b"map"
    shutil.copytree("tree", "copy")
    shutil.unpack_archive(shutil.make_archive("archive", "zip", "copy"), "unpacked")
    print(Path("unpacked/data").read_bytes(), sorted(os.listdir()))


def database() -> None:
    writer, reader = sqlite3.connect("test.db"), sqlite3.connect("test.db")
    print(writer.execute("pragma journal_mode = wal").fetchone())
    with writer:
        writer.execute("create table numbers (n)")
        writer.executemany("insert into numbers values (?)", ((n,) for n in range(10_000)))
    print(reader.execute("select sum(n) from numbers").fetchone())


if __name__ == "__main__":
    pools()
    children()
    asyncio.run(event_loop())
    signals()
    files()
    database()

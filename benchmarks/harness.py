"""What every benchmark shares: timing, memory, and the table it returns."""

import math
import re
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[1]


class MissingData(Exception):
    """A benchmark's data set is not on this machine."""


def data_folder(name):
    folder = ROOT.parent / "shared" / "data" / name
    if not folder.is_dir():
        raise MissingData(f"../shared/data/{name} is absent")
    return folder


def processor():
    [name, *_] = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["?"]
    return name


@dataclass
class Table:
    """Results, with a sentence or two on how they were measured."""

    title: str
    method: str
    columns: list[str]
    rows: list[list] = field(default_factory=list)

    def add(self, *cells):
        self.rows.append(list(cells))

    def markdown(self):
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        body = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
        return f"## {self.title}\n\n{self.method}\n\n{body}\n"


def race(*calls, repeats=7, budget=3.0):
    """Return each call's best CPU time in seconds.

    The calls take turns, after a warm-up that also absorbs any compilation. Rounds stop early once
    `budget` seconds are spent.
    """
    for call in calls:
        call()
    best = [math.inf] * len(calls)
    started = time.process_time()
    for _ in range(repeats):
        best = [min(old, timed(call)[1]) for old, call in zip(best, calls, strict=True)]
        if time.process_time() - started > budget:
            break
    return best


def timed(call):
    """Return the result of one call, and its CPU time in seconds."""
    started = time.process_time()
    result = call()
    return result, time.process_time() - started


def peak_memory(function, *args):
    """Run ``function(*args)`` in a new process; return its peak resident bytes and CPU seconds."""
    script = (
        f"from {function.__module__} import {function.__name__} as work\n"
        "from benchmarks.harness import timed\n"
        f"seconds = timed(lambda: work(*{args!r}))[1]\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0], seconds)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE)
    done.check_returncode()
    kibibytes, seconds = done.stdout.split()[-2:]
    return int(kibibytes) * 1024, float(seconds)


def duration(seconds):
    for unit, scale in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= scale:
            return f"{float(f'{seconds / scale:.3g}'):g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def megabytes(n_bytes):
    return f"{n_bytes / 1e6:,.0f} MB"


def speedup(theirs, ours):
    return f"{float(f'{theirs / ours:.2g}'):g}x"

"""Two sides take turns and the median counts."""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

SETTLE_SECONDS = 2  # Polars hands freed memory back in the background, which would be billed to the other side.
LEAST_SECONDS = 0.3  # Quick calls get more rounds.


def race(
    ours: Callable[[], object], theirs: Callable[[], object], rounds: int, agree: Callable | None = None
) -> tuple[float, float]:
    """The first round is not timed, and `agree` gets its two answers."""
    answers = ours(), theirs()
    if agree:
        agree(*answers)
    del answers
    times: tuple[list[float], list[float]] = ([], [])
    while len(times[0]) < rounds or sum(map(sum, times)) < LEAST_SECONDS:
        for side, call in zip(times, (ours, theirs), strict=True):
            if side and side[-1] > SETTLE_SECONDS / 2:
                time.sleep(SETTLE_SECONDS)
            side.append(seconds_of(call))
    return statistics.median(times[0]), statistics.median(times[1])


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def heading(title: str = "seconds", sides: tuple[str, str] = ("ours", "plain")) -> None:
    print(f"{title:<40}{sides[0]:>8}{sides[1]:>8}  {'ratio':<16}target")


def show(case: str, ours: float, theirs: float, target: float | None = None, slack: float = 0) -> None:
    """`target` is the lowest ratio of their time to ours that meets it, once `slack` seconds are taken off ours."""

    def ratio(value: float) -> str:
        return f"{value:.2f}x as fast" if value >= 1 else f"{1 / value:.2f}x as long"

    goal = f"{ratio(target)}{f' + {1000 * slack:.0f} ms' if slack else ''}" if target else ""
    verdict = f"{goal}: {'met' if theirs >= target * (ours - slack) else 'MISSED'}" if target else ""
    print(f"{case:<40}{ours:>8.4f}{theirs:>8.4f}  {ratio(theirs / ours):<16}{verdict}", flush=True)


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def apart(function: Callable, *arguments: object) -> object:
    """Call a function in a process of its own, so that its memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def python(*arguments: object) -> Callable[[], None]:
    """A call of the interpreter, in this folder. It keeps compiled modules, as an installed package has them."""
    given = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    def call() -> None:
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=Path(__file__).parent, env=given, capture_output=True, text=True)
        assert done.returncode < 2 and "Traceback" not in done.stderr, done.stdout + done.stderr

    return call

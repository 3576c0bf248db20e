"""Measure the time and memory to read 400,000 problems, as ratios against 40,000. Linear growth is 10."""

import csv
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from samrpo.tasks.files import read_problems

SMALL, LARGE = 40_000, 400_000
FORMATS = ("jsonl", "json", "csv", "parquet")
WORST_RATIO = 15


def write(path: Path, count: int) -> None:
    story = "A train leaves at noon, and another follows it at twice the speed. " * 3
    rows = [{"id": n, "problem": f"{story}What is {n} / 2?", "answer": n / 2} for n in range(count)]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
        return
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        elif path.suffix == ".json":
            file.write(json.dumps(rows))
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def measure(path: Path, count: int) -> tuple[float, float]:
    """Read a file, and return the processor seconds and the growth of peak memory in megabytes."""
    memory, start = peak_megabytes(), time.process_time()
    problems = read_problems(path)
    seconds = time.process_time() - start
    assert len(problems) == count
    return seconds, peak_megabytes() - memory


def in_new_process(function: Callable[[Path, int], Any], path: Path, count: int) -> Any:
    """Call a function in a new process, because a process's peak memory never falls."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, path, count).result()


def cost(extension: str, count: int) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"train.{extension}")
        in_new_process(write, path, count)
        return in_new_process(measure, path, count)


def main() -> None:
    print(f"| Format | Time, {LARGE:,} rows | Against {SMALL:,} | Memory | Against {SMALL:,} |")
    print("|---|---|---|---|---|")
    ratios = []
    for extension in FORMATS:
        (few_seconds, few_memory), (seconds, memory) = cost(extension, SMALL), cost(extension, LARGE)
        ratios += [seconds / few_seconds, memory / few_memory]
        print(f"| {extension} | {seconds:.1f} s | {ratios[-2]:.1f} | {memory:.0f} MB | {ratios[-1]:.1f} |")
    if max(ratios) > WORST_RATIO:
        sys.exit(f"Growth is worse than linear: a ratio is above {WORST_RATIO}.")


if __name__ == "__main__":
    main()

"""Peak memory to plan `table3`, and for one of its jobs to read its data, on invented files of Eurus-2-RL's shape.

It writes 2 GB to the temporary folder, and takes several GB of memory.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from data_loading import in_new_process, peak_megabytes

from samrpo.experiments.commands.reproduce import compose_reproduction
from samrpo.experiments.launch.plan import plan_sweep

SPLITS = {"train": (455_000, 25_000), "validation": (1024, 1024)}
"""Rows of math, and of code."""
TEST_BYTES = {"codecontests": 250_000, "taco": 150_000, "apps": 100_000, "codeforces": 20_000}
"""The mean size of a problem's tests. Each source's rows lie together, which makes the largest pages."""
ROW_GROUPS = (1000, 480_000)
TARGET_MB = 1000


def write_mirror(mirror: Path, row_group: int) -> None:
    rng = np.random.default_rng(0)
    numbers = " ".join(map(str, rng.integers(1000, size=4_000_000) ** 2))

    def row(source: str) -> dict[str, Any]:
        size = int(rng.lognormal(-0.5, 1) * TEST_BYTES.get(source, 0))
        start = rng.integers(len(numbers) - size)
        tests = json.dumps({"inputs": [numbers[start : start + size]], "outputs": ["1"]})
        question = numbers[start : start + (2000 if size else 300)]
        return {
            "data_source": source,
            "prompt": [{"role": "system", "content": "Think. " * 50}, {"role": "user", "content": question}],
            "ability": "code" if source in TEST_BYTES else "math",
            "reward_model": {"ground_truth": tests if source in TEST_BYTES else "42", "style": "rule"},
        }

    (mirror / "eurus").mkdir(parents=True)
    for split, (math, code) in SPLITS.items():
        sources = ["numina"] * math + [source for source in TEST_BYTES for _ in range(code // len(TEST_BYTES))]
        parts = [pa.Table.from_pylist([*map(row, sources[n : n + 1024])]) for n in range(0, len(sources), 1024)]
        pq.write_table(pa.concat_tables(parts), mirror / f"eurus/{split}.parquet", row_group_size=row_group)


def measure(mirror: Path, _: int) -> tuple[float, float]:
    """Peak megabytes after planning, and after a job has read every problem too."""
    os.environ["SAMRPO_CACHE"] = str(mirror / "cache")  # The invented files' hashes must not be recorded for real.
    plans = plan_sweep(compose_reproduction("table3", [f"data.mirror={mirror}", "backend=local"]))
    launch = peak_megabytes()
    datasets = plans[-1].task.train, *plans[-1].task.benchmarks
    references = sum(bool(problem.reference) for dataset in datasets for problem in dataset.problems)
    assert references == sum(code for _, code in SPLITS.values())
    return launch, peak_megabytes()


def main() -> None:
    print("| Rows in a row group | File | Launch | Job |\n|---|---|---|---|")
    launches = []
    for row_group in ROW_GROUPS:
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(write_mirror, Path(folder), row_group)
            launch, job = in_new_process(measure, Path(folder), row_group)
            size = Path(folder, "eurus/train.parquet").stat().st_size / 1e6
        print(f"| {row_group:,} | {size:,.0f} MB | {launch:,.0f} MB | {job:,.0f} MB |")
        launches.append(launch)
    if max(launches) > TARGET_MB:
        sys.exit(f"A launch took over {TARGET_MB} MB.")


if __name__ == "__main__":
    main()

"""How often the report's 95% intervals hold the truth, and how often equal methods are called different."""

import sys
from pathlib import Path

import pandas as pd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from simulation import CASES, advised_seeds, coverage, false_findings

TRIALS = 2000
ADVICE_TRIALS = 300

if __name__ == "__main__":
    rows = {
        case.name: coverage(case, TRIALS, bootstrap=len(case.problems) == 1 and case.seeds == case.other_seeds)
        | false_findings(case, TRIALS, comparisons=4)
        for case in CASES
    }
    print(f"Percent of {TRIALS} trials\n{(100 * pd.DataFrame(rows).T).round(1).to_string()}")
    advice = {f"gain {gain}": advised_seeds(CASES[0], ADVICE_TRIALS, gain) for gain in (0.6, 0.3, 0.15, 0)}
    print(f"More seeds, for {CASES[0].name}\n{(100 * pd.DataFrame(advice).T).round().to_string()}")

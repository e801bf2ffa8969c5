"""A slice of ci/fuzz.py, without sanitizers."""

import re
import subprocess
import sys
from pathlib import Path


def test_mutated_models_give_a_result_or_our_error():
    command = [sys.executable, Path(__file__).parents[1] / "ci/fuzz.py", "--quick", "--count", "1000"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    counts = {outcome: int(count) for count, outcome in re.findall(r"(\d+) (ran|refused)", done.stdout)}
    assert sum(counts.values()) == 1000
    assert min(counts["ran"], counts["refused"]) > 200  # or it has stopped reaching the kernels, or mutating

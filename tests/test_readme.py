"""The README's first command, on the real MiniLM."""

import subprocess
import sys

import pytest
from example import ROOT, example

SCORES = [0.47, 0.42, 0.11, -0.03, -0.03]  # What the example prints when it runs on onnxruntime.


@pytest.mark.slow
def test_the_first_command_ranks_the_sentences_about_refunds_first():
    command = example("README.md", "first-command")
    install, run = command.split(" && ")
    assert install == 'pip install ".[examples]"'  # tox has installed that extra.
    program, *arguments = run.split()
    assert program == "python"

    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    _query, *ranking, summary = done.stdout.splitlines()
    scores, sentences = zip(*(line.split(maxsplit=1) for line in ranking), strict=True)
    assert {sentence.split()[0] for sentence in sentences[:2]} == {"Refunds", "You"}
    assert list(map(float, scores)) == pytest.approx(SCORES, abs=0.011)
    assert "onnx_light_cpu" in summary

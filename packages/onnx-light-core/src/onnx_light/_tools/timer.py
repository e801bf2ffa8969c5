"""Times runs, lets rivals take turns, and tells a gain from noise. The tools and the benchmarks use it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from .._base.dtypes import Array

Run = Callable[[], object]

FEWEST_ROUNDS = 5
"""With fewer, even winning them all happens by chance more than one time in twenty."""
SPIN_SECONDS = 0.15
"""A runtime's idle threads may spin this long after its last run, and would slow another's."""
_CHANCE = 0.05
_BRIEF_SECONDS = 1e-3
_MOST_REPEATS = 8
_RESOLUTION_SECONDS = 1e-9

clock: Callable[[], float] = time.perf_counter


def durations(run: Run, *, fewest: int, seconds: float = 0) -> list[float]:
    """Returns the time of each of at least `fewest` runs, which go on until `seconds` have passed."""
    times: list[float] = []
    deadline = clock() + seconds
    while len(times) < fewest or clock() < deadline:
        start = clock()
        run()
        times.append(clock() - start)
    return times


def repeats_for(seconds: float) -> int:
    """Returns how many runs make a sample. Brief ones need several: the first may wake the workers."""
    if seconds > _BRIEF_SECONDS:
        return 1
    return min(_MOST_REPEATS, 2 + int(_BRIEF_SECONDS / 4 / max(seconds, _RESOLUTION_SECONDS)))


def _order(rivals: int, round_number: int) -> list[int]:
    """The order rotates, so that no rival always goes first."""
    return [(round_number + turn) % rivals for turn in range(rivals)]


def take_turns(
    runs: Sequence[Run],
    *,
    rounds: int,
    seconds: float,
    fewest: int,
    pause: float,
    progress: Callable[[float], object] | None = None,
) -> list[list[list[float]]]:
    """Gives each rival a turn in each round, so that a change in the machine's load reaches them all alike.

    A turn is a pause, one run that is not counted, and `durations`. It returns those by rival and round.
    """
    times: list[list[list[float]]] = [[] for _ in runs]
    turns = [index for number in range(rounds) for index in _order(len(runs), number)]
    for done, index in enumerate(turns, 1):
        time.sleep(pause)
        runs[index]()
        times[index].append(durations(runs[index], fewest=fewest, seconds=seconds))
        if progress:
            progress(done / len(turns))
    return times


def race(
    rivals: Sequence[Callable[[], Sequence[float]]],
    *,
    cost: float,
    aim: float,
    deadline: float,
    most_rounds: int,
    fewest_rounds: int = FEWEST_ROUNDS,
    insist: bool = False,
    after_round: Callable[[], object] = lambda: None,
) -> Array:
    """Takes turns under a budget of time. Each rival times itself, and returns the parts of one sample.

    It returns seconds by rival, round and part. It stops at `aim` if it has enough rounds, and
    takes no sample that would end after `deadline`, except, with `insist`, in the first round. `cost` is the
    expected time of one sample.
    """
    count = len(rivals)
    costs = [cost] * count
    rounds: list[list[Sequence[float]]] = []
    while len(rounds) < most_rounds and (len(rounds) < fewest_rounds or clock() + sum(costs) <= aim):
        samples = {}
        for index in _order(count, len(rounds)):
            start = clock()
            if start + costs[index] > deadline and (rounds or not insist):
                break
            samples[index] = rivals[index]()
            costs[index] = clock() - start
        if len(samples) < count:
            break
        rounds.append([samples[index] for index in range(count)])
        after_round()
    if not rounds:
        return np.empty((count, 0, 0))
    return np.maximum(np.array(rounds), _RESOLUTION_SECONDS).swapaxes(0, 1)


def assured_speedup(baseline: Array, rival: Array) -> float:
    """Returns a lower bound, at 95% confidence, on the median ratio of times that were taken in pairs, or 0.

    It is the sign test's bound, so it assumes nothing about the distribution of the noise.
    """
    count, bound, chance = len(baseline), 0.0, 0.0
    for losses, ratio in enumerate(np.sort(baseline / rival)):
        chance += math.comb(count, losses) / 2**count
        if chance > _CHANCE:
            break
        bound = float(ratio)
    return bound

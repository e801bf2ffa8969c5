"""Timing rivals in turns, and telling a gain from noise."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from ..._base.dtypes import Array

FEWEST_ROUNDS = 5
"""With fewer, even winning them all happens by chance more than one time in twenty."""
_CHANCE = 0.05
_BRIEF = 1e-3  # seconds

clock: Callable[[], float] = time.perf_counter


class Progress:
    """Hears how a calibration goes. It is never called while a run is being timed."""

    def advance(self, fraction: float) -> None:
        """How much of the work is done."""

    def note(self, text: str) -> None:
        """A line for those who asked for details."""


def repeats_for(seconds: float) -> int:
    """How many runs make one sample. Brief ones need several: the first may have to wake the workers."""
    return 1 if seconds > _BRIEF else min(8, 2 + int(_BRIEF / 4 / max(seconds, 1e-9)))


def fastest(run: Callable[[], object], repeats: int) -> float:
    best = math.inf
    for _ in range(repeats):
        start = clock()
        run()
        best = min(best, clock() - start)
    return best


def race(
    rivals: Sequence[Callable[[], Sequence[float]]],
    *,
    cost: float,
    aim: float,
    deadline: float,
    most_rounds: int,
    fewest_rounds: int = FEWEST_ROUNDS,
    insist: bool = False,
    after_round: Callable[[], None] = lambda: None,
) -> Array:
    """Samples each rival once a round, so that a change in the machine's load reaches them all alike.

    Returns seconds by rival, round and part of a sample. It stops at `aim` if it has enough rounds, and
    takes no sample that would end after `deadline`, except, with `insist`, in the first round. `cost` is the
    expected time of one sample.
    """
    count = len(rivals)
    costs = [cost] * count
    rounds: list[list[Sequence[float]]] = []
    while len(rounds) < most_rounds and (len(rounds) < fewest_rounds or clock() + sum(costs) <= aim):
        samples = {}
        for turn in range(count):
            index, start = (turn + len(rounds)) % count, clock()
            if start + costs[index] > deadline and (rounds or not insist):
                break
            samples[index] = rivals[index]()
            costs[index] = clock() - start
        if len(samples) < count:
            break
        rounds.append([samples[index] for index in range(count)])
        after_round()
    return np.maximum(np.array(rounds), 1e-9).swapaxes(0, 1) if rounds else np.empty((count, 0, 0))


def assured_speedup(baseline: Array, rival: Array) -> float:
    """A lower bound, at 95% confidence, on the median ratio of times that were taken in pairs, or 0.

    It is the sign test's bound, so it assumes nothing about the distribution of the noise.
    """
    count, bound, chance = len(baseline), 0.0, 0.0
    for losses, ratio in enumerate(np.sort(baseline / rival)):
        chance += math.comb(count, losses) / 2**count
        if chance > _CHANCE:
            break
        bound = float(ratio)
    return bound

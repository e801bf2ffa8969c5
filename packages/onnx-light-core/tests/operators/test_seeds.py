"""A seed starts a sequence, which moves on with each call."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from model_builder import parse

from onnx_light import InferenceSession

FEEDS = {"x": np.full((1, 64), 0.5, np.float32)}
CONSTANTS = {"ratio": np.float32(0.5), "yes": np.array(True), "trips": np.array(4), "half": FEEDS["x"]}
DRAWS = [
    "RandomNormal <shape = [64], seed = 0.0> ()",
    "RandomUniform <shape = [64], seed = 0.0> ()",
    "RandomNormalLike <seed = 0.0> (x)",
    "RandomUniformLike <seed = 0.0> (half)",
    "Bernoulli <seed = 0.0> (x)",
    "Multinomial <sample_size = 64, seed = 0.0> (x)",
    "Dropout <seed = 0> (x, ratio, yes)",
]


def session(nodes, **options):
    return InferenceSession(parse(f"g (float[1, 64] x) => (y) {{ {nodes} }}", {"": 21}, CONSTANTS), **options)


def draws(session, count):
    return [session.run(None, FEEDS)[0].tobytes() for _ in range(count)]


@pytest.mark.parametrize("draw", DRAWS)
def test_each_run_draws_anew_and_each_session_alike(draw):
    first = draws(session(f"y = {draw}"), 4)
    assert len(set(first)) == 4
    assert draws(session(f"y = {draw}", optimize=False), 4) == first


@pytest.mark.parametrize("draw", DRAWS)
def test_each_iteration_draws_anew(draw):
    loop = session(f"y = Loop(trips, yes) <body = b (int64 i, bool c) => (c, r) {{ r = {draw} }}>")
    assert len({row.tobytes() for _ in range(2) for row in loop.run(None, FEEDS)[0]}) == 8


def test_all_plans_of_a_session_continue_one_sequence():
    nodes = f"t = {DRAWS[0]}\n y = Identity(t)"
    varied = session(nodes)
    got = [varied.run(names, FEEDS)[0].tobytes() for names in (None, ["t"], None)]
    assert got == draws(session(nodes), 3)


@pytest.mark.parametrize("draw", [DRAWS[0], DRAWS[-1]])
def test_concurrent_runs_share_out_the_sequence(draw):
    shared = session(f"y = {draw}")
    with ThreadPoolExecutor(4) as pool:
        got = [item for part in pool.map(lambda _: draws(shared, 25), range(4)) for item in part]
    assert sorted(got) == sorted(draws(session(f"y = {draw}"), 100))


def test_sessions_without_a_seed_differ():
    assert draws(session("y = RandomNormalLike(x)"), 1) != draws(session("y = RandomNormalLike(x)"), 1)

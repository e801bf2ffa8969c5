"""Connects to a Ray cluster, or starts one that keeps to this machine."""

from __future__ import annotations

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ..._base.errors import OnnxLightError, describe

LOCAL = "local"
_HOME_VARIABLE = "USERPROFILE" if os.name == "nt" else "HOME"
_USERS_HOME_VARIABLE = "ONNX_LIGHT_USERS_HOME"


def _import_ray() -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
        import ray.data
    except ImportError:
        raise OnnxLightError("scoring on Ray needs the extra `ray`: pip install 'ray[data]'") from None
    return ray


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _token_variables(users_home: str) -> dict[str, str]:
    """Tells Ray's processes where the authentication token is, since they cannot find it in their home."""
    if "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ:
        return {}
    path = os.path.join(users_home, ".ray", "auth_token")
    if os.path.exists(path):
        return {"RAY_AUTH_TOKEN_PATH": path}
    # Ray remembers a token for as long as this process lives, so the variable must stay too.
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    return {}


def _start_local(ray: Any, cleanup: ExitStack, **settings: Any) -> None:
    """Starts Ray on the loopback address, and so that it asks no cloud's metadata service anything.

    Even with usage reporting off, Ray asks those services where it is running, unless the home folder has a
    ray_bootstrap_config.yaml. We do not write into the user's, so Ray's processes get one of their own.
    """
    from ray._private import ray_constants

    home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="onnx-light-ray-")))
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    users_home = os.path.expanduser("~")

    # Despite its name, this variable picks the loopback address on every system. Ray reads it once, as it
    # is imported, so this process needs the constant changed too.
    cleanup.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
    ray_constants.ENABLE_RAY_CLUSTER = False
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "PYTHONUSERBASE": site.getuserbase(),
        _HOME_VARIABLE: str(home),
        _USERS_HOME_VARIABLE: users_home,
        **_token_variables(users_home),
    }
    with _environment(variables):
        # On a machine with TPUs, Ray would ask the metadata service about those.
        ray.init(LOCAL, include_dashboard=False, resources={"TPU": 0}, **settings)


def restore_home() -> None:
    """Gives a worker of a local Ray the user's home folder back, in which the tuning cache is."""
    if _USERS_HOME_VARIABLE in os.environ:
        os.environ[_HOME_VARIABLE] = os.environ[_USERS_HOME_VARIABLE]


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Yields the module `ray`. A connection that the program has made already is used, and left open."""
    ray = _import_ray()
    if ray.is_initialized():
        yield ray
        return
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    with ExitStack() as cleanup:
        try:
            try:
                if address == LOCAL:
                    _start_local(ray, cleanup, **quiet)
                else:
                    ray.init(address, **quiet)
            except Exception as error:
                raise OnnxLightError(f"cannot connect to Ray at {address!r}: {describe(error)}") from error
            context = ray.data.DataContext.get_current()
            context.enable_progress_bars = context.print_on_execution_start = False
            logging.getLogger("ray.data").setLevel(logging.ERROR)
            yield ray
        finally:
            ray.shutdown()

"""Where the tuning cache is."""

from __future__ import annotations

import os
import sys
from pathlib import Path

VARIABLE = "ONNX_LIGHT_TUNING_CACHE"


def default_path() -> str:
    # Importing platformdirs would add a tenth to a short start, so its usual answer is spelled out.
    if sys.platform == "linux" and not {"XDG_CACHE_HOME", "ANDROID_DATA"} & os.environ.keys():
        return "~/.cache/onnx-light/tuning.json"
    import platformdirs

    return os.path.join(platformdirs.user_cache_dir("onnx-light", appauthor=False), "tuning.json")


def cache_path(explicit: str | os.PathLike[str] | None = None) -> Path:
    """Links are resolved, since replacing the file would break one."""
    chosen = explicit or os.environ.get(VARIABLE) or default_path()
    return Path(os.path.realpath(os.path.expanduser(chosen)))

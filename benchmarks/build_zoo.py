"""Builds the zoo's models without timing them. Finished ones are skipped."""

from __future__ import annotations

import argparse
import os
import sys
import traceback
from pathlib import Path

import zoo


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"`wild` for the wild set; default: {', '.join(zoo.ZOO)}"
    )
    parser.add_argument("--zoo", type=Path, help="where models are kept (default: in the user cache)")
    args = parser.parse_args()
    names = zoo.expanded(args.names)
    if unknown := [name for name in names if name not in zoo.MODELS]:
        parser.error(f"unknown model {', '.join(unknown)}; choose from {', '.join(zoo.MODELS)}")
    folder = args.zoo or zoo.default_folder()

    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    failed = False
    for name in names:
        if (folder / name / "model.onnx").exists():
            continue
        print(f"building {folder / name}", flush=True)
        try:
            zoo.build(name, folder / name)
        except ModuleNotFoundError as error:
            failed = True
            print(f"{name} needs {error.name}: pip install -r {Path(__file__).with_name('requirements.txt')}")
        except Exception:  # One unavailable model must not cost the others.
            failed = True
            traceback.print_exc()
            print(f"{name} could not be built", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

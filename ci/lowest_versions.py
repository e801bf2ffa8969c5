"""Writes constraints for pip that hold each dependency to the lowest version that the packages declare.

python ci/lowest_versions.py FILE
"""

import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    pins = set()
    for path in ROOT.glob("packages/*/pyproject.toml"):
        project = tomllib.loads(path.read_text("utf-8"))["project"]
        for requirements in (
            project.get("dependencies", []),
            *project.get("optional-dependencies", {}).values(),
        ):
            for requirement in requirements:
                if found := re.match(r"([\w-]+)(?:\[\w+\])?>=([\d.]+)", requirement):
                    pins.add(f"{found[1]}=={found[2]}\n")
    Path(sys.argv[1]).write_text("".join(sorted(pins)))


if __name__ == "__main__":
    main()

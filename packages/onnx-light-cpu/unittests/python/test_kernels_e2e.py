"""One runtime a process, whichever extension is loaded first.

docs/import-failures.md runs this file with unittest on a fresh build, where pytest may be missing.
"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[2]
EXTENSIONS = ["onnx_light._native", "onnx_light_cpu._cpu"]
FIND = "import importlib, sys; print(importlib.import_module(sys.argv[1]).__file__)"

# An ordinary import of the plugin's package would load the core first, so the first file is opened directly.
SCRIPT = """
import importlib.machinery, importlib.util, json, sys
first, path, second = sys.argv[1:]
spec = importlib.util.spec_from_file_location(first, path)
sys.modules[first] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[first])
assert second not in sys.modules
importlib.import_module(second)

import numpy, onnx.parser, onnx_light, onnx_light_cpu
onnx_light_cpu.register_kernels()
session = onnx_light.InferenceSession(onnx.parser.parse_model('''
    <ir_version: 8, opset_import: ["" : 18]>
    g (float[3] x) => (int32[3] y) { a = Abs(x)  y = Cast<to = 6>(a) }
'''))
print(json.dumps({
    "files": {name: importlib.import_module(name).__file__ for name in (first, second)},
    "steps": [[step.library, step.native] for step in session.explain()],
    "y": session.run(None, {"x": numpy.float32([-1, 2, -3])})[0].tolist(),
}))
"""


def source_folders():
    """PYTHONPATH may name a package's folder, or the checkout, in place of the `src` folders below it."""
    entries = [Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return [
        folder for entry in entries for folder in (*entry.glob("src"), *entry.glob("packages/*/src"), entry)
    ]


class TestExtensionImportOrder(unittest.TestCase):
    def python(self, *arguments, cwd=PACKAGE):
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, source_folders()))}
        done = subprocess.run(
            [sys.executable, "-c", *arguments], cwd=cwd, env=variables, capture_output=True, text=True
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout.strip()

    def check(self, first, second):
        files = {name: self.python(FIND, name) for name in EXTENSIONS}
        if PACKAGE / "src" in source_folders():
            self.assertIn(PACKAGE, Path(files["onnx_light_cpu._cpu"]).parents)
        expected = {"files": files, "steps": [["onnx_light_cpu", True], ["onnx_light", True]], "y": [1, 2, 3]}
        with tempfile.TemporaryDirectory() as empty:
            for folder in PACKAGE, empty:
                self.assertEqual(
                    json.loads(self.python(SCRIPT, first, files[first], second, cwd=folder)), expected
                )

    def test_the_core_first(self):
        self.check(*EXTENSIONS)

    def test_the_plugin_first(self):
        self.check(*reversed(EXTENSIONS))

"""What `import onnxruntime` gives after `replace_onnxruntime()`. Each program has a process of its own."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from small_models import normal, perceptron, save

import onnx_light

REPLACE = "import onnx_light; onnx_light.replace_onnxruntime()\n"
# The program gets a folder of links to all that is installed, but for onnxruntime.
UNINSTALL = "import sys; sys.path[sys.path.index({installed!r})] = {links!r}\n"


@pytest.fixture
def run(tmp_path):
    save(perceptron(), tmp_path)
    np.save(tmp_path / "x.npy", normal(3, 16))

    def run(text, *, installed=True, prelude=REPLACE):
        if not installed:
            packages, links = Path(onnxruntime.__file__).parents[1], tmp_path / "links"
            links.mkdir()
            for entry in packages.iterdir():
                if not entry.name.startswith("onnxruntime"):
                    (links / entry.name).symlink_to(entry)
            prelude = UNINSTALL.format(installed=str(packages), links=str(links)) + prelude
        (tmp_path / "program.py").write_text(prelude + textwrap.dedent(text))
        done = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


@pytest.mark.parametrize("installed", [True, False])
def test_what_libraries_ask_of_the_package(run, installed):
    program = """
        import importlib.metadata, importlib.util, os, numpy as np
        onnx_light.replace_onnxruntime()
        import onnxruntime as ort, onnxruntime.backend
        from onnxruntime.capi import _pybind_state as C
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import EPFail, InvalidArgument, NoSuchFile

        assert ort.InferenceSession is InferenceSession is onnx_light.InferenceSession
        assert os.path.isfile(ort.__file__) and importlib.util.find_spec("onnxruntime").origin == ort.__file__
        assert C.NoSuchFile is NoSuchFile and C.get_available_providers() == ["CPUExecutionProvider"]
        x = np.load("x.npy")
        (y,) = ort.backend.run("model.onnx", x, intra_op_num_threads=1)
        assert (y == InferenceSession("model.onnx").run(None, {"x": x})[0]).all()
        print(ort.__version__, ort.get_version_string(), importlib.metadata.version("onnxruntime"))
        print(bool(importlib.util.find_spec("onnxruntime.quantization")))
    """
    assert run(program, installed=installed) == [
        " ".join([onnx_light.get_version_string()] * 3),
        str(installed),
    ]


def test_what_is_missing_names_onnx_light_and_can_be_probed_for(run):
    program = """
        import importlib.util, onnxruntime
        assert importlib.util.find_spec("onnxruntime.training") is None
        assert not hasattr(onnxruntime, "SparseTensor")
        for statement in [
            "import onnxruntime.training",
            "import onnxruntime.quantization.calibrate",
            "from onnxruntime import SparseTensor",
            "from onnxruntime.capi import nothing",
            "from onnxruntime.capi._pybind_state import quantize_matmul_4bits",
            "onnxruntime.SparseTensor",
        ]:
            try:
                exec(statement)
            except ImportError if "import" in statement else AttributeError as error:
                print(error)
    """
    messages = run(program, installed=False)
    assert ["onnx-light" in message for message in messages] == [True] * 6
    assert "install onnxruntime" in messages[1]


def test_onnxruntimes_own_tools_run_on_top(run, tmp_path):
    program = """
        import numpy as np, onnx, onnxruntime.datasets
        from onnxruntime.quantization import CalibrationDataReader, quant_pre_process, quantize_static
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        from onnxruntime.tools.onnx_model_utils import make_dim_param_fixed
        from onnxruntime.transformers.float16 import convert_float_to_float16

        class Reader(CalibrationDataReader):
            batches = iter([{"x": np.load("x.npy")}])

            def get_next(self):
                return next(self.batches, None)

        quant_pre_process("model.onnx", "prepared.onnx", skip_symbolic_shape=True)
        quantize_static("prepared.onnx", "int8.onnx", Reader())
        print(onnxruntime.InferenceSession.__module__, callable(quantize_matmul_4bits))
    """
    assert run(program) == ["onnx_light True"]
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "int8.onnx").graph.node}
    narrow, wide = (
        onnxruntime.InferenceSession(tmp_path / name).run(None, {"x": normal(3, 16)})[0]
        for name in ("int8.onnx", "model.onnx")
    )
    np.testing.assert_allclose(narrow, wide, atol=0.02)


def test_element_types_convert_without_onnxruntime(run):
    program = """
        import numpy as np
        from onnxruntime.transformers.io_binding_helper import TypeHelper
        names = "tensor(double)", "tensor(int64)", "tensor(bool)"
        print(*(np.dtype(TypeHelper.ort_type_to_numpy_type(name)) for name in names))
        print(TypeHelper.get_io_onnx_type_map(onnx_light.InferenceSession("model.onnx")))
        try:
            from onnxruntime.transformers import optimizer
        except ImportError as error:
            print("install onnxruntime" in str(error))
    """
    assert run(program, installed=False) == ["float64 int64 bool", "{'x': 1, 'y': 1}", "True"]


def test_spawned_workers_follow(run):
    program = """
        def runtime():
            import onnxruntime
            return onnxruntime.InferenceSession.__module__

        if __name__ == "__main__":
            import multiprocessing, onnx_light
            onnx_light.replace_onnxruntime()
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(runtime))
    """
    assert run(program, prelude="") == ["onnx_light"]


def test_it_is_too_late_once_onnxruntime_is_imported():
    with pytest.raises(onnx_light.OnnxLightError, match="imported already"):
        onnx_light.replace_onnxruntime()

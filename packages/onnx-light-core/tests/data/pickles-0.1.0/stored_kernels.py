"""The code that `by_reference.pickle` names."""

import onnx_light

_TUNING = onnx_light.Tuning([onnx_light.Parameter("factor", 3)], [onnx_light.Workload([[2]])])


@onnx_light.kernel("Scale", "my", dtypes=["float"], tuning=_TUNING)
def scale(x, *, node):
    return x * node.tuning["factor"]


def infer(node):
    return [(node.inputs[0].dtype, node.inputs[0].shape)]


@onnx_light.kernel("Shift", "my")
def shift(x):
    return x + 1


class Plugin:
    def __init__(self):
        self.kernels, self.schemas = [shift], [onnx_light.Schema("Shift", "my", infer)]

    @onnx_light.hookimpl
    def onnx_light_kernels(self):
        return self.kernels

    @onnx_light.hookimpl
    def onnx_light_schemas(self):
        return self.schemas

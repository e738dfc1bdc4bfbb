"""Export a network to ONNX, data steps included, with the sensing operator among its inputs."""

import copy
import io
import warnings
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
import onnxruntime
import torch
from torch import Tensor, nn
from torch.nn import functional

from cubeloom.models.networks.layers import (
    BlockConvolution,
    IstaCube,
    SpreadingConvolution,
    Unrolled,
)
from cubeloom.models.networks.session import CPU
from cubeloom.operators.optics import DenseBlur
from cubeloom.operators.sensing import Sensing

_OPSET = 18
_AXES = {
    "rows": ("batch", "table_rows", "table_columns", "readings", "side", "side"),
    "noise_gain": ("batch", "table_rows", "table_columns", "readings"),
    "vertical": ("batch", "terms", "blurred_y", "blurred_y"),
    "horizontal": ("batch", "terms", "blurred_x", "blurred_x"),
    "detail": ("batch", "planes", "y", "x"),
    "resolution": ("batch", "planes", "y", "x"),
    "misfit": ("batch", "table_rows", "table_columns", "planes", "repeats", "readings"),
    "damping": ("batch", "planes"),
    "optics": ("batch", "optics"),
}
_TRACED_SIZES = {
    "batch": 2,
    "table_rows": 2,
    "table_columns": 3,
    "readings": 3,
    "side": 2,
    "terms": 1,
}
_TRACED_SIZES |= {
    "y": 8,
    "x": 12,
    "blurred_y": 8,
    "blurred_x": 12,
    "repeats": 4,
    "optics": 2,
    "planes": 1,
}

# Tracing cannot record a branch, so this one step is also written in ONNX.
_BLUR = f"""
<domain: "cubeloom", opset_import: ["": {_OPSET}]>
Blur (left, planes, right) => (blurred) {{
    one = Constant<value_ints = [1]>()
    two = Constant<value_ints = [2]>()
    size = Shape<start = -1>(left)
    is_blurred = Greater(size, one)
    blurred = If(is_blurred) <
        then_branch = products () => (summed) {{
            stacked = Unsqueeze(planes, one)
            lefts = Unsqueeze(left, two)
            rights = Unsqueeze(right, two)
            half = MatMul(lefts, stacked)
            terms = MatMul(half, rights)
            summed = ReduceSum<keepdims = 0>(terms, one)
        }},
        else_branch = unchanged () => (same) {{ same = Identity(planes) }}
    >
}}
"""


class _BlurNode(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, left: Tensor, planes: Tensor, right: Tensor) -> Tensor:
        blurred: Tensor = DenseBlur(left, right.mT).forward(planes)
        return blurred

    @staticmethod
    def symbolic(graph: Any, left: Any, planes: Any, right: Any) -> Any:
        return graph.op("cubeloom::Blur", left, planes, right).setType(planes.type())


_blur_node: Any = _BlurNode.apply


class _OptionalBlur(DenseBlur):
    """Matrices of 1 x 1 stand for no blur, and the graph then skips the products."""

    def forward(self, planes: Tensor) -> Any:
        return _blur_node(self.vertical, planes, self.horizontal.swapaxes(-1, -2))

    def adjoint(self, planes: Tensor) -> Any:
        return _blur_node(self.vertical.swapaxes(-1, -2), planes, self.horizontal)


class _Graph(nn.Module):
    def __init__(self, network: Unrolled) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        if isinstance(self.network, IstaCube):
            _suit_to_runtime(self.network)

    def forward(self, *inputs: Tensor) -> Tensor:
        rows, noise_gain, vertical, horizontal, *rest = inputs
        sensing = Sensing(rows, noise_gain, _OptionalBlur(vertical, horizontal))
        change: Tensor = self.network(sensing, *rest)[0]
        return change


def _suit_to_runtime(network: IstaCube) -> None:
    """Swap layers for ones that give the same values, and that ONNX Runtime runs faster."""
    width = network.get_parameter("surveys.0.bias").numel()
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, BlockConvolution):
                setattr(parent, name, _strided(layer))
            elif isinstance(layer, SpreadingConvolution):
                setattr(parent, name, _four_at_once(layer))
    # Features stay in the fast memory layout only if they start as a convolution's result.
    start = nn.Conv2d(width, width, 1, groups=width, bias=False)
    nn.init.ones_(start.weight)
    network.phases[0].add_module("start", start)
    network.phases[0].register_forward_pre_hook(
        lambda _, given: (*given[:2], (start(given[2][0]), given[2][1]))
    )


def _strided(layer: BlockConvolution) -> nn.Conv2d:
    """One strided convolution needs no reordering into blocks."""
    block = layer.block
    strided = nn.Conv2d(layer.in_channels // block**2, layer.out_channels, 3 * block, block, block)
    strided.weight.data = functional.pixel_shuffle(layer.weight.data, block).contiguous()
    strided.bias = layer.bias
    return strided


def _four_at_once(layer: SpreadingConvolution) -> nn.Module:
    """Sixteen outputs cost no more than four, so each step gives four neighbouring blocks."""
    wide = nn.Conv2d(layer.in_channels, 16, 4, stride=2, padding=1, bias=False)
    kernels = torch.zeros(2, 2, 2, 2, layer.in_channels, 4, 4)
    for y, x in product(range(2), repeat=2):
        kernels[y, :, x, :, :, y : y + 3, x : x + 3] = layer.weight.data.unflatten(0, (2, 2)) / 4
    wide.weight.data = kernels.flatten(0, 3)
    return nn.Sequential(wide, nn.PixelShuffle(4))


def export(network: Unrolled, path: Path, metadata: Mapping[str, str]) -> None:
    """Write one self-contained file that serves every mask, S, m and scene size."""
    example = tuple(torch.ones([_TRACED_SIZES[axis] for axis in axes]) for axes in _AXES.values())
    traced = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings():
        # The newer exporter spends many minutes on the data step's symbolic shapes.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            _Graph(network).eval(),
            example,
            traced,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=_OPSET,
            custom_opsets={"cubeloom": 1},
            input_names=list(_AXES),
            output_names=["change"],
            dynamic_axes={
                name: {index: axis for index, axis in enumerate(axes) if axis != "planes"}
                for name, axes in (_AXES | {"change": _AXES["detail"]}).items()
            },
        )
    model = onnx.load_from_string(traced.getvalue())
    model.functions.append(onnx.parser.parse_function(_BLUR))
    model = _simplified(onnx.inliner.inline_local_functions(model), path)
    onnx.helper.set_model_props(model, dict(metadata))
    onnx.save(model, path)


def _simplified(model: onnx.ModelProto, scratch: Path) -> onnx.ModelProto:
    """Fold the trace's constants and repeats now, and not at every load. It stays plain ONNX."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(scratch), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options, [CPU])
    simple = onnx.load(scratch)
    del simple.opset_import[:]
    simple.opset_import.append(onnx.helper.make_opsetid("", _OPSET))
    return simple

"""Export a network to ONNX, data steps included, with the sensing operator among its inputs."""

import copy
import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
import torch
from torch import Tensor, nn
from torch.nn import functional

from cubeloom.models.networks.layers import HalvingConvolution, IstaCube, Unrolled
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
        for parent in list(self.network.modules()):
            for name, layer in parent.named_children():
                if isinstance(layer, HalvingConvolution):
                    setattr(parent, name, _strided(layer))
        if isinstance(self.network, IstaCube):
            # ONNX Runtime keeps features in its fast layout only if they start as a convolution's.
            width = self.network.survey.out_channels
            self.unchanged = nn.Conv2d(width, width, 1, bias=False)
            self.unchanged.weight.data = torch.eye(width)[..., None, None]
            self.network.phases[0].register_forward_pre_hook(
                lambda _, given: (*given[:2], self.unchanged(given[2]))
            )

    def forward(self, *inputs: Tensor) -> Tensor:
        rows, noise_gain, vertical, horizontal, *rest = inputs
        sensing = Sensing(rows, noise_gain, _OptionalBlur(vertical, horizontal))
        change: Tensor = self.network(sensing, *rest)[0]
        return change


def _strided(layer: HalvingConvolution) -> nn.Conv2d:
    """Return the same map as one 6 x 6 convolution, which spares ONNX Runtime the reordering."""
    strided = nn.Conv2d(layer.in_channels // 4, layer.out_channels, 6, stride=2, padding=2)
    strided.weight.data = functional.pixel_shuffle(layer.weight.data, 2).contiguous()
    strided.bias = layer.bias
    return strided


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
    model = onnx.inliner.inline_local_functions(model)
    onnx.helper.set_model_props(model, dict(metadata))
    onnx.save(model, path)

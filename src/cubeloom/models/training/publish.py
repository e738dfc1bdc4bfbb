"""Write a trained network as its three files: ONNX graph, torch weights and model card."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from cubeloom.models.networks.export import export
from cubeloom.models.networks.layers import Unrolled


def publish(
    network: Unrolled, method: str, sides: range, path: Path, about: Mapping[str, Any]
) -> None:
    """Write `path`, and beside it the `.pt` to train on from and the `.json` card."""
    covers = {"smallest_side": sides[0], "largest_side": sides[-1]}
    metadata = {"cubeloom_method": method, **covers}
    export(network, path, {name: str(value) for name, value in metadata.items()})
    torch.save(
        {name: value.cpu() for name, value in network.state_dict().items()}, path.with_suffix(".pt")
    )
    card = {
        "method": method,
        "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        **covers,
        **about,
    }
    lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(value)}" for name, value in card.items())
    path.with_suffix(".json").write_text(f"{{\n{lines}\n}}\n")

"""Fit the shipped error model on training scenes, after new weights or a change of method.

python benchmarks/fit_error_bars.py FOLDER... [--methods ista-cube]
"""

import argparse
import json
from pathlib import Path

from cubeloom.models.networks.runtime import Network
from cubeloom.models.networks.session import open_session
from cubeloom.models.networks.shipped import NETWORK_METHODS, shipped_model
from cubeloom.models.training.error_model import fit_error_model
from cubeloom.models.whiskbroom import solve
from cubeloom.models.whiskbroom.error_bars import ERROR_MODEL
from cubeloom.models.whiskbroom.total_variation import TotalVariation
from cubeloom.studies.fine_tuning import read_training_scenes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--methods", nargs="+", default=["tv", *NETWORK_METHODS])
    args = parser.parse_args()
    scenes = read_training_scenes(args.folders)
    for name in args.methods:
        method: solve.Method = (
            TotalVariation() if name == "tv" else Network(open_session(shipped_model(name), "cpu"))
        )
        fitted = {name: fit_error_model(scenes, method)}
        ERROR_MODEL.write_text(json.dumps(json.loads(ERROR_MODEL.read_bytes()) | fitted) + "\n")


if __name__ == "__main__":
    main()

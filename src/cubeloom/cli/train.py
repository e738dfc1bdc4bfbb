"""`cubeloom train`."""

from pathlib import Path
from typing import Annotated

import typer

from cubeloom.cli.terminal import print_table
from cubeloom.errors import InputError, require
from cubeloom.models.networks.shipped import NETWORK_METHODS

commands = typer.Typer()

_FINE_TUNING_RATE, _SCRATCH_RATE = 2e-4, 1e-3


@commands.command()
def train(
    folders: Annotated[
        list[Path], typer.Argument(metavar="FOLDER...", help="Scenes and pictures to learn from.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL.onnx", help="The model to write.")
    ],
    instrument: Annotated[
        Path | None,
        typer.Option(help="Learn only this instrument (TOML). Default: every instrument."),
    ] = None,
    method: Annotated[str, typer.Option(help="ista-cube or ista-net-plus.")] = "ista-cube",
    steps: Annotated[int, typer.Option(min=1, help="Training steps.")] = 3000,
    rate: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, help="Peak learning rate. Default: 0.0002, or 0.001 from scratch."
        ),
    ] = None,
    patches: Annotated[
        int, typer.Option(min=1, max=1024, help="Patches of 64 x 64 in a step.")
    ] = 6,
    from_scratch: Annotated[
        bool, typer.Option("--from-scratch", help="Do not start from the shipped weights.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the weights and the data.")] = 0,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the model.")] = False,
) -> None:
    """Train a network on your scenes. Run it again to resume an interrupted run."""
    from rich.progress import Progress

    from cubeloom.instrument.description import load_instrument
    from cubeloom.models.torch_device import torch_device
    from cubeloom.products.request import Request

    if method not in NETWORK_METHODS:
        raise InputError(
            f"--method {method}: has no weights to train. Give {' or '.join(NETWORK_METHODS)}."
        )
    if output.suffix != ".onnx":
        raise InputError(f"{output}: a model's name ends in .onnx. Choose another.")
    described = load_instrument(instrument) if instrument else None
    place = torch_device(Request(method, device).device, "Training")
    require("onnx", "torch", "Training")
    from cubeloom.models.training.batches import PATCH_SIDE
    from cubeloom.models.training.trainer import Curve, Recipe
    from cubeloom.studies.fine_tuning import fine_tune

    peak = rate or (_SCRATCH_RATE if from_scratch else _FINE_TUNING_RATE)
    recipe = Recipe(
        method, steps, peak, patches * PATCH_SIDE**2, seed, epoch=min(max(steps // 6, 100), 2000)
    )
    with Progress(transient=True) as bar:
        task, shown = bar.add_task("Training", total=steps), set()

        def show(step: int, curve: Curve) -> None:
            bar.update(task, completed=step)
            if curve[-1] not in shown:
                shown.add(curve[-1])
                bar.print(
                    "step {}: {:+.2f} dB over the smooth solution".format(*curve[-1]),
                    highlight=False,
                )

        scores = fine_tune(
            folders,
            output,
            recipe,
            instrument=described,
            from_scratch=from_scratch,
            device=place,
            overwrite=overwrite,
            on_step=show,
        )
    print_table(
        ["On held-back scenes", "PSNR"], ([name, f"{db:.2f} dB"] for name, db in scores.items())
    )
    print(f"Wrote {output}, with its card and torch weights beside it. Use it with --model.")

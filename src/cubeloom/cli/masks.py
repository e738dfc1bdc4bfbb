"""`cubeloom masks`: make, show and compare mask sets, and give them to an archive."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cubeloom.cli import study
from cubeloom.cli.arguments import ArchiveArgument, Json
from cubeloom.cli.terminal import plain, print_table
from cubeloom.errors import InputError
from cubeloom.formats.limits import MAX_EXPOSURES, MAX_SIDE

if TYPE_CHECKING:
    from cubeloom.instrument.description import Instrument
    from cubeloom.studies.mask_sets import Design

group = typer.Typer(no_args_is_help=True, help="Make, show and compare mask sets.")
commands = typer.Typer()
commands.add_typer(group, name="masks")

Side = Annotated[int | None, typer.Option(min=1, max=MAX_SIDE, help="S, if not the instrument's.")]
Exposures = Annotated[
    int | None, typer.Option(min=1, max=MAX_EXPOSURES, help="m, if not the instrument's.")
]
Snr = Annotated[float | None, typer.Option(help=study.SNR_HELP)]
Plot = Annotated[Path | None, typer.Option(metavar="FILE.png", help="Also draw the masks.")]

_MOST_COLUMNS = 100
_SCORES = ("psnr_db", "ssim", "sam_deg")


@group.command()
def make(
    kind: Annotated[str, typer.Argument(help=f"{study.KINDS_HELP}.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .npz to write.")],
    scenes: Annotated[
        list[Path] | None, typer.Argument(metavar="[SCENE...]", help="What to optimise for.")
    ] = None,
    instrument: study.InstrumentFile = None,
    side: Side = None,
    exposures: Exposures = None,
    snr: Snr = None,
    blur: study.Blur = None,
    crop: study.Crop = None,
    period: Annotated[
        int, typer.Option(min=1, help="Optimise a table of this many places each way.")
    ] = 1,
    rounds: Annotated[int, typer.Option(min=1, help="How long to search.")] = 12,
    ignore_fires: Annotated[
        bool, typer.Option("--ignore-fires", help="Optimise for images alone, not for screening.")
    ] = False,
    seed: study.Seed = 0,
    overwrite: study.Overwrite = False,
) -> None:
    """Write a mask set. Optimised ones are designed for the scenes, noise and blur."""
    from cubeloom.formats.outputs import staged_output
    from cubeloom.studies.mask_design import optimise_masks
    from cubeloom.studies.mask_sets import KINDS, OPTIMISED, make_design
    from cubeloom.studies.variants import variant

    if kind not in KINDS:
        raise InputError(f"{kind}: is no kind of mask set. Give one of {', '.join(KINDS)}.")
    if kind != OPTIMISED and (
        scenes or period > 1 or ignore_fires or snr is not None or blur is not None
    ):
        raise InputError(
            f"{kind}: depends on no SCENE, --period, --ignore-fires, --snr or --blur. "
            "Leave them out, or make optimised masks."
        )
    case = variant(study.read_instrument(instrument, blur), side, exposures, snr)
    with staged_output(output, overwrite) as staged:
        if kind == OPTIMISED:
            read = study.read_scenes(scenes or [], crop)
            masks = optimise_masks(
                read, case, period=period, rounds=rounds, ignore_fires=ignore_fires, seed=seed
            )
        else:
            masks = make_design(kind, case, seed=seed).masks
        staged.write_bytes(masks.to_bytes())
    print(
        f"Wrote {output}: {masks.name} masks {masks.digest}, "
        f"S = {masks.side}, m = {masks.exposures}."
    )


@group.command()
def show(
    name: Annotated[str, typer.Argument(metavar="SET", help="A mask file, or a kind.")],
    instrument: study.InstrumentFile = None,
    side: Side = None,
    exposures: Exposures = None,
    plot: Plot = None,
    overwrite: study.Overwrite = False,
) -> None:
    """Print a set's digest, coverage and conditioning, and its first place's masks."""
    from cubeloom.studies.mask_sets import make_design

    design = make_design(name, _sized(study.read_instrument(instrument), [name], side, exposures))
    _draw([design], plot, overwrite)
    _print_facts([design])
    masks = design.masks.table[0, 0]
    across = max(1, _MOST_COLUMNS // (design.masks.side + 2))
    for first in range(0, len(masks), across):
        for line in masks[first : first + across].swapaxes(0, 1):
            print(*("".join(".#"[on] for on in mirrors) for mirrors in line), sep="  ")
        print()


@group.command()
def compare(
    names: Annotated[list[str], typer.Argument(metavar="SET...", help="Mask files, or kinds.")],
    scene: Annotated[
        list[Path] | None, typer.Option(help="Also score the sets on this scene; repeatable.")
    ] = None,
    instrument: study.InstrumentFile = None,
    side: Side = None,
    exposures: Exposures = None,
    snr: Snr = None,
    blur: study.Blur = None,
    method: Annotated[str, typer.Option(help="How to reconstruct the scenes.")] = "auto",
    crop: study.Crop = None,
    plot: Plot = None,
    overwrite: study.Overwrite = False,
    as_json: Json = False,
) -> None:
    """Set mask sets side by side. Kinds take their S and m from the first file, if there is one."""
    from pydantic_core import to_json

    from cubeloom.studies.mask_sets import MaskFacts, make_design
    from cubeloom.studies.variants import variant

    study.check_methods([method])
    case = variant(_sized(study.read_instrument(instrument, blur), names, side, exposures), snr=snr)
    scenes = study.read_scenes(scene or [], crop)
    designs = [make_design(name, case, scenes) for name in names]
    _draw(designs, plot, overwrite)
    outcomes = study.run(designs, scenes, [method]) if scenes else []
    if as_json:
        rows = [{"name": each.name} | asdict(MaskFacts.of(each.masks)) for each in designs]
        for row, outcome in zip(rows, outcomes, strict=False):
            row |= {key: getattr(outcome, key) for key in _SCORES}
        print(to_json({"sets": rows}, inf_nan_mode="null").decode())
        return
    _print_facts(designs)
    print_table(
        ("Set", "PSNR (dB)", "SSIM", "SAM (deg)", "Over the first (dB)"),
        (
            (each.masks, *study.scores(each), f"{each.psnr_db - outcomes[0].psnr_db:+.2f}")
            for each in outcomes
        ),
    )


@group.command()
def add(
    archive: ArchiveArgument, file: Annotated[Path, typer.Argument(help="A mask set's .npz.")]
) -> None:
    """Give an archive a set, so that it can process the granules that name it."""
    from cubeloom.archive.archive import Archive
    from cubeloom.instrument.masks import load_masks

    opened, masks = Archive.open(archive), load_masks(file)
    if masks.side != opened.instrument.side:
        raise InputError(
            f"{file}: is for S = {masks.side}, but the archive's instrument has "
            f"side = {opened.instrument.side}. Make a set for this instrument."
        )
    if opened.masks.add(replace(masks, name=plain(masks.name))):
        print(f"Added mask set {masks.digest}. `cubeloom process` takes up granules held for it.")
    else:
        print(f"The archive already has mask set {masks.digest}.")


@group.command("list")
def list_sets(archive: ArchiveArgument) -> None:
    """List an archive's sets, oldest first."""
    from cubeloom.archive.archive import Archive
    from cubeloom.archive.times import format_time

    sets = Archive.open(archive, only_looking=True).masks.sets.all()
    rows = sorted(sets.items(), key=lambda item: item[1].added)
    print_table(("Digest", "Added", "Name"), ((d, format_time(s.added), s.name) for d, s in rows))


def _sized(
    instrument: "Instrument", names: list[str], side: int | None, exposures: int | None
) -> "Instrument":
    from cubeloom.studies.mask_sets import KINDS, read_set
    from cubeloom.studies.variants import variant

    like = next((read_set(name) for name in names if name not in KINDS), instrument)
    return variant(instrument, side or like.side, exposures or like.exposures)


def _draw(designs: list["Design"], path: Path | None, overwrite: bool) -> None:
    if path:
        from cubeloom.formats.outputs import staged_output
        from cubeloom.studies.plots import check_picture_name, draw_masks

        check_picture_name(path)
        with staged_output(path, overwrite) as staged:
            draw_masks([(design.name, design.masks) for design in designs], staged)


def _print_facts(designs: list["Design"]) -> None:
    from cubeloom.studies.mask_sets import MaskFacts

    print_table(
        ("Set", "Digest", "S", "m", "Places", "Lit", "Never lit", "All-on", "Rank", "Condition"),
        (
            (
                *(design.name, facts.digest, facts.side, facts.exposures),
                "{} x {}".format(*facts.period),
                *(f"{100 * share:.1f} %" for share in (facts.lit, facts.never_lit)),
                "yes" if facts.all_on else "no",
                facts.rank,
                "singular" if facts.condition is None else f"{facts.condition:.1f}",
            )
            for design in designs
            for facts in [MaskFacts.of(design.masks)]
        ),
    )

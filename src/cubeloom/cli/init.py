"""`cubeloom init`."""

from pathlib import Path
from typing import Annotated

import typer

from cubeloom.cli.arguments import ArchiveArgument

commands = typer.Typer()


@commands.command()
def init(
    archive: ArchiveArgument,
    instrument: Annotated[
        Path | None, typer.Option(help="An instrument file (TOML), in place of the default.")
    ] = None,
) -> None:
    """Make an archive, with the instrument's masks and its nominal calibration."""
    from cubeloom.archive.archive import INBOX, Archive
    from cubeloom.archive.settings import SETTINGS_FILE
    from cubeloom.instrument.description import default_instrument, load_instrument

    described = load_instrument(instrument) if instrument else default_instrument()
    made = Archive.create(archive, described)
    print(
        f"Made an archive for the instrument {described.name!r}: {len(described.bands)} bands, "
        f"S = {described.side}, m = {described.exposures}.\n"
        f"Deliveries go in {made.storage.url(INBOX)}; "
        f"settings are in {made.storage.url(SETTINGS_FILE)}."
    )

"""`cubeloom inspect`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def inspect(
    file: Annotated[Path, typer.Argument(help="CCSDS space packets, plain or gzip.")],
    prefix_bytes: Annotated[
        int, typer.Option(min=0, max=1024, help="Bytes that the station puts before each packet.")
    ] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Summarise any mission's packet file."""
    from cubeloom.instrument.inspection import inspect_packets

    found = inspect_packets(file, prefix_bytes)
    if found.unparsed_bytes > found.total_bytes / 2:
        found.notes.append(
            "most of the file is not space packets; "
            "if the station puts a header before each packet, give its size with --prefix-bytes"
        )
    if as_json:
        print(json.dumps(asdict(found), indent=2))
        return

    from rich.console import Console
    from rich.table import Column, Table

    from cubeloom.instrument.space_packets import IDLE_APID

    headings = ("APID", "Packets", "Counts", "Counts skipped", "Bytes each")
    table = Table(*(Column(heading, justify="right") for heading in headings))
    for number, apid in found.apids.items():
        sizes = sorted({apid.bytes_min, apid.bytes_max})
        table.add_row(
            f"{number} (idle)" if number == IDLE_APID else str(number),
            f"{apid.packets:,}",
            f"{apid.first_count} to {apid.last_count}",
            f"{apid.counts_skipped:,}",
            " to ".join(map(str, sizes)),
        )
    if found.apids:
        Console().print(table)
    print(
        f"{file}: {found.packets:,} packets; "
        f"{found.unparsed_bytes:,} of {found.total_bytes:,} bytes unparsed"
    )
    for note in found.notes:
        print(f"note: {note}")

"""Arguments that several of the archive's commands share."""

from typing import Annotated

import typer

ArchiveArgument = Annotated[
    str, typer.Argument(metavar="ARCHIVE", help="The archive's folder or s3:// URL.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="List what would be done; change nothing.")]
Direct = Annotated[bool, typer.Option("--direct", help="Call the same steps without Prefect.")]

"""`cubeloom status`."""

import json
from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cubeloom.cli.arguments import ArchiveArgument, Json
from cubeloom.cli.terminal import percent, print_table

if TYPE_CHECKING:
    from cubeloom.archive.survey import Survey

commands = typer.Typer()


@commands.command()
def status(
    archive: ArchiveArgument,
    as_json: Json = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 if an alert stands.")] = False,
) -> None:
    """Show each granule's state, alerts, backlog and the last data's age. Needs no Prefect."""
    from cubeloom.archive.archive import Archive
    from cubeloom.archive.health import Health
    from cubeloom.archive.survey import Survey

    survey = Survey(Archive.open(archive, only_looking=True))
    alerts = Health(survey).alerts
    document = _document(survey) | {"alerts": [each.model_dump(mode="json") for each in alerts]}
    if as_json:
        print(json.dumps(document))
    else:
        _print(survey, document)
    if check and alerts:
        raise typer.Exit(1)


def _document(survey: "Survey") -> dict[str, Any]:
    from cubeloom.archive.times import format_time

    last = survey.last_received
    return {
        "granules": [standing.to_json() for standing in survey.standings],
        "backlog": survey.backlog,
        "files_waiting": survey.files_waiting,
        "last_received": last and format_time(last),
        "last_data_age_s": last and round((survey.time - last).total_seconds()),
        "quarantined": [
            {"file": each.file_name, "reason": each.reason, "folder": each.folder}
            for each in survey.archive.quarantine.all().values()
        ],
    }


def _print(survey: "Survey", document: dict[str, Any]) -> None:
    import humanize

    print_table(
        ("Granule", "State", "Received", "Revision", "Reason"),
        (
            (
                row["id"],
                row["state"],
                percent(row["completeness"]),
                row["revision"],
                row["reason"] or "",
            )
            for row in document["granules"]
        ),
    )
    print_table(
        ("Quarantined", "Reason"), ((row["file"], row["reason"]) for row in document["quarantined"])
    )
    print_table(("Alert", "Message"), ((row["name"], row["message"]) for row in document["alerts"]))
    states = Counter(standing.state for standing in survey.standings)
    print(f"Granules: {', '.join(f'{n} {state}' for state, n in states.items()) or 'none'}.")
    print(f"Backlog: {survey.backlog} without a product; {survey.files_waiting} files to ingest.")
    if survey.last_received:
        age = humanize.naturaldelta(survey.time - survey.last_received)
        print(f"Last data: {document['last_received']}, {age} ago.")

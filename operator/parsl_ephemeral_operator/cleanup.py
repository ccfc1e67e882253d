"""parsl-ephemeral-cleanup: finds and removes leftovers by their tags, with no cluster."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, TypeVar

import typer
from botocore.exceptions import BotoCoreError
from botocore.utils import validate_region_name

from parsl_ephemeral_api.display import age, printable

from . import clock
from .aws.client import Aws, AwsError
from .aws.instances import TERMINATION_BATCH, Instances
from .aws.inventory import Inventory, Item
from .policy.problems import THROTTLES

T = TypeVar("T")

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

THROTTLE_TRIES = 30


@app.command()
def main(
    region: Annotated[str, typer.Option(help="The AWS region to search.")],
    profile: Annotated[str | None, typer.Option(help="The AWS profile to use.")] = None,
    installation: Annotated[str | None, typer.Option(help="Only what this installation made.")] = None,
    workflow: Annotated[str | None, typer.Option(help="Only what belongs to this workflow.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List, and delete nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Delete without asking.")] = False,
) -> None:
    """List what parsl-ephemeral has made in a region, and delete it.

    This cannot tell a leftover from a workflow that is still running. Narrow it, or look first.
    """

    try:
        validate_region_name(region)
        cleanup = Cleanup(Aws(profile), region)
    except BotoCoreError as error:
        sys.exit(f"Error: {error}. Check --region and --profile.")
    items = [
        item
        for item in asyncio.run(cleanup.find())
        if item.installation and installation in (None, item.installation) and workflow in (None, item.workflow)
    ]
    if items:
        _show(items)
    elif not cleanup.errors:
        typer.echo(f"Nothing found in {region}.")
    if items and not dry_run:
        question = f"Delete these {len(items)}, ending any work on the instances? (--yes skips this question)"
        if yes or typer.confirm(question, abort=True):
            typer.echo(f"Deleted {asyncio.run(cleanup.delete(items))} of {len(items)}.")
    if cleanup.errors:
        sys.exit("\n".join(f"Error: {error}" for error in cleanup.errors) + "\nCheck your AWS credentials and rights.")


def _show(items: list[Item]) -> None:
    now = clock.now()
    rows = sorted(
        (printable(each.installation), printable(each.workflow) or "-", each.kind, age(each.created, now), each.id)
        for each in items
    )
    rows.insert(0, ("INSTALLATION", "WORKFLOW", "KIND", "AGE", "ID"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


class Cleanup:
    """Goes on past each error, and keeps them all to report."""

    def __init__(self, aws: Aws, region: str) -> None:
        self._aws, self._region = aws, region
        self.errors: list[Exception] = []

    async def find(self) -> list[Item]:

        found = await asyncio.gather(*map(self._try, Inventory(self._aws, self._region).finders))
        return [item for items in found for item in items or ()]

    async def delete(self, items: list[Item]) -> int:

        deleted = 0
        ids = [item.id for item in items if not item.removal]
        for start in range(0, len(ids), TERMINATION_BATCH):
            batch = ids[start : start + TERMINATION_BATCH]
            answers = await self._try(partial(Instances(self._aws, self._region).terminate, batch)) or {}
            self.errors += set(filter(None, answers.values()))
            deleted += list(answers.values()).count(None)
        for item in (item for item in items if item.removal):
            replies = [
                await self._try(partial(self._aws.call, self._region, action, **params))
                for action, params in item.removal
            ]
            deleted += replies[-1] is not None
        return deleted

    async def _try(self, call: Callable[[], Awaitable[T]]) -> T | None:

        for tries_left in reversed(range(THROTTLE_TRIES)):
            try:
                return await call()
            except AwsError as error:
                if error.code not in THROTTLES or not tries_left:
                    self.errors.append(error)
                    break
                await asyncio.sleep(2)
        return None

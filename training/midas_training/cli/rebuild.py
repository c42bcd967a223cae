"""`midas-train rebuild`: the shipped model, from the data folder."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from midas import InvalidInputError
from midas_training.folders import new_folder

if TYPE_CHECKING:
    from midas_training.rebuild import Recipe


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="The new model folder.")
@click.option(
    "--work",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Keeps each finished stage, so that the same command resumes. Default: --out with .work added.",
)
@click.option("--quick", is_flag=True, help="No teachers and short training: a weaker model, on a laptop's CPU.")
@click.option("--recipe", "changes", default="{}", metavar="JSON", help="Changes to the recipe: '{\"teachers\": 1}'.")
def rebuild(data: Path, out: Path, work: Path | None, quick: bool, changes: str) -> None:
    """Train the MIDAS model and its segmenter from the data folder DATA.

    The full recipe is for a GPU. docs/training.md lists what DATA holds, and the recipe's fields.
    """
    from midas_training.rebuild import QUICK, Rebuild, Recipe

    recipe = _changed(QUICK if quick else Recipe(), changes)
    work = work or Path(f"{out.resolve()}.work")
    if work.resolve().is_relative_to(out.resolve()):
        raise click.UsageError("--work must be outside --out")
    with new_folder(out) as folder:
        stages = Rebuild(data, work, recipe)
        # The stages' files don't say what made them, so another recipe would silently get this one's.
        record, wanted = work / "recipe.json", recipe.model_dump_json(indent=2)
        if any(path != record for path in work.iterdir()) and (not record.exists() or record.read_text() != wanted):
            raise InvalidInputError(f"{work} holds files that this recipe did not make: give another --work")
        record.write_text(wanted)
        stages.write(folder)
    click.echo(f"Wrote {out}. {work} is no longer needed.")


def _changed(recipe: "Recipe", changes: str) -> "Recipe":
    from pydantic import ValidationError

    fields = recipe.model_dump()
    try:
        given = json.loads(changes)
        if not isinstance(given, dict):
            raise ValueError("it must be a JSON object")
        for name, value in given.items():
            if name not in fields:
                raise ValueError(f"there is no field {name!r}; the fields are {', '.join(fields)}")
            fields[name] = fields[name] | value if type(value) is type(fields[name]) is dict else value
        return recipe.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInputError(f"--recipe: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except ValueError as error:
        raise InvalidInputError(f"--recipe: {error}") from None

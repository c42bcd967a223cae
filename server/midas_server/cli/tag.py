"""`midas tag`: one turn, or a file of conversations."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING

import click

from midas.conversation import utterances
from midas_server.cli import options

if TYPE_CHECKING:
    from midas_server.model.backends import Device


@click.command()
@click.argument("text", required=False)
@click.option("--bot", multiple=True, metavar="TEXT", help="What the bot said before TEXT. May be SSML, and repeated.")
@click.option("--over-bot", is_flag=True, help="TEXT was said while the bot was speaking.")
@click.option("--json", "as_json", is_flag=True, help="Print the tagged turn as JSON.")
@click.option("--input", "source", metavar="FILE", help="JSON Lines, a conversation a line; - is standard input.")
@click.option("--output", "target", metavar="FILE", help="Where --input's tagged lines go. Default: standard output.")
@options.all_scores
@options.model
@options.device
def tag(
    text: str | None,
    bot: tuple[str, ...],
    over_bot: bool,
    as_json: bool,
    source: str | None,
    target: str | None,
    all_scores: bool,
    folder: Path | None,
    device: "Device",
) -> None:
    """Tag what a user said, or a file of conversations.

    \b
      midas tag --bot "Shall I book it?" "yeah how much is it"
      midas tag --input calls.jsonl --output tagged.jsonl

    \b
    A line of --input looks like this:
      {"turns": [{"speaker": "bot", "text": "Ready?"}, {"speaker": "user", "text": "sure"}]}
    """
    if (text is None) == (source is None):
        raise click.UsageError("give either TEXT, in quotes, or --input FILE")
    if source is not None and (bot or over_bot):
        raise click.UsageError("--bot and --over-bot go with TEXT: with --input, the file's turns say these")
    if source is None and target is not None:
        raise click.UsageError("--output goes with --input")

    # Imported here, so that --help and usage errors don't wait for the model's libraries.
    from midas_server import conversations
    from midas_server.cli import files
    from midas_server.model.model import Model

    model = Model(folder, device)
    if source is not None:
        gc.set_threshold(100_000)  # a batch makes many objects and no cycles, so frequent collections only cost time
        files.tag_file(model, source, target or "-", all_scores)
        return
    user = {"speaker": "user", "text": text} | ({"over_bot": True} if over_bot else {})
    turns = utterances([*({"speaker": "bot", "text": said} for said in bot), user])
    [[*_, turn]] = conversations.tag(model, [conversations.Conversation(model, turns, all_scores)])
    if turn is None:
        raise click.ClickException("this model does not tag the user: name the speakers in a file, with --input")
    if as_json:
        click.echo(files.json_line(user | turn.to_json()), nl=False)
    else:
        from midas_server.cli.display import show

        show(turn)

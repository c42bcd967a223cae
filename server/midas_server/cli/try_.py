"""`midas try`: type both sides of a conversation, and see the user's turns tagged."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from midas import InvalidInputError, Session
from midas_server.cli import options

if TYPE_CHECKING:
    from midas_server.model.backends import Device

_WELCOME = """\
Type both sides of a conversation, and see what the user did.
Try "Do you have a dog?" as the bot, then "yeah do you" as the user.

  Enter alone     skip this side's turn
  /over WORDS     the user says WORDS while the bot is speaking
  /new            start a new conversation
  /quit           leave (or Ctrl-D)
"""


@click.command("try")
@options.all_scores
@options.model
@options.device
def try_(all_scores: bool, folder: Path | None, device: "Device") -> None:
    """Type both sides of a conversation, and watch the acts appear."""
    from midas_server import Tagger

    if sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401 (it gives `input` line editing and history)
    with Tagger(folder, device=device) as tagger:
        click.echo(_WELCOME)
        again = True
        while again:
            with tagger.session(all_scores=all_scores) as session:
                again = _converse(session)


def _converse(session: Session) -> bool:
    """Prompt for each side in turn. Returns whether another conversation is wanted."""
    from midas_server.cli.display import show

    bots_turn = True
    while True:
        try:
            typed = input(" bot> " if bots_turn else "user> ").strip()
        except (EOFError, KeyboardInterrupt):
            click.echo()
            return False
        command, _, words = typed.partition(" ") if typed.startswith("/") else ("", "", typed)
        try:
            match command.lower():
                case "/quit" | "/exit":
                    return False
                case "/new":
                    click.echo("A new conversation.\n")
                    return True
                case "" if not words:
                    bots_turn = not bots_turn
                case "" if bots_turn:
                    session.bot(words)
                    bots_turn = False
                case "" | "/over":
                    session.commit(words, over_bot=bool(command))
                    turn = session.end_turn()
                    click.echo()
                    show(turn)
                    click.echo()
                    bots_turn = True
                case _:
                    click.echo(_WELCOME)
        except InvalidInputError as error:
            click.echo(f"Error: {error}", err=True)

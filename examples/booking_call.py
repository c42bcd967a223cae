"""A booking call with a back-channel, a barge-in, a correction and a timeout. Only a plain yes books the table.

The caller is scripted. What the bot does next always follows from the signals.

python examples/booking_call.py [--server HOST:PORT]
"""

import argparse
from collections.abc import Iterable
from typing import NamedTuple

from midas import Answer, Session, Turn
from midas_client import Client
from midas_server import Tagger

DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
TERMS = "All our tables are held for fifteen minutes and we ask for a card when you come with more than six guests."


class Speech(NamedTuple):
    words: str
    """Empty where the caller stays silent until the bot's timer runs out."""
    after_word: int | None = None
    """How far into the bot's utterance it comes. None is after its end."""


CALLER = [
    Speech("uh-huh", after_word=6),
    Speech("wait can you just book it", after_word=12),
    Speech("yes but make it friday"),
    Speech(""),
    Speech("yes please"),
]


class Call:
    def __init__(self, session: Session, caller: Iterable[Speech]) -> None:
        self._session, self._caller = session, list(caller)

    def say(self, text: str) -> None:
        """Speak word by word, and stop only for speech that wants the floor."""
        words = text.split()
        for count in range(1, len(words) + 1):
            self._session.bot_speaking(heard := " ".join(words[:count]))
            if self._caller and self._caller[0].after_word == count:
                turn = self._session.user(self._caller.pop(0).words)
                if turn.signals and turn.signals.interrupts >= 0.5:
                    self._session.bot_stopped()
                    print(f"bot:    {heard} --\ncaller: {turn.text}  [barge-in]")
                    return
                print(f"caller: {turn.text}  [back-channel: the bot talks on]")
        self._session.bot_stopped()
        print("bot:   ", text)

    def ask(self, question: str) -> Turn:
        self.say(question)
        turn = self._session.user(self._caller.pop(0).words if self._caller else "")
        print(f"caller: {turn.text}  [{turn.signals.answer}]" if turn.signals else "caller: ...  [timeout]")
        return turn


def book(call: Call, day: str = "thursday") -> str | None:
    """The day that was booked, if any."""
    call.say(TERMS)
    preface = ""
    for _ in range(4):
        turn = call.ask(f"{preface}I have a table on {day.title()} at seven. Shall I book it?")
        if not turn.signals:
            preface = "Are you still there? "
        elif turn.signals.answer == Answer.YES:
            call.say(f"Booked for {day.title()}. Goodbye!")
            return day
        elif named := [word for word in turn.text.split() if word in DAYS]:
            day, preface = named[-1], "Of course. "  # a correction is confirmed, never taken as consent
        elif turn.signals.answer == Answer.NO or turn.signals.ending > 0.5:
            break
        else:
            preface = "Just to be sure: "
    call.say("I haven't booked anything. Goodbye!")
    return None


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Play a scripted booking call.")
    parser.add_argument("--server", help="the address of `midas serve`; without it, the model runs here")
    options = parser.parse_args(arguments)
    with Client(options.server) if options.server else Tagger() as service, service.session() as session:
        book(Call(session, CALLER))


if __name__ == "__main__":
    main()

"""An Alexa-style bot: one request and one response for each turn. `ending` comes first, then the priority order.

python examples/socialbot.py [--server HOST:PORT]
"""

import argparse
import sys
import uuid

from midas import Act, Answer, Turn
from midas_client import Client
from midas_server import Tagger

GREETING = "Hi! Do you like movies?"
GOODBYE = "It was good to chat. Goodbye!"
REPLIES: dict[str, str] = {
    Act.FACTUAL_QUESTION: "I'd have to look that up. Shall we talk about books?",
    Act.OPINION_QUESTION: "I'm fond of science fiction. What's your favorite song?",
    Act.YES_NO_QUESTION: "Not really, being a bot. Do you?",
    Act.TASK_COMMAND: "Sure, let's do that. What do you like about it?",
    Act.INVALID_COMMAND: "I can't work your devices, but we can chat. Do you like music?",
    Act.COMPLAINT: "Sorry about that. What would you like to talk about?",
    Act.HOLD: "Take your time.",
    Act.THANKS: "You're welcome! Do you like sports?",
}
ANSWERS = {
    Answer.YES: "Me too! What's your favorite song?",
    Answer.NO: "Fair enough. Do you like music?",
    Answer.UNSURE: "No need to decide. Do you like music?",
}


def reply(turn: Turn) -> str:
    if not turn.signals or not turn.primary:
        return "Sorry, I didn't catch that."
    if turn.signals.ending > 0.5:
        return GOODBYE
    # `primary` is the most urgent act: a question outranks a command, which outranks an answer.
    return REPLIES.get(turn.primary.act) or ANSWERS.get(turn.signals.answer, "Tell me more.")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Chat with a small bot: type a turn on each line.")
    parser.add_argument("--server", help="the address of `midas serve`; without it, the model runs here")
    options = parser.parse_args(arguments)

    session_id, said = uuid.uuid4().hex, GREETING
    with Client(options.server) if options.server else Tagger() as service:
        print("bot:", said)
        for number, line in enumerate(sys.stdin):
            # A runtime would pass its n-best list, and its request id so that a retry adds nothing.
            turn = service.tag_turn(session_id, line.strip(), bot=said, turn_id=str(number))
            said = reply(turn)
            print(f"     ({', '.join(turn.acts) or 'silence'})\nbot: {said}")
            if said == GOODBYE:
                break


if __name__ == "__main__":
    main()

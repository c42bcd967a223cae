"""Gathers all that shipped weights may learn from."""

import lzma
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from midas import Act, Answer, Category
from midas_server.model.words import normalise
from midas_training import boundaries, corpora
from midas_training.examples import DATA, Example, bare, human_rows, prompt_of, read_packed, read_rows

#: The folder of model-written, punctuated turns with no labels. Their source starts with it.
LINES = "lines"
_WRITTEN_CHAT = ("self_dialogue", "chitchat", "topical_chat", "synthetic_persona_chat", "ccpe")
_CIRCA_ANSWERS = {
    "Yes": Answer.YES,
    "No": Answer.NO,
    "Yes, subject to some conditions": Answer.QUALIFIED,
    "In the middle, neither yes nor no": Answer.UNSURE,
}
_TAKES_THE_FLOOR = {*Category.INITIATIVE.acts, *Category.ANSWER.acts, Act.COMPLAINT, Act.STATEMENT_NON_OPINION}
# Not questions: a row that runs "sure" into one has only the question's label.
_ANSWERS_NOTHING = {Act.BACK_CHANNELING, Act.OPENING, Act.INVALID_COMMAND}


class Sources(NamedTuple):
    labelled: list[Example]
    development: list[Example]
    """Model-made rows and Circa rows that are kept from training, for choosing shapes and thresholds."""
    dialogue: list[Example]
    """Unlabelled turns, split at their punctuation. `finished` marks those that end as a sentence does."""


def gather(data: Path) -> Sources:
    made = model_made(data)
    for path in sorted(path for folder in ("written", "replies", "labelled") for path in DATA.glob(f"{folder}/*.xz")):
        made += read_packed(path, data)
    made += circa(data, corpora.CIRCA_TRAIN)
    made = [*map(_with_implied_signals, without(made, human_rows(data, held_out=True)))]
    return Sources(
        [*map(_with_implied_signals, human_rows(data, held_out=False)), *(row for row in made if not _kept(row))],
        [row for row in made if _kept(row)],
        list(_dialogue(data)),
    )


def model_made(data: Path) -> list[Example]:
    """The data folder's model-written and model-labelled rows."""
    made = list(read_rows(data / "midas" / "model_written.txt", "socialbot"))
    for path in sorted((data / "midas" / "model_labelled").glob("*.txt")):
        made += read_rows(path, path.stem)
    return made


def without(made: Iterable[Example], tested: Iterable[Example]) -> list[Example]:
    """Model-made rows were made with human-labelled ones in view, and a few start as one does. Those go."""
    known = {_starts(row)[-1] for row in tested}
    return [row for row in made if known.isdisjoint(_starts(row)) and all(row.segments)]


def circa(data: Path, scenarios: str) -> list[Example]:
    return [
        Example("circa", prompt_of(row["question-X"]), segments, signals={"answer": answer})
        for row in corpora.circa_rows(corpora.files("circa", data), scenarios)
        if (answer := _CIRCA_ANSWERS.get(row["goldstandard2"]))
        and (segments := tuple(map(bare, boundaries.split(row["answer-Y"]))))
    ]


def standalone_phrases(data: Path) -> frozenset[str]:
    chats = (conversation for name in _WRITTEN_CHAT for conversation in corpora.read(name, data))
    return boundaries.standalone_phrases(line.text for conversation in chats for line in conversation)


def _dialogue(data: Path) -> Iterator[Example]:
    standalone = standalone_phrases(data)
    for name, conversations in _conversations(data):
        for conversation in conversations:
            for index, (_, text) in enumerate(conversation):
                if segments := tuple(map(bare, boundaries.split(text, standalone))):
                    before = prompt_of(conversation[index - 1].text) if index else ""
                    ended = text.rstrip("\"') \n").endswith((".", "?", "!"))
                    yield Example(name, before, segments, signals={"finished": True} if ended else {})


def _conversations(data: Path) -> Iterator[tuple[str, list[corpora.Conversation]]]:
    yield from ((name, corpora.read(name, data)) for name in corpora.SHIPPABLE)
    for path in sorted(DATA.glob(f"{LINES}/*.txt.xz")):
        lines = lzma.decompress(path.read_bytes()).decode().splitlines()
        yield f"{LINES}/{path.name.partition('.')[0]}", [[corpora.Line(corpora.USER, line)] for line in lines]


def _starts(row: Example) -> list[tuple[str, str]]:
    """The prompt, with the turn's words up to the end of each segment."""
    prompt = normalise(row.prompt)
    return [(prompt, normalise(" ".join(row.segments[: at + 1]))) for at in range(len(row.segments))]


def _kept(row: Example) -> bool:
    return zlib.crc32(row.prompt.encode()) % 25 == 0 and bool(row.prompt)


def _with_implied_signals(row: Example) -> Example:
    """Add the signals that a turn's acts leave in no doubt."""
    if row.signals or not row.labels or not all(row.labels):
        return row
    acts = {act for labels in row.labels for act in labels}
    signals: dict[str, object] = {}
    if acts == {Act.BACK_CHANNELING} or acts & _TAKES_THE_FLOOR:
        signals["interrupts"] = acts != {Act.BACK_CHANNELING}
    if acts <= _ANSWERS_NOTHING:
        signals["answer"] = Answer.NONE
    elif acts == {Act.POSITIVE_ANSWER} or acts == {Act.NEGATIVE_ANSWER}:
        signals["answer"] = Answer.YES if Act.POSITIVE_ANSWER in acts else Answer.NO
    elif acts.intersection(Category.QUESTION.acts):
        # Asking back takes nothing from an answer, unless that accepted an offer, which is then in doubt.
        if Act.NEGATIVE_ANSWER in row.labels[0] and Act.POSITIVE_ANSWER not in acts:
            signals["answer"] = Answer.NO
        elif Act.POSITIVE_ANSWER in row.labels[0] and not acts & {Act.TASK_COMMAND, Act.NEGATIVE_ANSWER}:
            signals["answer"] = Answer.YES
    if not acts & {Act.CLOSING, Act.NEGATIVE_ANSWER, Act.COMPLAINT, Act.THANKS, Act.TASK_COMMAND}:
        signals |= {"ending": False, "ending_over_bot": False}
    return row._replace(signals=signals)

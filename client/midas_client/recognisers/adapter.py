"""What all adapters share: the recogniser's open fragment, and whether the turn has words."""

from abc import ABC, abstractmethod
from typing import Any, Generic, Protocol, TypeVar

from midas import Hypothesis, InvalidInputError, MidasError
from midas.session import Events
from midas_client.recognisers.messages import parsed

#: A `Turn` from a sync session, and an awaitable of one from an asyncio session.
Ended = TypeVar("Ended", covariant=True)


class AnySession(Events, Protocol[Ended]):
    def end_turn(self) -> Ended: ...


class Adapter(ABC, Generic[Ended]):
    """Follows one speaker on one session. With `end_on_final`, every final result also ends the turn."""

    def __init__(self, session: AnySession[Ended], *, end_on_final: bool = False) -> None:
        self._session, self._end_on_final = session, end_on_final
        self._tail: list[Hypothesis] = []
        self._committed = False
        self._spent = 0  # words of the recogniser's open fragment that went with an earlier turn
        self._ends = False

    def feed(self, message: Any) -> bool:
        """Take an SDK object, a dict or JSON. True, once for each turn, means that it is time for `end_turn()`."""
        self._ends = False
        try:
            self._read(self._parse(message))
        except MidasError:
            raise
        except (AttributeError, TypeError):
            raise InvalidInputError(
                f"{type(self).__name__} can't read this message: a field has the wrong type"
            ) from None
        if self._ends:
            self._committed = False
        return self._ends

    def end_turn(self) -> Ended:
        """The session's `end_turn()`. If this is ahead of the recogniser, its late final won't repeat the words."""
        self._spend_tail()
        self._committed = False
        return self._session.end_turn()

    def _parse(self, message: Any) -> Any:
        if isinstance(message := parsed(message), list | tuple | int | float | str | None):
            raise InvalidInputError(f"{type(self).__name__} takes one message, not a {type(message).__name__}")
        return message

    @abstractmethod
    def _read(self, message: Any) -> None: ...

    def _interim(self, heard: list[Hypothesis]) -> None:
        if (heard := self._unspent(heard)) != self._tail:
            self._session.interim(heard or "")
            self._tail = heard

    def _final(self, heard: list[Hypothesis]) -> None:
        if (heard := self._unspent(heard)) or self._tail:
            self._session.commit(heard or "")
        self._tail, self._spent = [], 0
        self._committed |= bool(heard)
        if self._end_on_final:
            self._end()

    def _end(self) -> None:
        """An end that is repeated, or follows only silence, ends nothing."""
        self._ends |= self._committed or bool(self._tail)
        self._spend_tail()

    def _spend_tail(self) -> None:
        if self._tail:
            self._spent += len(self._tail[0].text.split())
            self._tail = []

    def _unspent(self, heard: list[Hypothesis]) -> list[Hypothesis]:
        if self._spent:
            heard = [Hypothesis(" ".join(text.split()[self._spent :]), confidence) for text, confidence in heard]
        return heard if heard and heard[0].text else []

"""What one run hands to the next."""

import operator
from collections.abc import Iterable
from typing import SupportsIndex

from . import _native
from ._errors import ArgumentError


def _count(value: SupportsIndex, what: str) -> int:
    count = operator.index(value)
    if count < 0:
        raise ArgumentError(f"found {count} for {what}, expected at least 0")
    return count


class State:
    """The tensors that a model carries from run to run, such as a decoder's cache.

    `Session.new_state` makes one, and `run(..., state=state)` advances it. It stays on
    the session's device. A run that fails leaves it as it was. A session serves any
    number of states, and each state one thread at a time.
    """

    def __init__(self, native: _native.State) -> None:
        self._native = native

    @property
    def length(self) -> int:
        """How many places, such as tokens, it holds; 0 if no tensor grows."""
        return self._native.length()

    def reset(self) -> None:
        """Makes it as new, so that the next run may have another number of rows."""
        self._native.truncate(0)

    def truncate(self, length: SupportsIndex) -> None:
        """Cuts it back to its first places. A recurrent layer's cannot be cut back."""
        self._native.truncate(_count(length, "the length"))

    def copy(self) -> "State":
        """A state that continues from the same point, apart from this one."""
        return State(self._native.copy())

    def reorder(self, rows: Iterable[SupportsIndex]) -> None:
        """Makes row `i` what row `rows[i]` was. Rows may be repeated or left out."""
        self._native.reorder([_count(row, "a row") for row in rows])

    def __copy__(self) -> "State":
        return self.copy()

    def __deepcopy__(self, memo: object) -> "State":
        return self.copy()

    def __repr__(self) -> str:
        return f"State(length {self.length})"

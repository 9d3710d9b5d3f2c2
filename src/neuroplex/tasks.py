"""How an algorithm hands out independent pieces of work without knowing who runs them."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class TaskMap(Protocol):
    """Applies `function` to every item, perhaps in parallel, and returns the results in the items' order.

    `label` says what is being done, for a progress bar. A task never calls the map again.
    """

    def __call__(self, function: Callable[[Item], Result], items: Sequence[Item], label: str) -> list[Result]: ...


def in_turn(function: Callable[[Item], Result], items: Sequence[Item], label: str) -> list[Result]:
    """The `TaskMap` that runs everything in the calling thread."""
    return [function(item) for item in items]

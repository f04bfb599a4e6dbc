"""A progress bar for long fits."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import length_hint
from typing import Any, TypeVar

Item = TypeVar("Item")
_BAR: ContextVar[Any] = ContextVar("bar", default=None)


@contextmanager
def show_progress(description: str = "Fitting") -> Iterator[None]:
    """Within this block, estimators show a bar on standard error if that is a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        bar.add_task(description, total=None)
        token = _BAR.set(bar)
        try:
            yield
        finally:
            _BAR.reset(token)


def tracked(results: Iterator[Item], work: Iterable[Any]) -> Generator[Item, None, None]:
    """Advance the bar with each of the outermost loop's results."""
    bar, total = _BAR.get(), length_hint(work)
    if bar is None or total < 2:
        yield from results
        return
    token = _BAR.set(None)
    try:
        yield from bar.track(results, total, task_id=bar.task_ids[0])
    finally:
        _BAR.reset(token)

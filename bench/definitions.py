"""What a benchmark job is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np


class Data(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray


class Work(NamedTuple):
    run: Callable[[], Any]  # the timed part
    error: Callable[[Any], float]  # of what `run` returned; lower is better


class SelfTimed(NamedTuple):
    """The result of work in another process, whose start-up is not counted."""

    seconds: float
    error: float


class MissingPeerError(Exception):
    pass


Contender = Callable[[Data], Work]


@dataclass(frozen=True)
class Job:
    about: str
    data: Callable[[], Data]
    ours: Contender
    peers: dict[str, Contender] = field(default_factory=dict)
    target: float | dict[str, float] | None = None  # time over ours: the fastest peer's, or by peer
    memory_target: tuple[str, float] | None = None  # a share of a peer's, of "X" or of "1 GiB"


def model(path: str, **settings: Any) -> Callable[[], Any]:
    """A constructor that imports its library only in the process that uses it."""
    module, name = path.rsplit(".", 1)
    return lambda: getattr(import_module(module), name)(**settings)


def rmse(predicted: np.ndarray, y: np.ndarray) -> float:
    return float(np.sqrt(np.mean((predicted - y) ** 2)))


def fitting(make: Callable[[], Any], convert: Callable[[Data], Data] | None = None) -> Contender:
    """Time `fit`, and report the test RMSE. `convert` prepares the data, untimed."""

    def prepare(data: Data) -> Work:
        X, y, X_test, y_test = convert(data) if convert else data
        make()  # Imports are not timed.
        return Work(lambda: make().fit(X, y), lambda model: rmse(model.predict(X_test), y_test))

    return prepare


def predicting(make: Callable[[], Any]) -> Contender:
    """Time `predict` on the test rows."""

    def prepare(data: Data) -> Work:
        model = make().fit(data.X, data.y)
        return Work(lambda: model.predict(data.X_test), lambda found: rmse(found, data.y_test))

    return prepare

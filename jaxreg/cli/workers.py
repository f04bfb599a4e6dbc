"""Run tasks in other processes, since only a process can be stopped inside a compiled program.

They also trace at the same time, which threads cannot. This module imports no numerical library.
"""

import math
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import wait
from typing import Any, Literal, NamedTuple, Self

_MOST_WORKERS = 4  # Each holds its own JAX, and the longer fits use every core by themselves.


class Task(NamedTuple):
    """A call of a generator function, whose results come back one at a time."""

    name: str
    function: str  # as "module:name", so that only the worker imports it
    arguments: tuple[Any, ...]
    family: str = ""  # Its tasks share compiled programs, so they had better run in turn.
    is_large: bool = False  # Memory holds only one such task at a time.


class Event(NamedTuple):
    task: str
    kind: Literal["result", "done", "failed", "stopped"]
    value: Any  # a result, or the error by which the task failed
    seconds: float  # since the task began


@cache
def start_importing() -> Any:
    """Let the workers' imports run while this process reads its table. Returns their context.

    On Linux one server does the imports for all workers, and for those that replace stopped ones.
    """
    if sys.platform == "linux":
        from multiprocessing import forkserver

        forkserver.set_forkserver_preload(["jaxreg.cli.preload"])
        with suppress(OSError), _same_path():  # It needs a temporary folder with a short name.
            forkserver.ensure_running()
            return multiprocessing.get_context("forkserver")
    return multiprocessing.get_context("spawn")


@contextmanager
def _same_path() -> Iterator[None]:
    """New interpreters import from where this one does, and not from the folder of the data."""
    wanted = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    before = {name: os.environ.pop(name) for name in wanted if name in os.environ}
    os.environ.update(wanted)
    try:
        yield
    finally:
        for name in wanted:
            del os.environ[name]
        os.environ.update(before)


class _Worker:
    """A process, and the task that it is on."""

    def __init__(self) -> None:
        context = start_importing()
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end,), daemon=True)
        with _same_path():
            self.process.start()
        far_end.close()
        self.began = math.inf  # Imports do not count against a task's time.

    def end(self, *, at_once: bool) -> None:
        if at_once:
            self.process.kill()
        self.pipe.close()
        self.process.join()


class Workers:
    """A few processes, which start when they are needed and end with the `with` block."""

    def __init__(self) -> None:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        self._size = min(cores, _MOST_WORKERS)
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, Task] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in (*self._busy, *self._idle):
            worker.end(at_once=worker in self._busy)

    def run(self, tasks: Sequence[Task], time_limit: float = math.inf) -> Iterator[Event]:
        """What happens to the tasks, as it happens. Each is stopped after `time_limit` seconds.

        Their warnings are given again in this process.
        """
        waiting = list(tasks)
        while waiting or self._busy:
            self._hand_out(waiting)
            left = min(worker.began for worker in self._busy) + time_limit - time.perf_counter()
            ready = wait([worker.pipe for worker in self._busy], min(max(left, 0), 3600))
            for worker, task in list(self._busy.items()):
                seconds = max(time.perf_counter() - worker.began, 0)
                if worker.pipe in ready:
                    yield from self._listen(worker, seconds)
                elif seconds >= time_limit:
                    self.stop(task.name)
                    yield Event(task.name, "stopped", None, seconds)

    def results(self, task: Task) -> list[Any]:
        """Run one task to its end, and raise its error if it has one."""
        events = list(self.run([task]))
        if events[-1].kind == "failed":
            raise events[-1].value
        return [event.value for event in events[:-1]]

    def stop(self, name: str) -> None:
        """End a running task's process. Nothing more is heard of that task."""
        [worker] = (worker for worker, task in self._busy.items() if task.name == name)
        del self._busy[worker]
        worker.end(at_once=True)

    def _hand_out(self, waiting: list[Task]) -> None:
        """Take tasks in their order, but first those of a family that is not running."""
        while len(self._busy) < self._size:
            running = self._busy.values()
            has_room = not any(task.is_large for task in running)
            possible = [k for k, task in enumerate(waiting) if has_room or not task.is_large]
            if not possible:
                return
            families = {task.family for task in running}
            task = waiting.pop(min(possible, key=lambda k: waiting[k].family in families))
            worker = self._idle.pop() if self._idle else _Worker()
            self._busy[worker], worker.began = task, math.inf
            worker.pipe.send((task.function, task.arguments))

    def _listen(self, worker: _Worker, seconds: float) -> Iterator[Event]:
        name = self._busy[worker].name
        try:
            kind, value = worker.pipe.recv()
        except (EOFError, ConnectionError):
            self.stop(name)
            cause = f"Its process ended with status {worker.process.exitcode}"
            yield Event(name, "failed", OSError(f"{cause}, perhaps for lack of memory."), seconds)
            return
        if kind == "began":
            worker.began = time.perf_counter()
        elif kind == "warning":
            warnings.warn(value[0], value[1], stacklevel=1)
        else:
            if kind != "result":
                del self._busy[worker]
                self._idle.append(worker)
            yield Event(name, kind, value, seconds)


def _serve(pipe: Any) -> None:
    """A worker's life: run each task that arrives, until the pipe is closed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command hears Ctrl-C, and ends its workers.
    # By default the first JAX on a GPU takes most of its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            _run(pipe, *pipe.recv())


def _run(pipe: Any, function: str, arguments: tuple[Any, ...]) -> None:
    module, name = function.split(":")
    work = getattr(import_module(module), name)
    pipe.send(("began", None))
    ending: tuple[str, Exception | None] = "done", None
    with warnings.catch_warnings(record=True) as caught:
        try:
            for result in work(*arguments):
                pipe.send(("result", result))
        except (ValueError, OSError, MemoryError) as error:
            # As a built-in class, which the command can unpickle without importing anything.
            kind = next(base for base in type(error).__mro__ if base.__module__ == "builtins")
            ending = "failed", kind(str(error))
    for one in caught:
        is_own = one.category.__module__.startswith(("jaxreg", "builtins"))
        pipe.send(("warning", (str(one.message), one.category if is_own else UserWarning)))
    pipe.send(ending)


def _end_with_parent() -> None:
    """A command that is killed cannot end its workers."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)

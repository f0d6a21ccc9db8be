"""Ctrl-C and SIGTERM."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from imno_jax.core.files import remove_scratch_files

STOPPED = 130
"""The exit status after a signal."""


@contextmanager
def handled_by(handler: Callable[[], object]) -> Iterator[None]:
    """Call `handler` on either signal. Only the main thread gets signals, so others do nothing."""
    is_main = threading.current_thread() is threading.main_thread()
    names = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {name: signal.signal(name, lambda *_: handler()) for name in names}
    try:
        yield
    finally:
        for name, old in previous.items():
            signal.signal(name, old)


def stop_at_once() -> NoReturn:
    """End the process without unwinding it.

    An exception could be swallowed by an import, and Python crashes if it shuts down while XLA's
    threads compile.
    """
    remove_scratch_files()
    os.write(sys.stderr.fileno(), b"\nStopped.\n")
    os._exit(STOPPED)

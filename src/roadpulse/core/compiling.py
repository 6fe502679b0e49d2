"""Tell the user when kernels are compiled, since that makes a first call seem to hang."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event

NOTICE = "roadpulse is compiling its code for this machine. That takes about a minute, and happens only once."


class _Notice(event.Listener):
    """Numba sends its event only for a kernel that is not in the cache."""

    is_told = False

    def on_start(self, _: event.Event) -> None:
        if not self.is_told:
            self.is_told = True
            print(NOTICE, file=sys.stderr, flush=True)

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def telling_of_compiling() -> Iterator[None]:
    """Write one line to stderr if any kernel has to be compiled in this block.

    Example:
        with telling_of_compiling():
            routes = Matcher().route(tours, roads)
    """
    with event.install_listener("numba:compile", _Notice()):
        yield

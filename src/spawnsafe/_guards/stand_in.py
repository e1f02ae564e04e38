"""What stands in a pool for a worker that has no process."""

from __future__ import annotations


class NoProcess:
    """A `Popen` that has ended with `code`, or for None one that idles until the pool ends."""

    pid = None

    def __init__(self, code: int | None, sentinel: object) -> None:
        self.returncode = code
        self.sentinel = sentinel

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int | None:
        if timeout is None:
            self.terminate()
        return self.returncode

    def terminate(self) -> None:
        self.returncode = self.returncode or 0

    kill = interrupt = close = terminate

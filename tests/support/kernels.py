"""Drives a real Jupyter kernel, cell by cell."""

import contextlib
import dataclasses
import re
import subprocess
import textwrap
import time
import warnings

import psutil
from harness import LIMIT, environment, kill_tree

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from jupyter_client import KernelManager


@dataclasses.dataclass
class Cell:
    out: str = ""
    err: str = ""
    error: str = ""  # The traceback, without its colours.

    @property
    def lines(self):
        """The output of a cell that must have succeeded."""
        assert not self.error, self.error
        return self.out.splitlines()


class Kernel:
    def __init__(self, manager):
        self.manager = manager
        self.client = manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(LIMIT)

    def run(self, code, interrupt_after=None):
        """Run a cell. `interrupt_after` is how many times it must first have printed "busy"."""
        request, cell = self.client.execute(textwrap.dedent(code).strip()), Cell()
        while True:
            message = self.client.get_iopub_msg(timeout=60 if interrupt_after == 0 else LIMIT)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if kind == "stream":
                field = content["name"][3:]
                setattr(cell, field, getattr(cell, field) + content["text"])
            elif kind == "error":
                cell.error = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))
            elif content.get("execution_state") == "idle":
                # ipykernel 7 can miss a request that comes while it sends the last one's reply.
                self.client.get_shell_msg(timeout=LIMIT)
                time.sleep(0.02)
                return cell
            if interrupt_after and cell.out.count("busy") >= interrupt_after:
                time.sleep(0.3)  # For the cell to get to its wait.
                self.manager.interrupt_kernel()
                interrupt_after = 0

    def descendants(self):
        pid = int(re.search(r"kernel (\d+)", self.run("print(f'kernel {os.getpid()}')").out)[1])
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]


@contextlib.contextmanager
def started(folder, env=None):
    homes = dict.fromkeys(("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"), str(folder / "jupyter"))
    manager = KernelManager()
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    manager.start_kernel(cwd=str(folder), env=environment({**homes, **(env or {})}), **streams)
    try:
        kernel = Kernel(manager)
        try:
            yield kernel
        finally:
            kernel.client.stop_channels()
    finally:
        if manager.has_kernel:
            kill_tree(manager.provisioner.pid)
        manager.shutdown_kernel(now=True)

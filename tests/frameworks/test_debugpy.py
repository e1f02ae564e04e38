"""Under debugpy, as an IDE drives it, a breakpoint in a worker is hit and the program ends well."""

import contextlib
import importlib.util
import json
import shutil
import socket
import threading

import pytest
from harness import LIMIT, programs_beside, require

read_program = programs_beside(__file__)

PROGRAM = read_program("program")
BREAKPOINT = 6


class Debugger:
    """One connection of the debug adapter protocol. Each process has its own."""

    def __init__(self, port, script, seen, attach):
        self._link = socket.create_connection(("127.0.0.1", port), LIMIT)
        self._file = self._link.makefile("rb")
        self._arguments = (port, script, seen)
        self._count = 0
        self._send("initialize", adapterID="test", pathFormat="path")
        self._send("attach", **attach)
        self.thread = threading.Thread(target=self._serve, daemon=True)
        self.thread.start()

    def _send(self, command, **arguments):
        self._count += 1
        request = {"seq": self._count, "type": "request", "command": command}
        body = json.dumps({**request, "arguments": arguments}).encode()
        self._link.sendall(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))

    def _serve(self):
        with self._link, self._file, contextlib.suppress(OSError):
            while header := self._file.readline():
                self._file.readline()
                message = json.loads(self._file.read(int(header.split()[1])))
                self._answer(message.get("event") or message["command"], message.get("body"))

    def _answer(self, what, body):
        _, script, seen = self._arguments
        if what == "initialized":
            places = [{"line": BREAKPOINT}]
            self._send("setBreakpoints", source={"path": str(script)}, breakpoints=places)
            self._send("configurationDone")
        elif what == "debugpyAttach":
            Debugger(*self._arguments, body)
        elif what == "stopped":
            self._stopped = body["threadId"]
            self._send("stackTrace", threadId=self._stopped)
        elif what == "stackTrace":
            self._send("evaluate", expression="n * scale", frameId=body["stackFrames"][0]["id"])
        elif what == "evaluate":
            seen.append(body["result"])
            self._send("continue", threadId=self._stopped)
        elif what == "terminated":
            self._send("disconnect")


LISTEN = read_program("listen")


@pytest.mark.parametrize("is_bundled", [False, True], ids=["installed", "in the IDE's folder"])
def test_breakpoint_in_a_worker(project, method, is_bundled):
    require("debugpy")
    if is_bundled:  # The script's folder is first in `sys.path`.
        (installed,) = importlib.util.find_spec("debugpy").submodule_search_locations
        shutil.copytree(installed, project.folder / "debugpy")
    script, seen = project.write("program.py", PROGRAM), []
    text = f"{LISTEN}import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    with project.started(text, method) as process:
        Debugger(int(process.stdout.readline()), script, seen, {"subProcess": True})
        assert process.stdout.readline() == "[42]\n"
        assert process.wait(LIMIT) == 0
    assert seen == ["42"]

"""marimo's editor, whose kernel is itself started by stock spawn."""

import contextlib
import socket
import subprocess
import sys
import time

import pytest
from harness import environment, kill_tree, programs_beside, require, under

read_program = programs_beside(__file__)

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def editor(project, prefix):
    """Start `marimo edit` on loopback, and yield a connection such as its page makes."""
    from websockets.sync.client import connect

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--headless", "--no-token", "--skip-update-check", "--host", "127.0.0.1"]
    options += ["--port", str(port), "--config", "runtime.auto_instantiate=true"]
    homes = ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "TMPDIR")
    env = environment(dict.fromkeys(homes, str(project.folder)))
    command = [sys.executable, *prefix, "-m", "marimo", "edit", *options, "notebook.py"]
    with subprocess.Popen(command, cwd=project.folder, env=env, stdin=subprocess.DEVNULL) as server:
        try:
            while not is_listening(port):
                assert server.poll() is None
                time.sleep(0.2)
            with connect(f"ws://127.0.0.1:{port}/ws?session_id=s_test01", proxy=None) as page:
                yield page
        finally:
            kill_tree(server.pid)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("way_in", ["run", "install"])
def test_editor_runs_pools(project, method, way_in):
    require("marimo")
    install = f"import spawnsafe; spawnsafe.install({method!r})" if way_in == "install" else "pass"
    project.write("notebook.py", read_program("notebook", install=install))
    messages = ""
    with editor(project, under(method) if way_in == "run" else []) as page:
        while "areas [" not in messages or "prints 3" not in messages:
            messages += str(page.recv(timeout=100))
            assert "Traceback" not in messages
    assert "areas [10, 14, 26, 46]" in messages
    assert "NotCarried" not in messages

"""`spawnsafe run` takes commands, and reaches the Python programs that are started beneath it."""

import os
import sys

import pytest
from harness import RUN, WINDOWS, posix_only, programs_beside, under

read_program = programs_beside(__file__)

# It prints True only if its worker has its state, its hash seed, and did not come from a fork.
PROBE = read_program("probe")
STARTS = {
    "inherited": "subprocess.run(command)",
    "copied": "subprocess.run(command, env=os.environ.copy())",
    "own_path": "subprocess.run(command, env={**os.environ, 'PYTHONPATH': 'elsewhere'})",
    "changed_path": "os.environ['PYTHONPATH'] = 'elsewhere'; subprocess.run(command)",
    "shell": "os.system(subprocess.list2cmdline(command))",
    "in_worker": "with multiprocessing.Pool(1) as pool: pool.apply(subprocess.call, (command,))",
    "twice": "subprocess.run([command[0], '-c', f'import subprocess; subprocess.run({command})'])",
}
if not WINDOWS:
    STARTS["bare"] = "subprocess.run(command, env={})"
    STARTS["exec"] = "os.execve(command[0], command, os.environ)"
    STARTS["posix_spawn"] = "os.waitpid(os.posix_spawn(command[0], command, os.environb), 0)"
PARENT = "import multiprocessing, os, subprocess, sys\ncommand = [sys.executable, 'probe.py']\n"


@pytest.mark.parametrize("start", STARTS)
def test_python_beneath_gets_the_same_treatment(project, start):
    project.write("probe.py", PROBE)
    assert project.run(PARENT + STARTS[start]).lines == ["True"]


def test_python_beneath_sees_its_own_environment_and_sitecustomize(project):
    folder = project.write("site/sitecustomize.py", "MARK = 'mine'").parent
    report = "import os, sys, sitecustomize\n"
    project.write(
        "probe.py", report + "print(sitecustomize.MARK, sys.path, sorted(os.environ.items()))"
    )
    text = f"{PARENT}{STARTS['inherited']}\n{STARTS['copied']}\n"
    text += f"os.environ['PYTHONHASHSEED'] = '0'\n{STARTS['inherited']}"
    plain = project.script(text, env={"PYTHONPATH": str(folder)}).lines
    assert len(plain) == 3
    assert plain[0].startswith("mine")
    assert project.run(text, env={"PYTHONPATH": str(folder)}).lines == plain


def test_python_of_another_environment_with_another_release(project):
    assert project.python("-m", "venv", "--without-pip", "other").status == 0
    (site,) = project.folder.glob("other/[Ll]ib/**/site-packages")
    project.write(site / "spawnsafe" / "__init__.py", "")
    python = project.folder / "other" / ("Scripts/python.exe" if WINDOWS else "bin/python")
    assert project.python(*under("spawn"), python, "-c", PROBE).lines == ["True"]


@posix_only
def test_environment_made_for_another_program_is_left_alone(project):
    text = "import subprocess; subprocess.run(['/usr/bin/env'], env={'ONLY': '1'})"
    assert project.run(text).lines == ["ONLY=1"]


@pytest.mark.parametrize(
    "first", ["import spawnsafe; spawnsafe.uninstall()", "os.environ['SPAWNSAFE_DISABLE'] = '1'"]
)
def test_program_can_keep_it_from_its_children(project, first):
    project.write("probe.py", "import sys; print('spawnsafe._install' in sys.modules)")
    text = f"{PARENT}{STARTS['copied']}\n{first}\n{STARTS['copied']}\n{STARTS['inherited']}"
    assert project.run(text).lines == ["True", "False", "False"]


def test_code_and_the_interpreter_itself(project):
    assert project.python(*under("spawn"), "-c", PROBE, "-x").lines == ["True -x"]
    assert project.python(*under("spawn"), "python", "-c", PROBE).lines == ["True"]
    assert project.python(*under("spawn"), "--", sys.executable, "-c", PROBE).lines == ["True"]


@posix_only
@pytest.mark.parametrize("options", ["", " -E", " -Is"])
def test_command_on_the_path(project, options):
    """A folder of the same name, such as the command's own package, does not hide it."""
    if options and "PYTHONPATH" in os.environ:
        pytest.skip("spawnsafe may be found only through the environment")
    project.write("tool/__init__.py", "")
    tool = project.write("bin/tool", f"#!{sys.executable}{options}\n{PROBE}")
    tool.chmod(0o755)
    env = {"PATH": str(tool.parent)}
    assert project.python(*under("spawn"), "tool", "-h", env=env).lines == ["True -h"]


@posix_only
def test_shell_script(project):
    project.write("probe.py", PROBE)
    call = f'PYTHONPATH=x:$PYTHONPATH "{sys.executable}" probe.py "$@"'
    text = f"#!/bin/sh\nyes | head -1\n{call}\nexit 3"
    project.write("job.sh", text).chmod(0o755)
    result = project.python(*under("spawn"), "job.sh", "a")
    assert (result.status, result.out, result.err) == (3, "y\nTrue a\n", "")


@posix_only
def test_command_that_cannot_start_gets_one_error(project):
    project.write("job.sh", "#!/no/such/shell").chmod(0o755)
    result = project.python(*RUN, "job.sh")
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert "cannot run" in result.err


def test_disable_turns_every_way_in_off(project):
    text = read_program("disable_turns_every_way")
    assert project.run(text, env={"SPAWNSAFE_DISABLE": "1"}).lines == ["False False", "True"]
    assert project.run(text, env={"SPAWNSAFE_DISABLE": "0"}).lines == ["True False", "False"]

"""Every cell of the table of start methods, and `install()` and `uninstall()`."""

import sys

import pytest
from harness import METHODS, ROOT, WINDOWS, linux_only, posix_only, programs_beside

import spawnsafe

read_program = programs_beside(__file__)

PROBE = read_program("probe")


def expected_mechanism(asked, given):
    if asked in ("spawn", "forkserver"):
        return "stock"
    if given == "fork" or (given is None and sys.platform == "linux"):
        return "fork"
    return "forkserver" if given == "forkserver" else "fresh"


@pytest.mark.parametrize("entry", ["run", "install"])
@pytest.mark.parametrize("given", [None, *METHODS, *["fork"] * (not WINDOWS)])
@pytest.mark.parametrize("asked", [None, "fork", *METHODS])
def test_table(project, entry, asked, given):
    """Each cell uses its mechanism, and in each a lambda and a local class go and come back."""
    text = PROBE.replace("ASKED", repr(asked))
    if entry == "run":
        result = project.run(text, given)
    else:
        result = project.script(f"import spawnsafe; spawnsafe.install({given!r})\n" + text)
    mechanism = expected_mechanism(asked, given)
    seen = "imported" if mechanism == "stock" else "changed"
    assert result.lines == [f"{mechanism} ('{seen}', True)", "True True"]


BY_NAME = read_program("name")


@pytest.mark.parametrize("how", ["file", "stdin", "command", "deleted"])
def test_spawn_by_name_takes_what_stock_refuses(project, how):
    """Definitions under the guard, a misnamed class, and a main that cannot be imported."""
    text = "import spawnsafe; spawnsafe.install()\n" + BY_NAME
    if how == "stdin":
        result = project.python("-", stdin=text.encode())
    elif how == "command":
        result = project.python("-c", text)
    else:
        result = project.script("import os; os.remove(__file__)\n" * (how == "deleted") + text)
    assert result.lines == ["106 True True 3"]


def test_set_start_method_still_works(project):
    text = PROBE.replace("ASKED", "").replace(
        "    main()", "    mp.set_start_method('spawn'); main()"
    )
    assert project.run(text).lines[0] == "stock ('imported', True)"


STATE = read_program("state")


def test_importing_patches_nothing_and_uninstall_restores_everything(project):
    text = read_program("importing_patches_nothing_uninstall", state=STATE)
    assert project.script(text).lines == ["True", "True True", "True True", "True"]


def test_get_context_patches_nothing(project):
    text = read_program("get_context_patches_nothing", state=STATE)
    assert project.script(text).lines == ["1 None", "True True"]


def test_uninstall_brings_back_stock_errors(project):
    result = project.script(read_program("uninstall_brings_back_stock"))
    assert result.lines == ["1", "refused"]


def test_install_after_the_default_was_fixed(project):
    """A library has asked for the start method, and holds a context, before the install."""
    result = project.script(read_program("install_after_default_was"))
    assert result.lines == ["('set late', True)"] * 2


def test_late_install_finds_earlier_changes_to_libraries(project):
    project.write("site-packages/kit.py", read_program("late_install_kit"))
    result = project.script(
        read_program("late_install_finds_earlier"),
        env={"PYTHONPATH": str(project.folder / "site-packages")},
    )
    assert result.lines == ["""((5, True, ['by name', 'by1']), 'robot', '"odd"')"""]


@posix_only
def test_workers_agree_on_hashes_under_install(project, method):
    result = project.script(read_program("workers_agree_hashes_under", method=repr(method)))
    assert (result.status, result.out) == (0, "True\n")
    assert "not the same in workers as in their parent" in result.err


@linux_only
def test_lock_of_the_default_context_works_under_real_fork(project):
    result = project.run(
        read_program("lock_default_context_works"),
        None,
    )
    assert result.lines == ["4"]


@pytest.mark.parametrize("function", [spawnsafe.install, spawnsafe.get_context])
def test_bad_method_is_refused(function):
    with pytest.raises(ValueError, match="unknown start method 'thread'"):
        function("thread")
    if WINDOWS:
        with pytest.raises(ValueError, match="does not exist on Windows"):
            function("forkserver")


CHOOSER = read_program("chooser")


def test_library_that_settles_for_spawn_on_this_platform_gets_fork(project):
    """The program's own choice, and a library's for another reason, keep their stock meaning."""
    project.write("site-packages/chooser.py", CHOOSER)
    project.write("own.py", CHOOSER)
    text = read_program("library_settles_spawn_this")
    like_macos = {"PYTHONPATH": str(ROOT / "tests" / "support" / "like_macos")}
    env = like_macos if sys.platform == "linux" else {}
    assert project.run(text, None, env=env).lines == ["fork", "fork", "spawn", "spawn"]

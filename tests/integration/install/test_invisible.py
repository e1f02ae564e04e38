"""A program that starts no worker cannot tell that spawnsafe is there."""

import ast
import re
import sys

import pytest
from harness import ROOT, posix_only, programs_beside, require, under

read_program = programs_beside(__file__)

PROGRAMS = [
    *("decimal_default_context", "frozen_import_error", "reader_cycle_leak", "swig_setter_leak"),
    *("sqlite_wrappers", "sqlite_callbacks_freed", "library_global_freed", "library_unloaded"),
    *(pytest.param(name, marks=posix_only) for name in ("deleted_cwd_import", "os_wrappers")),
    *(
        pytest.param(n, marks=pytest.mark.slow)
        for n in ("compile_with_import", "dataloader_argspec")
    ),
]


@pytest.mark.parametrize("name", PROGRAMS)
def test_prints_what_plain_python_prints(project, name):
    text = read_program(name)
    require(*re.findall(r"\w+", "".join(re.findall(r"^# needs:(.*)", text))))
    expected = project.script(text)
    assert expected.status == 0, expected.err
    assert project.run(text) == expected


@posix_only
def test_libraries_are_left_alone_where_every_start_is_a_fork(project):
    text = read_program("library_global_freed") + (
        "import sqlite3\n"
        "print(type(sqlite3.connect).__name__, 'spawnsafe._libraries.baseline' in sys.modules)\n"
    )
    has_only_forks = sys.platform == "linux" and sys.version_info < (3, 14)
    for method in ["fork", *[None] * has_only_forks]:
        lines = project.run(text, method).lines
        assert lines == ["released", "after unload", "builtin_function_or_method False"]


def test_fault_in_the_import_hook_is_kept_from_the_program_and_told_at_a_start(project):
    project.write("site-packages/kit.py", "LEVEL = 1")
    text = """
        import multiprocessing, sys
        from spawnsafe._libraries import recorded_opens
        sys.path.append("site-packages")
        watch, recorded_opens.watch_module = recorded_opens.watch_module, None
        import kit
        recorded_opens.watch_module = watch
        print(kit.LEVEL, file=sys.stderr)
        with multiprocessing.Pool(1) as pool:
            print(pool.apply(lambda: kit.LEVEL))
    """
    result = project.run(text)
    assert (result.status, result.out) == (0, "1\n")
    assert result.err.startswith("1\n")
    assert "NotCarriedWarning: kit may have changed since its import" in result.err


@pytest.mark.slow
def test_uninstall_removes_every_recorder(project):
    require("numexpr", "cv2", "soundfile", "h5py", "pyarrow", "torch")
    assert project.script(read_program("uninstall")).lines == ["True True True", "[]"]


def test_late_install_records_the_setters_of_a_library_that_is_imported_already(project):
    require("numexpr")
    text = """
        import multiprocessing, spawnsafe
        from numexpr.interpreter import _get_num_threads, _set_num_threads

        if __name__ == "__main__":
            spawnsafe.install("spawn")
            _set_num_threads(5)
            with multiprocessing.Pool(1) as pool:
                print(pool.apply(_get_num_threads))
    """
    assert project.script(text).lines == ["5"]


def test_x_options_reach_the_program_and_its_workers(project, method):
    text = """
        import multiprocessing, sys

        def options():
            return sorted(sys._xoptions.items())

        if __name__ == "__main__":
            with multiprocessing.Pool(1) as pool:
                print(options(), pool.apply(options), sep="\\n")
    """
    project.write("main.py", text)
    result = project.python("-X", "own=a=b", "-X", "flag", *under(method), "main.py")
    assert result.lines == [str([("flag", True), ("own", "a=b")])] * 2


@pytest.mark.skipif(sys.version_info < (3, 13), reason="needs the module _interpreters")
def test_subinterpreter_is_left_alone(project):
    text = """
        import _interpreters
        interpreter = _interpreters.create()
        _interpreters.exec(interpreter, "import sys; print('spawnsafe' in sys.modules, flush=True)")
        _interpreters.destroy(interpreter)
    """
    assert project.run(text).lines == ["False"]


def test_python_2_can_read_our_sitecustomize():
    """Of what that file might use, these are the parts that Python 2 lacks."""
    newer = (ast.FunctionDef, ast.AnnAssign, ast.JoinedStr, ast.NamedExpr)
    path = ROOT / "src" / "spawnsafe" / "_cli" / "startup" / "sitecustomize.py"
    assert not [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, newer)]

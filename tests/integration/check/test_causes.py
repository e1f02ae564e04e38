"""`check` finds the true cause where stock spawn goes wrong, and nothing where it does not."""

import sys

import pytest
from checking import check, line_of, stock, summary, with_pool
from harness import linux_only, programs_beside, require
from parity_cases import prepare

read_program = programs_beside(__file__)

# For each parity program, the codes and paths of all its findings.
PARITY = {
    "core/argparse_options_stored_in_globals": "SS201 SKIPPED_SUFFIXES, SS201 options.upper",
    "core/closures_share_a_nonlocal": (
        "SS101 target, SS102 target.<closure deposit>, SS102 target.<closure report>"
    ),
    "core/context_variable_and_thread_local": "SS201 request_id.get(), SS201 session.user",
    "core/decorator_runs_function_in_a_process": "SS104 target",
    "core/definitions_under_the_main_guard": "SS106 BadRecord, SS106 func",
    "core/environment_changed_between_pools": "SS401 os.environ['PIPELINE_STAGE']",
    "core/explicit_fork_context": "SS203 prices['jam'], SS302 fork",
    "core/getstate_is_not_applied_to_inherited_objects": "SS206 args[0].positions",
    "core/import_side_effects_happen_once": "SS207 __main__, SS207 banner, SS207 banner",
    "core/library_option_set_by_parent": "SS204 pandas' options",
    "core/local_pydantic_model": "SS103 args[0]",
    "core/lock_dropped_by_parent_after_start": "SS108 args[0]",
    "core/log_file_opened_for_writing_at_import": "SS207 __main__",
    "core/logging_configured_in_main": "SS203 logging._levelToName[25], SS204 logging's setup",
    "core/long_linked_structure_in_global": "SS201 head",
    "core/mock_patch_active_when_pool_starts": "SS201 rates.lookup",
    "core/module_loaded_from_a_file_path": "SS106 target",
    "core/module_source_edited_during_run": "SS106 scoring",
    "core/no_main_guard": "SS301 __main__",
    "core/numpy_global_seed_inherited": "SS204 numpy's global random state",
    "core/numpy_memmap_written_by_children": "SS206 args[0]",
    "core/parents_cleanup_does_not_run_in_children": "SS205 scratch, SS207 __main__",
    "core/pool_initializer_sets_globals": "",
    "core/process_subclass_with_threading_objects": (
        "SS105 self.backlog, SS105 self.enabled, SS105 self.lock"
    ),
    "core/random_module_is_reseeded_in_children": "",
    "core/recursion_limit_raised_by_parent": "SS204 the recursion limit",
    "core/results_keep_the_parents_classes": "",
    "core/sentinel_identity_in_process_arguments": "SS206 SKIP, SS206 schema.UNSET",
    "core/shared_value_and_lock_in_globals": "SS205 by_remainder, SS205 lock, SS205 total",
    "core/signal_handler_inherited": "SS204 the signal handlers",
    "core/standard_library_monkeypatched": (
        "SS204 getpass.getuser, SS204 json.encoder.JSONEncoder.default"
    ),
    "core/string_hash_agrees_with_parent": "SS208 hash",
    "core/warnings_filter_turns_warning_into_error": "SS204 warnings.filters",
    "core/working_directory_changed_after_import": "SS207 units",
    "ml/imported_config_changed_between_epochs": (
        "SS201 settings.FLIP, SS201 settings.cfg.crop, SS202 strips.Strips.brightness"
    ),
    "ml/private_and_shared_tensors": "SS206 dataset.pixels",
    "ml/vector_env_registered_at_runtime": "SS101 args[2], SS203 arcade.REGISTRY['Corridor-v0']",
    "unharmed/connection_opened_at_top_level": "",
    "unharmed/getstate_reopens_a_connection": "",
    "unharmed/library_calls_at_top_level": "",
    "unharmed/spawn_asked_for_by_name": "",
}


@pytest.mark.slow
@pytest.mark.parametrize("case", PARITY)
def test_parity_program(project, case):
    prepare(project, case)
    assert ", ".join(summary(check(project))) == PARITY[case]


CONFIG = "CONFIG = {'rate': 1, 'name': 'a'}"
SETUP = ", initializer=setup, initargs=(CONFIG,)"
# The top level, what runs under the guard, the task, and the pool's arguments.
RIGHT = {
    "a parameter and an attribute named like a global": (
        "import io",
        "close = 1",
        "io.StringIO().close()\nreturn (lambda close: close * 2)(1)",
    ),
    "a print in a def of one line": ("def show(): print(1)", "", "return 1"),
    "a global that no worker reads": ("A, B = 1, 2", "A = 5", "return B"),
    "a key that no worker reads": (CONFIG, "CONFIG['rate'] = 2", "return CONFIG['name']"),
    "a key by way of an alias": (CONFIG, "CONFIG['rate'] = 2", "c = CONFIG\nreturn c.get('name')"),
    "a computed key": (CONFIG, "CONFIG['new'] = 2", "key = 'name'\nreturn CONFIG[key]"),
    "a branch that is not taken": ("A, LOUD = 1, False", "A = 5", "if LOUD:\n    return A"),
    "the same value again": ("A = [1, 2.0]", "A = [1, 2.0]", "return A"),
    "a change that is undone": ("A = []", "A.append(1)\nA.pop()", "return A"),
    "a local of the same name": ("A = 1", "A = 5", "A = 7\nreturn A"),
    "an attribute of the same name": ("import math\npi = 1", "pi = 5", "return math.pi"),
    "a change at import": (f"{CONFIG}\nCONFIG['rate'] = 2", "", "return CONFIG"),
    "an initializer that updates": (
        f"{CONFIG}\ndef setup(given): CONFIG.update(given)",
        "CONFIG['rate'] = 2",
        "return CONFIG['rate']",
        SETUP,
    ),
    "an initializer that rebinds": (
        f"{CONFIG}\ndef setup(given):\n    global CONFIG\n    CONFIG = given",
        "CONFIG['rate'] = 2",
        "return CONFIG",
        SETUP,
    ),
    "an initializer that keeps the argument": (
        f"{CONFIG}\ndef setup(given):\n    global mine\n    mine = given['rate']",
        "CONFIG['rate'] = 2",
        "return mine",
        SETUP,
    ),
    "an initializer that is given the lock": (
        "LOCK = multiprocessing.Lock()\ndef setup(given):\n    global LOCK\n    LOCK = given",
        "",
        "with LOCK:\n    return 1",
        ", initializer=setup, initargs=(LOCK,)",
    ),
    "an initializer that registers again": (
        "TABLE = {}\ndef register(name, value): TABLE[name] = value\ndef setup(): register('a', 1)",
        "setup()",
        "return TABLE['a']",
        ", initializer=setup",
    ),
    "a value made on demand": (
        "_table = None\ndef table():\n    global _table\n    if _table is None:\n"
        "        _table = [1]\n    return _table",
        "table()",
        "return table()",
    ),
    "a memo": (
        "seen = {}\ndef square(n):\n    if n not in seen:\n        seen[n] = n * n\n"
        "    return seen[n]",
        "square(3)",
        "return square(3)",
    ),
    "caches": (
        "import functools, pathlib, re\nPATH, WORD = pathlib.Path('a/b'), re.compile('a')\n"
        "@functools.cache\ndef square(n): return n * n",
        "square(3), str(PATH), hash(PATH), WORD.match('a')",
        "return square(3), str(PATH), WORD.pattern",
    ),
    "settings that no worker meets": (
        "import decimal, logging, sys, warnings",
        "logging.basicConfig(level=10)\nsys.setrecursionlimit(5000)\n"
        "warnings.simplefilter('error')\ndecimal.getcontext().prec = 3",
        "return 1",
    ),
    "a record that neither shows": (
        "import logging",
        "logging.basicConfig(level=logging.INFO)",
        "logging.getLogger('a').debug('no')",
    ),
    "a patch that no worker meets": ("import getpass", "getpass.getuser = lambda: 1", "return 1"),
    "what a library notes for itself": (
        "import mimetypes, tempfile, uuid",
        "tempfile.gettempdir(), mimetypes.guess_type('a.txt'), uuid.uuid4()",
        "return mimetypes.guess_type('a.txt'), bool(tempfile.gettempdir())",
    ),
    "a stream that the worker seeds": (
        "import numpy as np",
        "np.random.seed(1)",
        "np.random.seed(2)\nreturn np.random.rand()",
    ),
    "a seeded constant": ("import random\nrandom.seed(1)\nA = random.random()", "", "return A"),
    "the hash of a number": ("", "", "n = 5\nreturn hash(n)"),
    "a note on stderr": ("import sys\nprint('a', file=sys.stderr)", "", "return 1"),
    "the default by its name": (
        "",
        "multiprocessing.get_context(multiprocessing.get_start_method())",
        "return 1",
    ),
    "fork where there is one": (
        "import sys",
        "method = 'fork' if sys.platform == 'linux' else 'spawn'\n"
        "multiprocessing.get_context(method)",
        "return 1",
    ),
    "definitions after a first guard": (
        "if __name__ == '__main__':\n    pass\nTABLE = {}\nTABLE['a'] = 1",
        "",
        "return TABLE",
    ),
    "a proxy that cannot be touched": (
        read_program("right"),
        "FIRST, LATER = Proxy(), Proxy()\nHELD['b'] = LATER",
        "return FIRST is None, HELD['a'][0] is None",
    ),
    "a callable attribute beside a changed one": (
        "class Step: pass\nSTEP = Step()\nSTEP.run, STEP.count = abs, 0",
        "STEP.count = 1",
        "return STEP.run(-1)",
    ),
    "a library's block that has ended": (
        "import calendar",
        "with calendar.different_locale('C'):\n    pass",
        "return calendar.firstweekday()",
    ),
    "a library's setting that no worker meets": (
        "import calendar, gc",
        "calendar.setfirstweekday(6)\ngc.set_threshold(5000)",
        "return calendar.isleap(2000), gc.isenabled()",
    ),
    "a library's setting that an initializer repeats": (
        "import calendar\ndef setup():\n    calendar.setfirstweekday(6)",
        "setup()",
        "return calendar.firstweekday()",
        ", initializer=setup",
    ),
    "a manager": ("", "with multiprocessing.Manager() as m: m.dict(a=1).copy()", "return 1"),
}
WRONG = {
    "SS201 A": ("A = 1", "A = 2", "for _ in range(60_000): pass\nreturn A"),
    "SS202 Options.size": (
        "class Options: size = 1",
        "Options.size = 2",
        "return [getattr(Options, name) for name in ['size']]",
    ),
    "SS201 PARSER._actions": (
        "import argparse\nPARSER = argparse.ArgumentParser()",
        "PARSER.add_argument('--a'), PARSER.add_argument('--b')",
        "return PARSER.parse_args([])",
    ),
    "SS201 _rate": (
        "_rate = None\ndef rate():\n    global _rate\n    if _rate is None:\n        _rate = 1\n"
        "    return _rate",
        "_rate = 2",
        "return rate()",
    ),
    "SS201 B": ("B = 1", "B = 2", "return globals()['B']"),
    "SS201 SOURCE": ("SOURCE = open(__file__)", "SOURCE.readline()", "return SOURCE.readline()"),
    "SS201 DB": (
        "import sqlite3\nDB = sqlite3.connect(':memory:')\nDB.execute('create table t (a)')",
        "DB.execute('insert into t values (1)')",
        "return DB.execute('select * from t').fetchall()",
    ),
    "SS204 the table of mimetypes": (
        "import mimetypes",
        "mimetypes.add_type('a/b', '.feat')",
        "return mimetypes.guess_type('a.feat')",
    ),
    "SS204 calendar.c._firstweekday": (
        "import calendar\ncalendar.setfirstweekday(6)",
        "calendar.setfirstweekday(0)",
        "return calendar.monthcalendar(2024, 1)[0]",
    ),
    "SS204 logging.raiseExceptions": (
        "import logging",
        "setattr(logging, 'raise' + 'exceptions'.title(), False)",
        "return logging.raiseExceptions",
    ),
    "SS204 what set_threshold has set in gc": (
        "import gc",
        "gc.set_threshold(5000)",
        "return gc.get_threshold()",
    ),
    "SS204 sys.modules['gone']": (
        "import sys",
        "sys.modules['gone'] = None",
        "return 'gone' in sys.modules",
    ),
    "SS201 DIGEST": (
        "import hashlib\nDIGEST = hashlib.sha256()",
        "DIGEST.update(b'salt')",
        "return DIGEST.hexdigest()",
    ),
    "SS201 json": ("", "import json", "return json.dumps(1)"),
    "SS201 CONFIG['rate']": (CONFIG, "CONFIG['rate'] = 2", "return dict(CONFIG)"),
    "SS201 GRID": ("import numpy as np\nGRID = np.zeros(9)", "GRID[7] = 1", "return GRID.sum()"),
    "SS201 IDS": ("import itertools\nIDS = itertools.count()", "next(IDS)", "return next(IDS)"),
    "SS201 SEEN": ("SEEN = set(range(999))", "SEEN.add(-1)", "return -1 in SEEN"),
    "SS201 model.scale": (
        "class Model:\n    scale = 1\n    def run(self): return self.scale\nmodel = Model()",
        "model.scale = 2",
        "return model.run()",
    ),
    "SS201 LATE": (
        "if __name__ == '__main__':\n    pass\nLATE = [1]",
        "LATE.append(2)",
        "return LATE",
    ),
    "SS202 Base.size": (
        "class Base: size = 1\nclass Child(Base): pass",
        "Base.size = 2",
        "return Child().size",
    ),
    "SS203 Base.__subclasses__": (
        "class Base: pass",
        "class Child(Base): pass",
        "return len(Base.__subclasses__())",
    ),
    "SS204 decimal's context": (
        "import decimal",
        "decimal.getcontext().prec = 3",
        "return decimal.Decimal(1) / 3",
    ),
    "SS204 sys.stdout": (
        "import sys\nclass Loud:\n    flush = sys.stdout.flush\n"
        "    def write(self, text): sys.__stdout__.write(text.upper())",
        "sys.stdout = Loud()",
        "print('a', flush=True)",
    ),
    "SS205 MODE": (
        "import os\nMODE = os.environ.get('A_MODE', 'a')",
        "os.environ['A_MODE'] = 'b'",
        "return MODE",
    ),
    "SS205 NAME": (
        "import os\nPID = os.getpid()\nNAME = f'run {PID}'",
        "",
        "return NAME == f'run {multiprocessing.parent_process().pid}'",
    ),
    "SS207 random": (
        "import random\nrandom.seed(1)",
        "",
        "return random.random() == random.Random(1).random()",
    ),
}


def is_right_under_stock_spawn(project):
    forked, spawned = stock(project, "fork"), stock(project, "spawn")
    assert forked.status == 0, forked.err
    return (spawned.status, spawned.out) == (0, forked.out)


@pytest.mark.variation
@pytest.mark.parametrize("name", RIGHT)
def test_nothing_where_stock_spawn_is_right(project, name):
    assert summary(check(project, text=with_pool(*RIGHT[name]))) == []
    assert sys.platform != "linux" or is_right_under_stock_spawn(project)


@pytest.mark.parametrize("expected", WRONG)
def test_one_cause_where_stock_spawn_is_wrong(project, expected):
    assert summary(check(project, text=with_pool(*WRONG[expected]))) == [expected]
    assert sys.platform != "linux" or not is_right_under_stock_spawn(project)


def test_both_values_and_all_lines_whichever_way_the_worker_starts(project, method):
    project.write("main.py", with_pool("SCALE = 1", "SCALE = 25", "return SCALE"))
    (finding,) = check(project, "--start-method", method, "main.py")
    assert finding["values"] == {"fork": "25", "spawn": "1"}
    assert line_of(project, finding) == "SCALE = 25"
    related = {one["role"]: line_of(project, one) for one in finding["related"]}
    assert related == {"used": "return SCALE", "started": "with multiprocessing.Pool(1) as pool:"}


@pytest.mark.parametrize(("task", "expected"), [("core.names", ["SS203"]), ("plugin.names", [])])
def test_a_registry_that_a_late_import_fills(project, task, expected):
    """A worker has the entry only if its task makes it import the plugin."""
    project.write("core.py", "TABLE = {}\ndef names(): return list(TABLE)")
    project.write("plugin.py", "import core\ncore.TABLE['a'] = 1\ndef names(): return core.names()")
    text = read_program("registry_late_import_fills", task=task)
    assert [finding["code"] for finding in check(project, text=text)] == expected
    assert (stock(project, "spawn").lines == ["['a']"]) == (not expected)


def test_a_lock_counts_as_dropped_only_before_the_parent_waits(project, method):
    text = read_program("lock_counts_dropped_only")
    project.write("main.py", text)
    assert summary(check(project, "--start-method", method, "main.py")) == [
        "SS108 kwargs['dropped']"
    ]


def test_results_queue_items_and_many_starts_give_each_finding_once(project):
    text = read_program("results_queue_items_many")
    found = ["SS101 func", "SS101 func", "SS101 item[0]", "SS103 result.__class__"]
    assert summary(check(project, text=text)) == found


def test_a_packages_main_needs_no_guard_but_cannot_be_imported(project):
    project.write("tool/__init__.py", "")
    text = (
        "import multiprocessing\ndef task(): pass\nwith multiprocessing.Pool(1) as p: p.apply(task)"
    )
    project.write("tool/__main__.py", text)
    assert summary(check(project, "-m", "tool")) == ["SS106 func"]


@pytest.mark.parametrize("is_guarded", [False, True])
def test_an_argument_that_is_pickled_and_then_fails_to_load(project, is_guarded):
    text = f"""
    import multiprocessing
    class Wrapper:
        def __init__(self): self.inner = "text"
        def __getattr__(self, name):
            if {is_guarded} and name.startswith("__"): raise AttributeError(name)
            return getattr(self.inner, name)
    if __name__ == "__main__":
        process = multiprocessing.Process(target=id, args=(Wrapper(),))
        process.start(); process.join(); print(process.exitcode)
    """
    assert summary(check(project, text=text)) == ([] if is_guarded else ["SS105 args[0]"])
    assert stock(project, "spawn").out == ("0\n" if is_guarded else "1\n")


@pytest.mark.slow
def test_numbas_compiling_is_blamed_on_no_statement(project):
    require("numba")
    top = "import gc, numba\n@numba.njit\ndef double(x): return 2 * x"
    assert check(project, text=with_pool(top, "double(1)\ngc.collect()", "return double(2)")) == []


@linux_only
def test_a_bare_fork(project):
    text = "import os\nif not os.fork(): os._exit(0)\nos.wait()"
    assert summary(check(project, text=text)) == ["SS302 os.fork"]


@pytest.mark.slow
def test_a_loader_whose_settings_and_tensors_do_not_matter(project):
    require("torch")
    text = read_program("loader_whose_settings_tensors")
    assert check(project, text=text) == []

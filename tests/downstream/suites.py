"""Which tests of each package run. `requirements.txt` has the versions.

They start processes through the default context or the "fork" one, and use no network. Read a
package's tests before adding it or changing its version.
"""

from typing import NamedTuple


class Suite(NamedTuple):
    folder: str  # Of the tests, in the source distribution.
    files: str  # In that folder, with spaces between.
    keywords: str = ""  # For pytest's -k.


def any_of(*words):
    return f"({' or '.join(words)})"


SUITES = {
    # Its other tests ask for spawn.
    "dask": Suite("dask/tests", "test_multiprocessing.py", "reuse_pool or custom_context_used"),
    "fasteners": Suite(
        "tests",
        "test_process_lock.py test_reader_writer_lock.py",
        any_of(
            "acquire_release",
            "test_interprocess_lock",
            "no_concurrent_writers",
            "upon_crash",
            "single_writer",
        ),
    ),
    "joblib": Suite(
        "joblib/test",
        "test_parallel.py",
        # The bracket picks the backend among a test's parameters.
        "[multiprocessing and not loky and "
        + any_of(
            "as_context_manager",
            "auto_memmap",
            "batching_auto",
            "dispatch_multiprocessing",
            "error_capture",
            "error_in_task_iterator",
            "initializer_parallel",
            "interactively_defined_functions",
            "main_thread_renamed",
            "memmapping_leaks",
            "nested_loop",
            "nested_parallel_warnings",
            "parallel_timeout",
        ),
    ),
    # The rest of this file needs Redis and other servers.
    "logbook": Suite(
        "tests",
        "test_queues.py::test_multi_processing_handler test_queues.py::test_subscriber_group",
    ),
    # The two that are named start a hundred processes each.
    "loguru": Suite(
        "tests",
        "test_multiprocessing.py",
        "not spawn and not external_lock_in_use and not multiple_child_processes",
    ),
    # The test that records are not garbled starts a hundred.
    "multiprocessing-logging": Suite(
        "tests", "test_multiprocessing_logging.py", "pass_all_logs or one_child_dies"
    ),
    # The asyncio tests repeat the others, and large data is hundreds of megabytes.
    "pebble": Suite(
        "test",
        "test_concurrent_process_fork.py test_process_pool_fork.py",
        "not "
        + any_of("AsyncIO", "large_data", "LargeData", "docstring", "wrong_timeout")
        # It expects an exception that cannot be loaded to break the pool. spawnsafe delivers it.
        + " and not broken_pickling_error"
        # It allows 0.4 s for a start, and so measures the machine.
        + " and not test_process_pool_broken_initializer",
    ),
    "pqdm": Suite("tests", "test_pqdm.py", "processes"),
    "toolz": Suite("toolz/sandbox/tests", "test_parallel.py"),
    "tqdm": Suite("tests", "tests_concurrent.py tests_synchronisation.py", "process_map or imap"),
}

# Django has a runner of its own. The value says whether it is imported from its source tree.
DJANGO = {"django": False, "django-source": True}
DJANGO_ARGUMENTS = ["--parallel", "2", "basic", "lookup", "transactions", "signing"]

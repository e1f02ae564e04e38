"""Fixtures for all tests."""

import collections
import signal

import pytest

pytest.register_assert_rewrite("checking", "harness")

from harness import METHODS, WAYS, Project  # noqa: E402

OTHER_TIERS = ("slow", "variation", "packaging", "exhaustive")
MOST_QUICK_CASES = 2  # Of one integration test. Each starts interpreters, so the others are slow.

# A shell's background job ignores Ctrl-C, and so would each program that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    """Add the markers that follow from a test's folder, its `method` or `way`, and its rank."""
    quick_cases = collections.Counter()  # By test function.
    for item in items:
        if item.path.parent.name == "unit":
            item.add_marker("unit")
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        way = parameters.get("method") or parameters.get("way")
        if way in METHODS:
            item.add_marker(way)
        elif way == "stock_spawn":
            item.add_marker("variation")
        # The default tier starts workers in one way. The parity programs choose for themselves.
        if way not in (None, "spawn") and item.path.name != "test_parity.py":
            item.add_marker("slow")
        is_quick = not any(map(item.get_closest_marker, OTHER_TIERS))
        if is_quick and "integration" in item.path.parts:
            quick_cases[item.function] += 1
            if quick_cases[item.function] > MOST_QUICK_CASES:
                item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def _cache_folder(tmp_path_factory, worker_id):
    """All tests share one cache of fresh imports, and leave the user's alone."""
    base = tmp_path_factory.getbasetemp()
    folder = str((base if worker_id == "master" else base.parent) / "cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPAWNSAFE_CACHE", folder)
        yield


@pytest.fixture
def project(tmp_path_factory):
    # `tmp_path` has the test's name, which leaves too little room for a socket's path beneath it.
    return Project(tmp_path_factory.mktemp("project"))


@pytest.fixture(params=METHODS)
def method(request):
    """Each start method that this platform has."""
    return request.param


@pytest.fixture(params=WAYS)
def way(request):
    """Each way to get workers: by a start method, `get_context()`, stock spawn and real fork."""
    return request.param

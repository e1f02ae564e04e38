"""Fixtures for all tests."""

import pytest

pytest.register_assert_rewrite("checking", "harness")

from harness import METHODS, WAYS, Project  # noqa: E402


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    """Add the markers that follow from a test's folder, and from its `method` or `way`."""
    for item in items:
        if item.path.parent.name == "unit":
            item.add_marker("unit")
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        way = parameters.get("method") or parameters.get("way")
        if way in METHODS:
            item.add_marker(way)
        elif way == "stock_spawn":
            item.add_marker("variation")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(params=METHODS)
def method(request):
    """Each start method that this platform has."""
    return request.param


@pytest.fixture(params=WAYS)
def way(request):
    """Each way to get workers: by a start method, `get_context()`, stock spawn and real fork."""
    return request.param

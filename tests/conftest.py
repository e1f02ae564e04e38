"""Fixtures for all tests."""

import pytest

pytest.register_assert_rewrite("checking", "harness")

from harness import METHODS, WAYS, Project  # noqa: E402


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

"""Fixtures for all tests."""

import pytest

pytest.register_assert_rewrite("harness")

from harness import METHODS, Project  # noqa: E402


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(params=METHODS)
def method(request):
    """Each start method that this platform has."""
    return request.param

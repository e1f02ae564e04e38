"""`check --format github`, as GitHub's runner calls it."""

from checking import CHECK, with_pool
from harness import Project


def test_annotation_has_the_path_from_the_checkout_and_is_utf_8(project):
    step = Project(project.folder / "packages" / "app")  # The step's `working-directory`.
    step.write("größe.py", with_pool("世界 = 1", "世界 = 2", "return 世界"))
    env = {"GITHUB_WORKSPACE": str(project.folder), "PYTHONIOENCODING": "cp1252"}  # As on Windows.
    (line,) = step.python(*CHECK, "--format", "github", "größe.py", env=env).out.splitlines()
    assert line.startswith("::error file=packages/app/größe.py,line=")
    assert "Worker code uses 世界" in line

"""Changes to libraries' objects that take more than one module, or a compiled class, to show."""

import pytest
from harness import programs_beside, require

read_program = programs_beside(__file__)


def test_import_that_copies_a_table_which_the_program_has_replaced(project, method):
    project.write("site-packages/shapes/__init__.py", read_program("shapes"))
    project.write("site-packages/shapes/extra.py", "import shapes\nmakers = dict(shapes.makers)\n")
    result = project.run(read_program("uses_shapes"), method)
    assert (result.lines, result.err) == (["(9, 9, True)"], "")


@pytest.mark.parametrize(
    "change", ["pass", "del frame['b']", "frame['a'] = [0, 0]", "frame['c'] = 7"]
)
@pytest.mark.slow
def test_change_to_a_librarys_data_frame_is_carried(project, change):
    require("pandas")
    project.write("site-packages/tables.py", read_program("tables"))
    result = project.run(read_program("changes_frame", change=change))
    assert result.lines == ["True"]

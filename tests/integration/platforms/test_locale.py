"""Windows' locale names, imitated by a `setlocale` that refuses a name which is not ASCII."""

from harness import programs_beside

read_program = programs_beside(__file__)


def test_default_locale_whose_name_cannot_be_set_reaches_a_worker(project):
    site = project.write("site/sitecustomize.py", read_program("sitecustomize")).parent
    result = project.run(read_program("default_locale"), env={"PYTHONPATH": str(site)})
    assert result.lines == [ascii("Turkish_Türkiye.1254")]

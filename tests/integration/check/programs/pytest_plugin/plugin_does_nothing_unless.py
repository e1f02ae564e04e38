import multiprocessing.process, sys
def test_untouched():
    ours = {name for name in sys.modules if name.startswith("spawnsafe.")}
    assert ours == {"spawnsafe._errors", "spawnsafe._version", "spawnsafe._cli", "spawnsafe._cli.pytest_plugin"}
    assert not hasattr(multiprocessing.process.BaseProcess.start, "__wrapped__")

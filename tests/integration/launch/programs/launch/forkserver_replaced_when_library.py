import importlib, pathlib
print(ask(lambda: kit.version()))
pathlib.Path(kit.__file__).write_text("def version(): return 'second edition'")
importlib.reload(kit)
print(ask(lambda: kit.version()))

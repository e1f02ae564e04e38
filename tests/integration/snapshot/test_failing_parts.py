"""A change to a library that cannot be loaded is named, and the worker starts with all the rest."""

import pytest
from harness import programs_beside

read_program = programs_beside(__file__)

# Each change, and what its warning must name.
CHANGES = {
    "global": ("kit.value = bad", "kit.value"),
    "new global": ("kit.added = [bad]", "kit.added"),
    "compiled function": ("kit.builtin = kit.made_later()", "kit.builtin"),
    "module": (
        "name = f'{kit.__name__}.gone'; kit.value = sys.modules[name] = types.ModuleType(name)",
        "kit.value",
    ),
    "dict value": ("kit.table['a'] = bad", "kit.table"),
    "dict key": ("kit.keyed[kit.UnhashableAbroad()] = 1", "kit.keyed"),
    "nested key": ("kit.value = {kit.UnhashableAbroad(): 1}", "kit.value"),
    "frozenset": ("kit.value = frozenset([kit.UnhashableAbroad()])", "kit.value"),
    "list": ("kit.items.append(bad)", "kit.items"),
    "set": ("kit.members.add(kit.UnhashableAbroad())", "kit.members"),
    "deque": ("kit.queue.append(bad)", "kit.queue"),
    "class attribute": ("kit.Plain.attribute = bad", "kit.Plain.attribute"),
    "attribute": ("kit.instance.attribute = bad", "kit.instance"),
    "slot": ("kit.slotted.slot = bad", "kit.slotted"),
    "thread-local": ("kit.local.attribute = bad", "kit.local"),
    "default": ("kit.function.__defaults__ = (bad,)", "kit.function"),
    "function's attribute": ("kit.function.attribute = bad", "kit.function"),
    "cell": ("kit.closure.__closure__[0].cell_contents = bad", "kit.closure"),
    "context variable": ("kit.variable.set(bad)", "kit.variable"),
    "cache": ("kit.cached(1)", "kit.cached"),
    "monkeypatch": ("kit.function = Homebound()", "kit.function"),
    "builtins": ("builtins.extra = bad", "builtins.extra"),
    "signal handler": ("signal.signal(signal.SIGTERM, bad)", "signal"),
    "log handler": ("logging.root.handlers.append(bad)", "handler"),
    "adapter's capture": ("spawnsafe.register_adapter('kit', fail, id)", "settings of kit"),
    "adapter's state": ("spawnsafe.register_adapter('kit', lambda: bad, str)", "settings of kit"),
    "adapter's restore": ("spawnsafe.register_adapter('kit', int, fail)", "settings of kit"),
}


def run(project, method, change):
    site = project.write("site-packages/kit.py", read_program("kit")).parent
    result = project.run(
        read_program("change", change=change), method, env={"PYTHONPATH": str(site)}
    )
    assert (result.status, result.out) == (0, "carried\n"), result.err
    return result.err.partition("NotCarriedWarning")[2]


@pytest.mark.parametrize("kind", CHANGES)
def test_change_that_cannot_be_loaded(project, kind):
    change, name = CHANGES[kind]
    assert name in run(project, "spawn", change)


def test_all_at_once(project, method):
    last_by_name = {name: change for change, name in CHANGES.values()}
    warnings = run(project, method, "; ".join(last_by_name.values()))
    assert [name for name in last_by_name if name not in warnings] == []


def test_library_that_a_worker_cannot_import(project, method):
    project.write("site-packages/homebound.py", "import os\nos.mkdir('once')")
    assert "homebound" in run(project, method, "import homebound")

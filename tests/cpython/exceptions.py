"""The tests of CPython's that fail under spawnsafe, each with its reason."""

import re

_LOOSER = "asserts a refusal that is removed on purpose"
_REASONS = {
    "test_unpickleable_result": f"{_LOOSER}: a lambda can be a result",
    "test_mixed_startmethod": f"{_LOOSER}: the fork context's locks can go to a spawned process",
    r"Fork\w+\.test_max_tasks_per_child": f"{_LOOSER}: the fork context can replace workers",
    "test_queue_feeder_donot_stop_onexc": "asserts that an unpicklable item vanishes from a queue",
    r"_fork\..*test_closefd": "a descriptor that nothing in the snapshot holds is not inherited",
}


def reason_for(name):
    """Return why a test is expected to fail, or None."""
    return next((why for key, why in _REASONS.items() if re.search(f"{key}$", name)), None)

"""`_state` resets variables at their events, and at no others."""

from spawnsafe import _state


def test_container_is_emptied_in_place_at_each_of_its_events():
    first, second, other = _state.Event(), _state.Event(), _state.Event()
    table = _state.container({"a": 1}, first, second)
    other.fire()
    assert table == {"a": 1}
    for event in (first, second):
        table["b"] = 2
        event.fire()
        assert table == {}


def test_value_gets_its_first_value_back():
    event = _state.Event()
    reset, lasting = _state.Value(1, event), _state.Value(1)
    reset.value = lasting.value = 2
    event.fire()
    assert (reset.value, lasting.value) == (1, 2)


def test_callbacks_and_resets_run_in_the_order_of_their_declaration():
    event, seen = _state.Event(), []
    rows = [1]
    _state.on(event)(lambda: seen.append(list(rows)))
    _state.container(rows, event)
    _state.on(event)(lambda: seen.append(list(rows)))
    event.fire()
    assert seen == [[1], []]

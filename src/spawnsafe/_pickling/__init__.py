"""Pickles any object so that its copy in a worker is as close as possible to what fork gives.

Reducers run in the parent, as it takes a snapshot, and the calls that they return run in a worker.
A *reducer* returns a `Recipe`: a call that makes the object, and steps that then fill it. A `Call`
pickles as "call this on loading". Steps run once the object is in pickle's memo, so they may refer
to it, which is how cycles load. `attempt` and `attempt_step` wrap calls that may fail. Thus

    Recipe(attempt, ("a box", make_box, (3,)), [Call(attempt_step, "a box", fill, box, items)])

loads as `box = make_box(3); fill(box, items)`. If either raises, `box` raises `NotCarriedError`
on use (see `placeholder`), and the rest of the snapshot still loads.

Pickle writes exact scalars, dicts, lists, tuples and sets itself. For any other object,
`pickler.SnapshotReducer` takes the first of these ways that applies:

1. A standard stream, or an object that a library's import makes, goes *by reference*: the worker
   uses its own counterpart (`references`).
2. A function, class or module goes by name if it is a library's, else by value (`definitions`).
3. An instance goes by the reducer that `recipes.reducer` has registered for its class or a base.
4. An instance with no state in C is copied: its `__dict__`, slots and items (`instances`). Its
   pickling hooks, such as `__getstate__`, run only if a copy would miss something.
5. Any other instance goes by its pickling hooks. If they raise, the worker gets a placeholder,
   or if the instance has Python attributes or methods, a stand-in that serves those (`stand_ins`).

Open readers go the third way, and a worker opens them again on first use (`reopening`).
"""

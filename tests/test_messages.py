"""Code as tasks, results and queue items, whichever way the workers were started."""

import pytest
from harness import METHODS


@pytest.fixture(params=[None, *METHODS])
def run(request, project):
    return lambda text: project.run(text, request.param).lines


def test_definitions_newer_than_the_pool(run):
    text = """
        import abc, dataclasses, enum, functools, math, typing
        from multiprocessing import Pool
        with Pool(2) as pool:
            import fractions
            T = typing.TypeVar("T")
            class Colour(enum.Enum):
                RED = 1
            class Level(enum.IntEnum):
                HIGH = 2
            class Base(abc.ABC, typing.Generic[T]):
                @abc.abstractmethod
                def area(self): ...
            @dataclasses.dataclass(frozen=True)
            class Square(Base[int]):
                side: int
                colour: Colour = Colour.RED
                tags: tuple = dataclasses.field(default_factory=tuple)
                def area(self):
                    return self.side ** 2
                @functools.cached_property
                def half(self):
                    return fractions.Fraction(self.side, 2)
                @classmethod
                def unit(cls):
                    return cls(1)
            class TooBig(Exception):
                pass
            @functools.lru_cache
            def factorial(n):
                return 1 if n < 2 else n * factorial(n - 1)
            def grow(square):
                if square.side > 5:
                    raise TooBig(square.side)
                bigger = dataclasses.replace(square, side=factorial(square.side))
                return bigger, Level.HIGH, str(square.half), Square.unit().area(), math.floor(1.5)
            (bigger, level, *rest), = pool.map(grow, [Square(3)])
            print(bigger == Square(6), bigger.colour is Colour.RED, level is Level.HIGH, rest)
            print(pool.map(factorial, [4]), pool.apply(Square(2).area))
            try:
                pool.apply(grow, (Square(6),))
            except TooBig as error:
                print("caught", error)
    """
    assert run(text) == ["True True True ['3/2', 1, 1]", "[24] 4", "caught 6"]


def test_tasks_use_the_workers_globals_and_never_overwrite_them(run):
    text = """
        from multiprocessing import Pool
        count, mode = 0, "start"
        def prepare():
            global made_here
            made_here = "worker's"
        with Pool(1, prepare) as pool:
            count, mode, made_here, seen = 50, "changed", "parent's", []
            def bump():
                global count
                count += 1
                seen.append(count)
                return count, mode, made_here, seen
            print(pool.apply(bump), pool.apply(bump), sep="\\n")
            for factor in (2, 3):
                print(pool.map(lambda n: n * factor, [5]))
        print(count, seen)
    """
    assert run(text) == [
        "(1, 'start', \"worker's\", [1])",
        "(2, 'start', \"worker's\", [1, 2])",
        "[10]",
        "[15]",
        "50 []",
    ]


@pytest.mark.parametrize("defined", ["before", "after"])
def test_class_that_comes_back_is_the_parents_own_and_unaltered(run, defined):
    text = f"""
        from multiprocessing import Pool
        def define():
            class Counter:
                made = 0
                def __init__(self):
                    type(self).made += 1
                def owner(self):
                    return OWNER
            return Counter
        OWNER = "start"
        def main():
            global OWNER
            early = define()
            with Pool(1, lambda cls: None, (early,)) as pool:
                cls = early if {defined == "before"} else define()
                OWNER, method = "parent", cls.owner
                results = [pool.apply(lambda: (cls(), cls, cls.made)) for _ in range(2)]
            print([(type(obj) is cls, back is cls, made) for obj, back, made in results])
            print(cls.made, cls.owner is method, results[0][0].owner())
        main()
    """
    assert run(text) == ["[(True, True, 1), (True, True, 2)]", "0 True parent"]


def test_class_made_in_a_worker_keeps_one_identity(run):
    text = """
        from multiprocessing import Pool
        def make():
            global kept
            if "kept" not in globals():
                class Made:
                    def twice(self, n):
                        return 2 * n
                kept = Made
            return kept()
        with Pool(1) as pool:
            first, second = pool.apply(make), pool.apply(make)
            print(type(first) is type(second), first.twice(2))
            print(pool.apply(lambda obj: type(obj) is kept, (first,)))
    """
    assert run(text) == ["True 4", "True"]


def test_closures_in_one_message_share_their_cell(run):
    text = """
        from multiprocessing import Process, Queue
        def counter():
            n = 0
            def bump():
                nonlocal n
                n += 1
            return bump, lambda: n
        def serve(inbox, outbox):
            bump, read = inbox.get()
            bump()
            outbox.put((bump, read))
        inbox, outbox = Queue(), Queue()
        Process(target=serve, args=(inbox, outbox)).start()
        inbox.put(counter())
        bump, read = outbox.get()
        bump()
        print(read())
    """
    assert run(text) == ["2"]


def test_redefined_function_is_seen_by_the_next_pool_only(run):
    text = """
        from multiprocessing import Pool
        def version():
            return 1
        with Pool(1) as old:
            def version():
                return 2
            def newer():
                return 3
            with Pool(1) as new:
                print(old.apply(version), new.apply(version), old.apply(newer), new.apply(newer))
    """
    assert run(text) == ["1 2 3 3"]


def test_older_child_does_not_spoil_messages_to_a_newer_pool(run):
    """The manager lacks all that follows it, but the pool has it, and none of it can be pickled."""
    text = """
        import threading
        from multiprocessing import Lock, Manager, Pool
        with Manager():
            lock = Lock()
            class Guarded:
                guard = threading.Lock()
            def task(_):
                with lock:
                    return "named"
            with Pool(1) as pool:
                print(pool.map(task, [Guarded()]), pool.apply(lambda: lock.acquire()))
    """
    assert run(text) == ["['named'] True"]


def test_reducer_registered_for_a_metaclass_is_used(run):
    text = """
        import copyreg
        from multiprocessing import Pool
        class Meta(type):
            pass
        copyreg.pickle(Meta, lambda cls: (str, (f"reduced {cls.__name__}",)))
        with Pool(1) as pool:
            print(pool.apply(repr, (Meta("Unnamed", (), {}),)))
    """
    assert run(text) == ["'reduced Unnamed'"]


def test_what_fork_refuses_for_good_reason_is_still_refused(run):
    text = """
        import threading
        from multiprocessing import Lock, Pool
        def main():
            with Pool(1) as pool:
                for held in (threading.Lock(), Lock()):
                    try:
                        pool.apply(lambda: held)
                    except (TypeError, RuntimeError) as error:
                        print(type(error).__name__)
                print(pool.apply(lambda: "still works"))
        main()
    """
    assert run(text) == ["TypeError", "RuntimeError", "still works"]

"""Lets a bundle that is started as a worker be one at once, without running the script again."""


def _divert() -> None:
    import sys

    if sys.argv[1:2] == ["--spawnsafe-worker"]:
        from multiprocessing.spawn import spawn_main

        sys.argv[1] = "--multiprocessing-fork"
        pairs = (word.split("=") for word in sys.argv[2:])
        spawn_main(**{name: int(value) for name, value in pairs})


_divert()
del _divert

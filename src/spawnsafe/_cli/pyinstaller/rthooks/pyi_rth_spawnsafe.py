"""Keeps a bundle that is started as a worker, or as the resource tracker, from running its script.

A bundle's executable ignores `-c`. PyInstaller runs this hook in `__main__`, hence the `del` below.
"""


def _divert_helper_processes() -> None:
    import os
    import sys
    from types import FrameType

    tracker = "from multiprocessing.resource_tracker import main;main("
    is_worker = sys.argv[1:2] == ["--spawnsafe-worker"]

    def divert(frame: FrameType, event: str, _argument: object) -> None:
        """Take over when the script's frame begins, so that other packages' hooks have all run."""
        is_hook = os.path.basename(frame.f_code.co_filename).startswith("pyi_rth")
        if event != "call" or frame.f_back or is_hook or frame.f_code.co_name != "<module>":
            return
        sys.setprofile(None)
        from multiprocessing import resource_tracker, spawn

        if is_worker:
            sys.argv[1] = "--multiprocessing-fork"
            pairs = (word.split("=") for word in sys.argv[2:])
            spawn.spawn_main(**{name: int(value) for name, value in pairs})
        resource_tracker.main(int(sys.argv[-1][len(tracker) : -1]))  # type: ignore[attr-defined,unused-ignore]
        os._exit(0)

    if is_worker or (sys.argv[-2:-1] == ["-c"] and sys.argv[-1].startswith(tracker)):
        sys.setprofile(divert)


_divert_helper_processes()
del _divert_helper_processes

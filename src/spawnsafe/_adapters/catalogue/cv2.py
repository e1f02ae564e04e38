"""OpenCV: videos, which a worker opens again, algorithms, and settings."""

from __future__ import annotations

import importlib
import operator
import sys
from typing import Any

from ..._compat import layout
from ..._inspect import names
from ..._libraries.recorded_opens import RecordedCall, opening_of, with_source
from ..._pickling import recipes
from ..._pickling.recipes import Attachments, Recipe, Refusal, attempt, reducer
from ..._pickling.reopening import (
    IN_WORKER,
    Reopening,
    reader,
    recorded,
    refuse_writer,
    repeat_call,
)
from ..registry import register

# These algorithms keep nothing from one call to the next. Those with a factory here have a getter
# and a setter for every option. The others need the record of their making.
_ALGORITHMS = {
    **dict.fromkeys(("SIFT", "BRISK", "AKAZE", "KAZE", "SimpleBlobDetector", "BFMatcher")),
    **{name: f"{name}_create" for name in ("ORB", "MSER", "GFTTDetector", "FastFeatureDetector")},
    **{name: f"{name}_create" for name in ("AgastFeatureDetector", "StereoBM", "StereoSGBM")},
    "CLAHE": "createCLAHE",
}


def _register_opencv(cv2: Any) -> None:
    reader(cv2.VideoCapture)(_describe_video)
    recipes.never_carried(cv2.VideoWriter)(lambda _: refuse_writer("a video"))
    for name, factory in _ALGORITHMS.items():
        if (cls := vars(cv2).get(name)) is not None:
            reducer(cls)(_reduce_algorithm)
            if factory is None:
                recipes.REFUSAL_CHECKS[cls] = lambda obj: opening_of(obj) is None


def _describe_video(video: Any, _attachments: Attachments) -> Reopening:
    cv2 = sys.modules["cv2"]
    base = cv2.VideoCapture
    raises = base.getExceptionMode(video)
    if not base.isOpened(video):
        return Reopening(_open_video, (None, None, [], 0, raises), in_place=True)
    opening = recorded(video, "a video")
    file = opening.file
    if file is None or not file.status or file.path.startswith("/dev/"):
        raise Refusal("It reads a camera, a stream or a series of images, not a file.", IN_WORKER)
    calls = list(opening.later_calls.values())
    frame = int(base.get(video, cv2.CAP_PROP_POS_FRAMES))
    call = with_source(opening.call, None)
    return Reopening(_open_video, (file, call, calls, frame, raises), in_place=True)


def _open_video(
    video: Any, path: str | None, call: Any, calls: list[RecordedCall], frame: int, raises: bool
) -> None:
    import cv2

    base = cv2.VideoCapture
    base.__init__(video)
    if path is not None and not repeat_call(
        video, base, with_source(call, path)._replace(name="open")
    ):
        raise OSError("OpenCV cannot read it")
    for setting in calls:
        repeat_call(video, base, setting)
    # Seeking is inexact in many formats. So repeat the parent's last seek, and read on from there.
    while base.get(video, cv2.CAP_PROP_POS_FRAMES) < frame and base.grab(video):
        pass
    if path is not None and base.get(video, cv2.CAP_PROP_POS_FRAMES) != frame:
        raise OSError(f"OpenCV cannot go to frame {frame}")
    base.setExceptionMode(video, raises)


def _reduce_algorithm(algorithm: Any, _attachments: object) -> Recipe:
    """An algorithm holds no file, and so is made at once."""
    cls = type(algorithm)
    if not layout.is_native(cls):
        raise Refusal(f"It is {names.describe(cls)}, which OpenCV cannot make.", IN_WORKER)
    factory = _ALGORITHMS[cls.__name__]
    call = RecordedCall(factory, (), {}) if factory else recorded(algorithm, "an algorithm").call
    if call.name == "__init__":
        call = call._replace(name=cls.__name__)
    options = (name[3:] for name in dir(cls) if name.startswith("get"))
    settings = {
        f"set{option}": getattr(algorithm, f"get{option}")()
        for option in options
        if hasattr(cls, f"set{option}")
    }
    if cls.__name__ == "BFMatcher" and not algorithm.empty():
        settings["add"] = algorithm.getTrainDescriptors()
    if cls.__name__ == "SimpleBlobDetector" and "setParams" in settings:
        call = RecordedCall("SimpleBlobDetector_create", (), {})  # The program may reuse `Params`.
    return Recipe(attempt, (names.describe(cls), _make_algorithm, (call, settings)))


def _make_algorithm(call: RecordedCall, settings: dict[str, Any]) -> Any:
    import cv2

    algorithm = operator.attrgetter(call.name)(cv2)(*call.args, **call.kwargs)
    for name, value in settings.items():
        getattr(algorithm, name)(value)
    return algorithm


@reducer("cv2.SimpleBlobDetector.Params", "cv2.SimpleBlobDetector_Params")
def _reduce_blob_parameters(parameters: Any, _attachments: object) -> Recipe:
    fields = {name: getattr(parameters, name) for name in dir(parameters) if name[0] != "_"}
    return Recipe(attempt, ("a detector's parameters", _make_blob_parameters, (fields,)))


def _make_blob_parameters(fields: dict[str, Any]) -> Any:
    import cv2

    parameters = cv2.SimpleBlobDetector_Params()
    for name, value in fields.items():
        setattr(parameters, name, value)
    return parameters


_register_opencv(importlib.import_module("cv2"))


def _capture_opencv() -> tuple[int, bool, bool]:
    cv2 = sys.modules["cv2"]
    return cv2.getNumThreads(), cv2.useOptimized(), cv2.ocl.useOpenCL()


def _restore_opencv(state: tuple[int, bool, bool]) -> None:
    cv2 = sys.modules["cv2"]
    threads, uses_optimized, uses_opencl = state
    if cv2.getNumThreads() != threads:
        cv2.setNumThreads(threads)
    cv2.setUseOptimized(uses_optimized)
    cv2.ocl.setUseOpenCL(uses_opencl)


register("cv2", _capture_opencv, _restore_opencv)

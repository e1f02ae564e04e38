"""ONNX Runtime: a worker makes a session again from its model and options, on first use."""

from __future__ import annotations

from typing import Any

from ..._libraries.recorded_opens import FileStamp
from ..._pickling.recipes import Attachments, Refusal
from ..._pickling.reopening import Reopening, reader

# What these methods give to the options cannot be read back.
_UNREADABLE = frozenset(
    {"add_initializer", "add_external_initializers", "add_session_config_entry", "add_provider"}
    | {"add_free_dimension_override_by_name", "add_free_dimension_override_by_denotation"}
    | {"add_provider_for_devices", "register_custom_ops_library", "disabled_optimizers"}
)
# These name files that each new session would write.
_NOT_REPEATED = ("optimized_model_filepath",)


@reader("onnxruntime.capi.onnxruntime_inference_collection.InferenceSession")
def _describe_session(session: Any, attachments: Attachments) -> Reopening:
    if named := _UNREADABLE & attachments.named:
        cause = f"It is an ONNX Runtime session, and cannot tell what {min(named)} has given it."
        raise Refusal(cause, "Make it with spawnsafe.remade(), from a function that sets it up.")
    path, options = session._model_path, session.get_session_options()
    fields = (name for name, member in vars(type(options)).items() if type(member) is property)
    settings = {name: getattr(options, name) for name in fields if name not in _NOT_REPEATED}
    source = session._model_bytes if path is None else FileStamp.of(path)
    providers = [(name, session.get_provider_options()[name]) for name in session.get_providers()]
    return Reopening(_open_session, (source, settings, providers), in_place=True)


def _open_session(session: Any, source: Any, settings: dict[str, Any], providers: Any) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    for name, value in settings.items():
        if getattr(options, name) != value:
            setattr(options, name, value)
    onnxruntime.InferenceSession.__init__(session, source, options, providers=providers)

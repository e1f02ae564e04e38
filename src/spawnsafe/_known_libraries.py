"""Tables of the third-party libraries that the core must know of before any adapter is loaded.

`_adapters.catalogue` has all else that is particular to a library. Its files are imported only for
a snapshot, and to have one there is to vouch for the library's state in C. These facts are needed
during an import, or hold for a library that has no such file.
"""

from __future__ import annotations

from ._compat.records import NamedTuple

# Frameworks take seconds to import, so a worker that does not need one imports it late.
ON_TORCH = frozenset(
    {"torch", "torchvision", "torchaudio", "torchmetrics", "lightning", "pytorch_lightning"}
    | {"lightning_fabric", "transformers", "accelerate", "timm", "diffusers", "peft"}
)
FRAMEWORKS = ON_TORCH | {"tensorflow", "keras", "jax", "flax"}
# Their imports' effects on other libraries are looked for at any cost. numba's first compilation
# imports dozens of its modules, each of which fills its registries.
ALWAYS_CHECKED = FRAMEWORKS | {"numba"}
# These call their setters in inner loops, or would not take a wrapper for the original function
# object. Adapters read their settings instead. "" is the standard library.
NEVER_WRAPPED = frozenset({"", "torch", "numpy"})
# Their objects are too tightly tied to their process for a raw copy.
ALWAYS_BY_HOOKS = frozenset({"datasets", "pyarrow", "matplotlib", "polars", "numba"})
# These compute only on what they are given, and so need no adapter.
STATELESS = frozenset(
    {"torchvision", "torchaudio", "sklearn", "skimage", "tokenizers", "sentencepiece", "regex"}
    | {"yaml", "orjson", "ujson", "msgpack", "lz4", "nibabel", "imagecodecs", "psutil"}
)
# As they are imported, these go through all environment variables for those with a prefix.
VARIABLE_PREFIXES = {"tqdm": "TQDM_", "fsspec": "FSSPEC_"}
# These start native threads, or open devices, that do not survive a fork.
UNFORKABLE = ("jax", "jaxlib", "tensorflow", "grpc", "mpi4py.MPI")
# A thread that runs only these, and the standard library's waiting, changes none of the program.
SERVICE_MODULES = (
    *("tqdm", "torch.utils.data", "execnet"),
    *("ipykernel", "IPython", "zmq", "tornado", "decorator"),
)
# The modules of the base classes that fill their subclasses' dicts on demand. PySide's and PyQt's
# attribute hooks only find signals and methods, which their classes show too.
FILLING_ON_DEMAND = ("Shiboken", "sip", "PyQt5.sip", "PyQt6.sip")


class Watched(NamedTuple):
    """A class whose `__init__` is recorded (see `_libraries.recorded_opens`)."""

    name: str
    file_attribute: str | None = None  # Where the file's name is, if not in the first argument.
    opens: tuple[str, ...] = ()  # Further methods that open a file.
    setters: tuple[str, ...] = ()  # Methods whose effects cannot be read back.
    notes_start: bool = False


_MECAB_SETTERS = (
    "set_all_morphs",
    "set_lattice_level",
    "set_partial",
    "set_request_type",
    "set_theta",
)
WATCHED = {
    "soundfile": [Watched("SoundFile")],
    "rasterio.io": [Watched("DatasetReader", "name")],
    "pyarrow.parquet.core": [Watched("ParquetFile")],
    "pyarrow.ipc": [
        Watched("RecordBatchFileReader"),
        Watched("RecordBatchStreamReader", notes_start=True),
    ],
    "safetensors": [Watched("safe_open")],
    "cv2": [Watched("VideoCapture", opens=("open",), setters=("set",)), Watched("BFMatcher")],
    "PIL.ImageFont": [
        Watched("FreeTypeFont", setters=("set_variation_by_name", "set_variation_by_axes"))
    ],
    "zstandard": [Watched("ZstdCompressor"), Watched("ZstdDecompressor")],
    "fugashi.fugashi": [Watched("GenericTagger"), Watched("Tagger")],
    "MeCab": [Watched("Tagger", setters=_MECAB_SETTERS)],
    "h5py._hl.files": [Watched("File")],
}
# By module: the classes that `X_create` or `X.create` makes, with an option that has no getter.
FACTORIES = {"cv2": ("SIFT", "BRISK", "AKAZE", "KAZE", "SimpleBlobDetector", "BFMatcher")}

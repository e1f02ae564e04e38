"""Never run: it names every adapter in an import statement, so that cx_Freeze bundles it."""

# ruff: noqa: F401, I001
from .._notebook import adapter
from . import ctypes, logging, numba, numpy, sqlite, torch
from .catalogue import MeCab, PIL, PySide6, absl, asgiref, billiard, cffi, coverage, cv2, duckdb
from .catalogue import eventlet, executing, frozenlist, fugashi, gevent, h5py, jax, jedi, joblib
from .catalogue import llvmlite, lmdb, logbook, loky, lxml, matplotlib, msgspec, mujoco
from .catalogue import onnxruntime, osgeo, pandas, parso, pathlib, pyarrow, pymupdf, pysam, pytz
from .catalogue import rasterio, rdkit, rtree, safetensors, scipy, soundfile, spacy, sqlalchemy
from .catalogue import stack_data, threadpoolctl, tornado, tqdm, tree_sitter, wrapt, xgboost, zmq
from .catalogue import zope, zstandard

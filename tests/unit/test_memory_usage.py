"""`_compat.memory_usage`."""

import platform
import re
from pathlib import Path

import pytest

from spawnsafe._compat import memory_usage


def resident_megabytes():
    return int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc keeps such memory")
def test_memory_between_living_blocks_is_given_back():
    blocks = [b"x" * (50_000 + number) for number in range(1000)]
    full = resident_megabytes()
    blocks = blocks[::20]
    memory_usage.return_free_memory()
    assert resident_megabytes() < full - 30

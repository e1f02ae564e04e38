"""The same loader, in a program with Lightning, transformers and 200 modules of its own."""

import importlib
import pathlib
import sys

import lightning  # noqa: F401
import loader
import peer
from transformers import AutoModel  # noqa: F401

HEAD = "import logging, torch\nlog = logging.getLogger(__name__)\nSIZES = list(range(30))\n"
FUNCTION = "def step_{}(rows):\n    log.debug('rows')\n    return torch.tensor(rows) * SIZES[1]\n"
METHOD = "    def part_{0}(self, rows):\n        self.last_{0} = step_{0}(rows)\n"
CLASS = "class Layer{}(torch.nn.Module):\n" + "".join(map(METHOD.format, range(5)))

sys.path.insert(0, "")  # The runner's temporary folder.
for number in range(int(200 * peer.SCALE)):
    path = pathlib.Path(f"part_{number}.py")
    if not path.exists():
        parts = [HEAD, *map(FUNCTION.format, range(15)), *map(CLASS.format, range(3))]
        path.write_text("".join(parts))
        importlib.invalidate_caches()
    importlib.import_module(path.stem)

if __name__ == "__main__":
    peer.report(**loader.epochs(peer.context("torch", "lightning", "transformers")))

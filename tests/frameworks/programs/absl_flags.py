"""absl's flags are parsed in workers, with the values that they have in the parent."""
# needs: absl

import multiprocessing
import sys

from absl import app, flags, logging
from absl.testing import flagsaver

FLAGS = flags.FLAGS
flags.DEFINE_integer("size", 1, "How many.", lower_bound=0)
NAMES = flags.DEFINE_list("names", [], "Which.")
flags.DEFINE_enum("mode", "fast", ["fast", "slow"], "How.")


def work(_):
    logging.info("in a worker")
    levels = logging.get_verbosity(), FLAGS.verbosity, logging.level_debug()
    return FLAGS.is_parsed(), FLAGS.size, NAMES.value, FLAGS.mode, FLAGS["size"].present, levels


def main(_):
    FLAGS.mode = "slow"
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(work, (0,)))
    with flagsaver.flagsaver(size=9), multiprocessing.Pool(1) as pool:
        print(pool.apply(work, (0,)))


if __name__ == "__main__":
    sys.argv += ["--size=4", "--names=a,b", "--verbosity=1"]
    app.run(main)

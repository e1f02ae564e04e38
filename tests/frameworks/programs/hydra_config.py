"""Hydra's configuration, resolvers, run-time state and logging are there in workers."""
# needs: hydra

import logging
import multiprocessing
import os
import sys
from pathlib import Path

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

ConfigStore.instance().store(
    "base", {"rate": 2, "twice": "${twice:${rate}}", "job": "${hydra:job.name}"}
)
log = logging.getLogger("job")


def work(config):
    log.info("in a worker")
    place = os.path.relpath(os.getcwd(), hydra.utils.get_original_cwd())
    made = hydra.utils.instantiate({"_target_": "fractions.Fraction", "_args_": [config.rate, 6]})
    return config.twice, config.job, HydraConfig.get().overrides.task, place, made


@hydra.main(version_base=None, config_name="base")
def main(config):
    OmegaConf.register_new_resolver("twice", lambda n: 2 * n)
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(work, (config,)))
    print(Path("main.log").read_text().count("in a worker"))


if __name__ == "__main__":
    quiet = "hydra.job_logging.handlers.console.stream=ext://sys.stderr"
    sys.argv += ["rate=3", "hydra.job.chdir=True", "hydra.run.dir=run", quiet]
    main()

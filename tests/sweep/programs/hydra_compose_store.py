"""A worker composes a stored configuration while Hydra is initialized."""
# needs: hydra

from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from hydra import compose, initialize
from hydra.core.config_store import ConfigStore


@dataclass
class Training:
    rate: float = 0.1
    epochs: int = 3


def configure(override):
    return dict(compose(config_name="training", overrides=[override]))


def main():
    ConfigStore.instance().store(name="training", node=Training)
    with initialize(version_base=None, config_path=None):
        print(configure("epochs=5"))
        with ProcessPoolExecutor(max_workers=1) as executor:
            print(executor.submit(configure, "rate=0.5").result())


if __name__ == "__main__":
    main()

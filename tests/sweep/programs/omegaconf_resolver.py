"""A custom resolver evaluates interpolations in a passed configuration."""
# needs: omegaconf

import multiprocessing

from omegaconf import OmegaConf


def resolve(config):
    config.devices = 8
    return OmegaConf.to_container(config, resolve=True)


OmegaConf.register_new_resolver("times", lambda a, b: a * b)


def main():
    config = OmegaConf.create({"batch": 16, "devices": 2, "total": "${times:${batch},${devices}}"})
    print(config.total)
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(resolve, [config]))


if __name__ == "__main__":
    main()

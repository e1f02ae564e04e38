"""A registered model type and the log verbosity are known to a worker."""
# needs: transformers

from concurrent.futures import ProcessPoolExecutor

from transformers import AutoConfig, PretrainedConfig, logging


class TinyConfig(PretrainedConfig):
    model_type = "tiny-tagger"

    def __init__(self, width=8, **kwargs):
        super().__init__(**kwargs)
        self.width = width


def build(width):
    config = AutoConfig.for_model("tiny-tagger", width=width)
    return type(config).__name__, config.width, logging.get_verbosity()


def main():
    logging.set_verbosity_error()
    AutoConfig.register("tiny-tagger", TinyConfig)
    print(build(4))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(build, 16).result())


if __name__ == "__main__":
    main()

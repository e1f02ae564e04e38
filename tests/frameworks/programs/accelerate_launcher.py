"""accelerate's launchers ask for fork by name, to run a closure on two ranks."""
# needs: accelerate

import torch
from accelerate import Accelerator, debug_launcher

SETTINGS = {}


def main():
    SETTINGS["scale"] = 10
    offset = torch.tensor([1.0])

    def train():
        accelerator = Accelerator(cpu=True)
        own = offset + accelerator.process_index * SETTINGS["scale"]
        everyone = accelerator.gather(own).tolist()
        if accelerator.is_main_process:
            print(everyone, flush=True)

    debug_launcher(train, num_processes=2)


if __name__ == "__main__":
    main()

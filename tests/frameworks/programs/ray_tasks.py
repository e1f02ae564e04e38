"""Ray's tasks and actors see what they see without spawnsafe."""
# needs: ray

import os
import string
from pathlib import Path

# Ray stays on loopback. Without that file in its home, it would ask which cloud it is in.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
os.environ["HOME"] = os.getcwd()
Path("ray_bootstrap_config.yaml").write_text("max_workers: 0\n")

import ray

if __name__ == "__main__":
    string.digits, offset = "changed", 3
    ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")

    @ray.remote
    class Counter:
        def add(self, n):
            return n + offset

    task = ray.remote(lambda n: (n + offset, string.digits))
    print(ray.get([task.remote(1), Counter.remote().add.remote(2)]))
    ray.shutdown()

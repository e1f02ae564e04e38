"""Ray's tasks and actors see what they see without spawnsafe."""
# needs: ray

import os
import string

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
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

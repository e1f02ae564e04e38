"""The built-in collectors are replaced by a custom one before a worker is scraped."""
# needs: prometheus_client

from concurrent.futures import ProcessPoolExecutor

import prometheus_client as prom
from prometheus_client.core import GaugeMetricFamily

BACKLOG = {"mail": 3}


class BacklogCollector:
    def collect(self):
        family = GaugeMetricFamily("backlog", "Jobs waiting", labels=["queue"])
        for queue, depth in BACKLOG.items():
            family.add_metric([queue], depth)
        yield family


for collector in (prom.GC_COLLECTOR, prom.PLATFORM_COLLECTOR, prom.PROCESS_COLLECTOR):
    prom.REGISTRY.unregister(collector)
prom.REGISTRY.register(BacklogCollector())
prom.disable_created_metrics()
SCRAPES = prom.Counter("scrapes", "Scrapes served")


def scrape():
    SCRAPES.inc()
    return prom.generate_latest().decode()


if __name__ == "__main__":
    BACKLOG["print"] = 11
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(scrape).result(), end="")

"""Metrics in the default registry keep the counts of the parent."""
# needs: prometheus_client

from concurrent.futures import ProcessPoolExecutor

import prometheus_client as prom

JOBS = prom.Counter("jobs", "Jobs handled", ["kind"])


def handle(kind):
    JOBS.labels(kind).inc()
    return prom.generate_latest().decode()


def main():
    prom.disable_created_metrics()
    for collector in (prom.GC_COLLECTOR, prom.PLATFORM_COLLECTOR, prom.PROCESS_COLLECTOR):
        prom.REGISTRY.unregister(collector)
    JOBS.labels("email").inc(4)
    print(handle("report"))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(handle, "email").result())


if __name__ == "__main__":
    main()

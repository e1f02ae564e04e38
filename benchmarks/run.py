"""Compares spawnsafe with fork, stock spawn, a hand-tuned forkserver and loky."""

import argparse
import collections
import statistics
import sys
import time

import measuring

WORKLOADS = ["loader", "prepared_loader", "project", "large_array", "records", "instances"]
WORKLOADS += ["small_arrays", "unused_data", "pools", "processes", "no_workers"]
WITH_MEMORY = {"loader", "large_array", "records", "small_arrays", "unused_data"}
POSIX_ONLY = {"fork", "spawnsafe forkserver", "tuned forkserver"}


def parse():
    peers = [peer for peer in measuring.PEERS if sys.platform != "win32" or peer not in POSIX_ONLY]
    usual = [peer for peer in peers if peer != "spawnsafe default"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; default: all")
    parser.add_argument("--peers", nargs="+", choices=peers, default=usual)
    parser.add_argument("--runs", type=int, default=5, help="the median of so many is shown")
    parser.add_argument(
        "--patience",
        type=float,
        default=90,
        help="seconds after which a workload gets no more runs",
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of the data")
    parser.add_argument("--no-memory", action="store_true", help="leave out the runs for memory")
    options = parser.parse_args()
    for workload in set(options.workloads).difference(WORKLOADS):
        parser.error(f"there is no workload {workload!r}")
    if options.runs < 1 or options.scale <= 0:
        parser.error("--runs and --scale must be positive")
    return options


def measure(workload, options):
    """Return each figure's median by peer. Peers take turns, so that noise hits them alike."""
    samples = collections.defaultdict(lambda: collections.defaultdict(list))

    def one_round(*, watch_memory):
        for peer in options.peers:
            figures = measuring.run(workload, peer, options.scale, watch_memory=watch_memory)
            for name, value in figures.items():
                samples[workload, name][peer].append(value)

    if any(peer.startswith("spawnsafe") for peer in options.peers):
        # This fills the cache of fresh imports, which all of spawnsafe's ways then share.
        measuring.run(workload, "spawnsafe", options.scale / 100)
    deadline = time.monotonic() + options.patience
    for _ in range(options.runs):
        one_round(watch_memory=False)
        if time.monotonic() > deadline:
            break
    if workload in WITH_MEMORY and sys.platform == "linux" and not options.no_memory:
        one_round(watch_memory=True)
    return {
        key: {peer: statistics.median(values) for peer, values in row.items()}
        for key, row in samples.items()
    }


def line(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    options = parse()
    line("Workload", *options.peers)
    line("---", *["---:"] * len(options.peers))
    for workload in options.workloads or WORKLOADS:
        try:
            measured = measure(workload, options)
        except measuring.Failed as error:
            sys.exit(str(error))
        for (_, name), row in measured.items():
            label, form = ("memory", "{:,.0f} MB") if name == "megabytes" else (name, "{:.3g} s")
            line(f"`{workload}`: {label.replace('_', ' ')}", *map(form.format, row.values()))


if __name__ == "__main__":
    main()

"""Processors and bound context variables shape the events of a child."""
# needs: structlog

import multiprocessing

import structlog

log = structlog.get_logger()


def work(order):
    log.info("shipped", order=order)


structlog.configure(
    processors=[
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.JSONRenderer(sort_keys=True),
    ],
    wrapper_class=structlog.make_filtering_bound_logger(20),
)
structlog.contextvars.bind_contextvars(batch="b-7")


def main():
    log.info("starting")
    process = multiprocessing.Process(target=work, args=(41,))
    process.start()
    process.join()
    assert process.exitcode == 0


if __name__ == "__main__":
    main()

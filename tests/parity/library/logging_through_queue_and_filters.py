"""A QueueHandler, a filter, a record factory, dictConfig and a rotating file all carry over."""

import logging
import logging.config
import logging.handlers
import warnings
from multiprocessing import Pool, Queue
from pathlib import Path

log = logging.getLogger(__name__)
audit = logging.LoggerAdapter(logging.getLogger("audit"), {"user": "ann"})


def work(n):
    log.info("task %d", n)
    log.info("secret %d", n)
    audit.warning("touched")
    logging.getLogger("json.noisy").error("hidden")
    warnings.warn("careful", stacklevel=1)


def main():
    logging.config.dictConfig(
        {
            "version": 1,
            "disable_existing_loggers": False,
            "formatters": {"plain": {"format": "%(user)s %(job)s %(message)s"}},
            "handlers": {
                "file": {
                    "class": "logging.handlers.RotatingFileHandler",
                    "filename": "audit.log",
                    "formatter": "plain",
                }
            },
            "loggers": {"audit": {"handlers": ["file"], "propagate": False}},
        }
    )
    stock = logging.getLogRecordFactory()

    def factory(*args, **kwargs):
        record = stock(*args, **kwargs)
        record.job = "nightly"
        return record

    logging.setLogRecordFactory(factory)
    records = Queue()
    logging.root.addHandler(logging.handlers.QueueHandler(records))
    logging.root.setLevel(logging.INFO)
    logging.getLogger("json").setLevel(logging.CRITICAL)
    logging.captureWarnings(True)
    log.addFilter(lambda record: "secret" not in record.msg)
    with Pool(1) as pool:
        pool.map(work, [1])
        first, second = records.get(timeout=30), records.get(timeout=30)
    print(first.name, first.getMessage(), first.job, second.name, "careful" in second.getMessage())
    print(Path("audit.log").read_text().splitlines())


if __name__ == "__main__":
    main()

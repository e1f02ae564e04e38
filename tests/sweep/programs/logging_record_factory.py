"""A chained record factory and an extra level shape the log lines of a worker."""

import logging
import sys
from multiprocessing import Process

AUDIT = 25
previous_factory = logging.getLogRecordFactory()


def record_factory(*args, **kwargs):
    record = previous_factory(*args, **kwargs)
    record.trail = [*getattr(record, "trail", []), "billing"]
    return record


logging.setLogRecordFactory(record_factory)
logging.addLevelName(AUDIT, "AUDIT")
log = logging.getLogger("invoices")
handler = logging.StreamHandler(sys.stdout)
handler.setFormatter(logging.Formatter("{levelname} {trail} {message}", style="{"))
log.addHandler(handler)
log.setLevel(AUDIT)


def settle(number):
    log.info("looking up %s", number)
    log.log(AUDIT, "settled %s", number)


if __name__ == "__main__":
    log.log(AUDIT, "starting")
    worker = Process(target=settle, args=("INV-7",))
    worker.start()
    worker.join()

"""Events from a child carry the release and tags set in the parent."""
# needs: sentry_sdk

import multiprocessing

import sentry_sdk
from sentry_sdk.transport import Transport

events = []


class MemoryTransport(Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            events.append((event["message"], event["release"], event["tags"]))


def report(message):
    sentry_sdk.capture_message(message)
    return events


def main():
    sentry_sdk.init(transport=MemoryTransport(), release="1.2", default_integrations=False)
    sentry_sdk.set_tag("tenant", "acme")
    print(report("started"))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(report, ("disk almost full",)))


if __name__ == "__main__":
    main()

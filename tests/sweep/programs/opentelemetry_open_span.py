"""A span made by a worker is a child of the span open in the parent."""
# needs: opentelemetry.sdk

import multiprocessing

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

exporter = InMemorySpanExporter()
tracer = trace.get_tracer("jobs")


def step(name):
    with tracer.start_as_current_span(name):
        pass
    return [(span.name, span.parent is not None) for span in exporter.get_finished_spans()]


def main():
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    with tracer.start_as_current_span("batch"):
        print(step("load"))
        with multiprocessing.Pool(1) as pool:
            print(*pool.map(step, ["transform"]))


if __name__ == "__main__":
    main()

"""A method patched onto a well-known message class formats durations in a worker."""
# needs: google.protobuf

from multiprocessing import Pool

from google.protobuf.duration_pb2 import Duration


def as_clock(self):
    minutes, seconds = divmod(self.seconds, 60)
    return f"{minutes}:{seconds:02}"


def track_length(payload):
    return Duration.FromString(payload).as_clock()


def main():
    Duration.as_clock = as_clock
    payloads = [Duration(seconds=seconds).SerializeToString() for seconds in (65, 412)]
    with Pool(1) as pool:
        print(pool.map(track_length, payloads))


if __name__ == "__main__":
    main()

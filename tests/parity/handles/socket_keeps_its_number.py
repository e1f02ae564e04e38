"""A connection wrapper keeps its socket and that socket's number, as asyncore and pyftpdlib do."""

# needs: posix
import multiprocessing
import socket


class Channel:
    def __init__(self, connection):
        self.socket = connection
        self._fileno = connection.fileno()


def work(channel, by_number):
    print("same number:", channel._fileno == channel.socket.fileno())
    print("found by number:", channel.socket.fileno() in by_number, flush=True)


if __name__ == "__main__":
    far = [socket.socketpair() for _ in range(10)][-1][1]  # Not among the lowest numbers.
    channel = Channel(far)
    process = multiprocessing.Process(target=work, args=(channel, {far.fileno(): channel}))
    process.start()
    process.join()

import multiprocessing
import select
import socket

poller = select.epoll()


def events(_):
    near, far = socket.socketpair()
    poller.register(near, select.EPOLLOUT)
    both_registered.wait(60)
    count = len(poller.poll(0))
    both_registered.wait(60)
    return count


if __name__ == "__main__":
    both_registered = multiprocessing.Barrier(2)
    with multiprocessing.Pool(2) as pool:
        print(pool.map(events, range(2), chunksize=1))

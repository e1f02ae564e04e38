"""150 files are held open under a limit of 256 descriptors, which is macOS's default."""

# needs: posix
import multiprocessing
import resource

resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
shards = [open(__file__, "rb") for _ in range(150)]


def first(n):
    return shards[n].read(6)


if __name__ == "__main__":
    with multiprocessing.Pool(1) as pool:
        print(pool.map(first, [0, 149]))

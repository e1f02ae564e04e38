import os, psutil
secret = os.urandom(2_000_000)
with context.Pool(2) as pool:
    pool.map(lambda _: len(secret), [0, 1])
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [each for member in family for each in member.net_connections("all")]
    links = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
    files = [os.stat(link) for link in links if "spawnsafe" in os.path.realpath(link)]
    print([each for each in sockets if each.laddr], os.listdir(os.environ["TMPDIR"]))
    print({(file.st_nlink, oct(file.st_mode & 0o777)) for file in files})

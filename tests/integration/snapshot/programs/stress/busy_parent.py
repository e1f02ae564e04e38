"""python main.py STARTS SEED: starts workers while other threads import, query, log and get signals.

Prints what has gone wrong, and then the number of workers that gave the right answer.
"""
import faulthandler, importlib, itertools, logging, multiprocessing, os, random, signal, sqlite3
import sys, threading, time

STARTS, SEED = map(int, sys.argv[1:])
ROWS = [{"number": number} for number in range(3000)]
done, problems, threads = threading.Event(), [], []


class Tick(Exception):
    pass


def in_thread(function):
    def run():
        chance = random.Random(f"{SEED} {function.__name__}")
        try:
            function(lambda: not done.wait(chance.random() / 100))
        except BaseException as error:
            problems.append(f"{function.__name__}: {error!r}")

    threads.append(threading.Thread(target=run))


@in_thread
def importing(goes_on):
    """Each module is a new library, whose import takes a moment and holds its lock."""
    for number in itertools.count():
        name = f"late{number % 20}"
        if not goes_on():
            return
        sys.modules.pop(name, None)
        assert importlib.import_module(name).VALUE == name


@in_thread
def querying(goes_on):
    while goes_on():
        assert database.execute("select sum(double(x)) from t").fetchone() == (999 * 1000,)


@in_thread
def writing_log(goes_on):
    count = 0
    while goes_on():
        logging.warning("%d", count)
        count += 1
    with open("log") as file:
        assert file.read().split() == list(map(str, range(count)))


@in_thread
def being_traced(goes_on):
    def trace(*_):
        return None

    sys.settrace(trace)
    while goes_on():
        assert sys.gettrace() is trace, "the trace function is gone"


class Ticks:
    """A timer's handler raises at most once for each `arm`, and the program must see each."""

    raised = caught = 0
    is_armed = False

    def handle(self, *_):
        if self.is_armed:
            self.is_armed = False
            self.raised += 1
            raise Tick

    def arm(self, seconds):
        self.is_armed = True
        signal.setitimer(signal.ITIMER_REAL, seconds)


def work(number):
    os._exit(0 if ROWS[number % 3000]["number"] == number % 3000 == progress % 3000 else 3)


def state_of_parent():
    import gc, warnings

    handlers = [signal.getsignal(number) for number in (signal.SIGALRM, signal.SIGINT)]
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    interpreter = gc.isenabled(), sys.getrecursionlimit(), sys.getswitchinterval()
    hooks = sys.gettrace(), sys.getprofile(), warnings.filters[:]
    return handlers, mask, interpreter, hooks, dict(os.environ), random.getstate(), str(ROWS)


if __name__ == "__main__":
    os.mkdir("site-packages")
    for index in range(20):
        with open(f"site-packages/late{index}.py", "w") as source:
            source.write("import time\ntime.sleep(0.003)\nVALUE = __name__\n")
    sys.path.append(os.path.abspath("site-packages"))
    logging.basicConfig(filename="log", format="%(message)s")
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.create_function("double", 1, lambda x: 2 * x)
    database.execute("create table t(x)")
    database.executemany("insert into t values(?)", zip(range(1000)))
    database.commit()
    ticks, chance, right = Ticks(), random.Random(SEED), 0
    signal.signal(signal.SIGALRM, ticks.handle)
    before = state_of_parent()
    for thread in threads:
        thread.start()
    progress = 0
    while progress < STARTS:
        faulthandler.dump_traceback_later(100, exit=True)
        process = multiprocessing.Process(target=work, args=(progress,))
        try:
            if chance.random() < 0.4:
                ticks.arm(1e-4 + chance.random() ** 2 / 20)
            process.start()
            ticks.is_armed = False
        except Tick:
            ticks.caught += 1
            continue
        process.join()
        right += process.exitcode == 0
        progress += 1
    done.set()
    for thread in threads:
        thread.join()
    if not 0 < ticks.caught == ticks.raised:
        problems.append(f"{ticks.raised} exceptions were raised, and {ticks.caught} arrived")
    problems += (f"{a} became {b}"[:500] for a, b in zip(before, state_of_parent()) if a != b)
    print(*problems, right, sep="\n")

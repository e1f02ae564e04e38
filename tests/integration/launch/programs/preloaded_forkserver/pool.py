import multiprocessing as mp, os, posix, random, select, kit
rows = [{"name": [number]} for number in range(5_000)]  # Too few, if they were pickled.
def report(answers, barrier):
    rows.append(None)
    answers.put((posix.getppid(), len(rows), random.random(), extra()))
    barrier.wait()
def run():
    answers = mp.SimpleQueue()
    with mp.Pool(3, report, (answers, mp.Barrier(3))):
        parents, lengths, draws, extras = zip(*[answers.get() for _ in range(3)])
    print(set(lengths), len(set(draws)))
    return set(parents), extras
def forkserver():
    answers = mp.SimpleQueue()
    mp.Process(target=lambda: answers.put(posix.getppid())).start()
    return answers.get()

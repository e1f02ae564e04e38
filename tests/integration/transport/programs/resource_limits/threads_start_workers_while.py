import itertools, os, sys, threading, time
table, rows, members = {}, [], set()
def work(tag, queue=None):
    answer = tag, len(table) + len(rows) + len(members) >= 0
    return queue.put(answer) if queue else answer
def churn():
    for n in itertools.count():
        table[n], globals()[f"g{n}"] = [n], type("Made", (), {})
        rows.append({"n": n}), members.add(n)
        if n >= 300:
            del table[n - 300], globals()[f"g{n - 300}"], rows[0]
            members.remove(n - 300)
        time.sleep(0.0002)
def start(tag):
    queue = context.Queue()
    process = context.Process(target=work, args=(tag, queue))
    process.start()
    with context.Pool(1) as pool:
        found = {pool.apply(work, [tag]), queue.get()}
    process.join()
    answers.append((*found, process.exitcode))
if __name__ == "__main__":
    sys.setswitchinterval(1e-4)
    answers = []
    threading.Thread(target=churn, daemon=True).start()
    threads = [threading.Thread(target=start, args=(n,)) for n in range(6)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    is_right = sorted(answers) == [((n, True), 0) for n in range(6)]
    print(is_right, sys.getswitchinterval() < 1)

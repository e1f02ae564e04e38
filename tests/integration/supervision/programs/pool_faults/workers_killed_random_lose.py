import random
dice, kills, lost, count = random.Random(1), 0, 0, 0
with context.Pool(3) as pool:
    while kills < 12:
        sizes = [dice.choice((0, 10, 3000, 200_000)) for _ in range(60)]
        tasks = [(count + n, bytes(size)) for n, size in enumerate(sizes)]
        count += len(tasks)
        results = [pool.apply_async(work, task) for task in tasks]
        answer = outcome(results[dice.randrange(30)].get, 60)
        victim = dice.choice(context.active_children())
        if psutil.Process(victim.pid).cwd() and os.path.exists("runs"):
            kills += 1
            victim.kill()
        for task, each in zip(tasks, results):
            answer = outcome(each.get, 60)
            assert answer == task or answer.startswith("WorkerLostError"), answer
            lost += answer != task
        pool.map(time.sleep, [0.1] * 3, 1)
runs = open("runs").read().split()
print(lost <= kills, len(runs) == len(set(runs)) >= count - lost or os.name == "nt")

def without_room(method):
    def call(*args, **kwargs):
        if os.path.exists("broken"):
            raise OSError("no more")
        return method(*args, **kwargs)
    return call
from spawnsafe._launch.starting import Start
Start.message = without_room(Start.message)
with context.Pool(1, maxtasksperchild=1) as pool:
    pool.apply(touch, ["broken"])
    print(outcome(pool.apply, abs, [1]))
if sys.version_info >= (3, 11):
    os.remove("broken")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as executor:
        futures = [executor.submit(touch, "broken"), executor.submit(abs, 1)]
        assert "OSError: no more" in outcome(futures[1].result)

import importlib, json, multiprocessing, sys, warnings, spawnsafe
sys.path.append("site-packages")
rows = json.load(open("rows.json"))
scopes = {
    name: {"lib": importlib.import_module(f"lib_{name}"), "sys": sys, "spawnsafe": spawnsafe}
    for name in rows
}
def observe():
    return {name: repr(eval(rows[name][2], scopes[name])) for name in rows}
fresh = observe()
for name in rows:
    exec(rows[name][1], scopes[name])
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(2):
        with multiprocessing.Pool(1) as pool:
            in_worker = pool.apply(observe)
scopes["socket"]["lib"].x.close()
print(json.dumps([fresh, observe(), in_worker, [str(one.message) for one in caught]]))

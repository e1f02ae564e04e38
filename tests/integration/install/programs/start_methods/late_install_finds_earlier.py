import getpass, json, kit, spawnsafe
kit.LIMIT = 5
kit.enable_verbose()
kit.register("by name", "module:Class")
kit.register("by" + str(1), lambda: 1)
getpass.getuser = lambda: "robot"
json.JSONEncoder.default = lambda self, value: "odd"
with spawnsafe.get_context().Pool(1) as pool:
    print(pool.apply(lambda: (kit.report(), getpass.getuser(), json.dumps({1}))))

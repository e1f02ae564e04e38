import helper, importlib.util
spec = importlib.util.spec_from_file_location("job", "by-path.py")
spec.loader.exec_module(job := importlib.util.module_from_spec(spec))
helper.RATE, SECRET, SHIFT = 2, "not named", 3
obj = helper.make(), lambda: SHIFT + job.read(), helper.make

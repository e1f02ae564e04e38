import multiprocessing as mp, device, pathlib
MODE = "fast"
device.set_mode(MODE)
device.setup()
device.settle()
device.user_add()
device.erase()
if __name__ == "__main__":
    with mp.Pool(1) as pool:
        print(pool.apply(lambda: device.get_mode()), pathlib.Path("calls.txt").read_text())

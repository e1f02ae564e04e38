torch.multiprocessing.set_sharing_strategy("file_system")
def leaked():
    names = [name for name in os.listdir("/dev/shm") if name.startswith("torch_")]
    for pid in json.loads(open("breaks.pids").read())[0]:
        assert not [name for name in names if f"_{pid}_" in name]

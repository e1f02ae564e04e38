class Rows(torch.utils.data.Dataset):
    def __len__(self): return 2
    def __getitem__(self, n):
        print("busy", os.getpid())
        time.sleep(pause)
        return {} * scale / (n + shift)  # marked

class Labels:
    def __init__(self):
        self.seen, self.rows = set([8, 0]), (n for n in range(3))
        next(self.rows)
    def __getstate__(self):
        return {"seen": set(sorted(self.seen)), "rows": None}
labels = Labels()

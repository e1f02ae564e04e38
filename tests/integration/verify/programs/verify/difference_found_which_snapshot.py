class Forgetful:
    def __init__(self):
        self.counts, self.rows = {"word": 5}, (n for n in range(3))
        next(self.rows)
    def __getstate__(self):
        return {"counts": {}, "rows": None}
held = Forgetful()

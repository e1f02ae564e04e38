import copyreg
from multiprocessing import Pool
class Meta(type):
    pass
copyreg.pickle(Meta, lambda cls: (str, (f"reduced {cls.__name__}",)))
with Pool(1) as pool:
    print(pool.apply(repr, (Meta("Unnamed", (), {}),)))

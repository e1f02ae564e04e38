import gc, os, sys, weakref
os.makedirs("site-packages", exist_ok=True)
with open("site-packages/zoo.py", "w") as file:
    file.write("class Model: pass\ndefault = Model()")
sys.path.append("site-packages")
import zoo
references = [weakref.ref(part) for part in (zoo, zoo.Model, zoo.default)]
del zoo, sys.modules["zoo"]
gc.collect()
print([reference() for reference in references])

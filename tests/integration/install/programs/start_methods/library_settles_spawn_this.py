import sys; sys.path.append("site-packages")
import chooser, own
for choose in (chooser.by_platform, chooser.by_system, chooser.by_device, own.by_platform):
    print(choose().get_start_method())

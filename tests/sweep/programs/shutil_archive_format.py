"""An archive format registered at startup lists a folder from a worker."""

import multiprocessing
import shutil
from pathlib import Path


def write_manifest(base_name, base_dir, bullet="-", **kwargs):
    target = Path(f"{base_name}.manifest")
    names = sorted(path.name for path in Path(base_dir).iterdir())
    target.write_text("".join(f"{bullet} {name}\n" for name in names))
    return str(target)


def pack(folder):
    return Path(shutil.make_archive("release", "manifest", base_dir=folder)).read_text()


def main():
    shutil.register_archive_format("manifest", write_manifest, [("bullet", "*")], "File list")
    Path("site").mkdir()
    for name in ("index.html", "app.css"):
        Path("site", name).touch()
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(pack, ("site",)), end="")


if __name__ == "__main__":
    main()

"""A private time zone is found through a search path that the parent has reset."""

import struct
import zoneinfo
from datetime import datetime, timezone
from multiprocessing import Process
from pathlib import Path


def write_fixed_zone(path, seconds, abbreviation):
    name = abbreviation.encode() + b"\0"
    header = b"TZif" + bytes(16) + struct.pack(">6l", 0, 0, 0, 0, 1, len(name))
    path.write_bytes(header + struct.pack(">lbb", seconds, 0, 0) + name)


def announce(moment):
    print(moment.astimezone(zoneinfo.ZoneInfo("Ship")).strftime("%H:%M %Z %z"))


def main():
    folder = Path("zones").resolve()
    folder.mkdir()
    write_fixed_zone(folder / "Ship", 9000, "SHT")
    zoneinfo.reset_tzpath([str(folder)])
    child = Process(target=announce, args=(datetime(2024, 5, 1, 12, tzinfo=timezone.utc),))
    child.start()
    child.join()


if __name__ == "__main__":
    main()

"""Objects to bytes and back: code, classes, instances, handles, memory and tombstones."""

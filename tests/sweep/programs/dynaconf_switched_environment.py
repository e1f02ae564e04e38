"""Lazy settings are switched to another environment and overridden."""
# needs: dynaconf

import multiprocessing
from pathlib import Path

from dynaconf import Dynaconf

settings = Dynaconf(settings_files=["settings.toml"], environments=True)


def describe(job):
    return job, settings.current_env, settings.QUEUE, settings.RETRIES


def main():
    Path("settings.toml").write_text(
        '[default]\nqueue = "dev"\nretries = 1\n[production]\nqueue = "live"\n'
    )
    print(describe("before"))
    settings.setenv("production")
    settings.set("RETRIES", 5)
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(describe, ("import",)))


if __name__ == "__main__":
    main()

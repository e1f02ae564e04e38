"""Plugins registered with a global manager are called by a worker."""
# needs: pluggy

from concurrent.futures import ProcessPoolExecutor

import pluggy

hookimpl = pluggy.HookimplMarker("kitchen")
manager = pluggy.PluginManager("kitchen")


class Topping:
    def __init__(self, name):
        self.name = name

    @hookimpl
    def garnish(self, dish):
        return f"{self.name} on {dish}"


def serve(dish):
    return manager.hook.garnish(dish=dish)


def main():
    for name in ["basil", "pepper"]:
        manager.register(Topping(name), name=name)
    print(serve("soup"))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(serve, "pasta").result())


if __name__ == "__main__":
    main()

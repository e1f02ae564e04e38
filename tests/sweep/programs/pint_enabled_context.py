"""A context enabled on a registry converts volumes of flour to masses."""
# needs: pint

from multiprocessing import Process

import pint

ureg = pint.UnitRegistry()


def weigh(amounts):
    for amount in amounts:
        print(amount, "=", round(ureg(amount).to("gram").magnitude), "g")


def main():
    kitchen = pint.Context("kitchen", defaults={"density": ureg("1 g/ml")})
    kitchen.add_transformation("[volume]", "[mass]", lambda ureg, x, density: x * density)
    ureg.add_context(kitchen)
    ureg.enable_contexts("kitchen", density=ureg("0.53 g/ml"))
    cook = Process(target=weigh, args=(["2 cup", "3 tablespoon"],))
    cook.start()
    cook.join()


if __name__ == "__main__":
    main()

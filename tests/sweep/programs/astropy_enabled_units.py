"""Enabled units and equivalencies allow conversions in a worker."""
# needs: astropy

from concurrent.futures import ProcessPoolExecutor

from astropy import units as u


def convert(text, target):
    return f"{u.Quantity(text).to(target):.4g}"


def main():
    u.add_enabled_units([u.def_unit("hair", 80 * u.micron)])
    with u.set_enabled_equivalencies(u.spectral()):
        print(convert("500 nm", "THz"))
        with ProcessPoolExecutor(max_workers=1) as executor:
            print(executor.submit(convert, "2 hair", "GHz").result())


if __name__ == "__main__":
    main()

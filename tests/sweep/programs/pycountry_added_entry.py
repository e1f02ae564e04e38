"""An entry added to the country database is found by a worker."""
# needs: pycountry

import multiprocessing

import pycountry


def names(codes):
    found = [pycountry.countries.get(alpha_2=code) for code in codes]
    return [country.name if country else None for country in found]


def main():
    pycountry.countries.add_entry(alpha_2="XA", alpha_3="XAT", name="Atlantis", numeric="999")
    print(names(["DE", "XA"]))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(names, (["XA", "JP", "ZZ"],)))


if __name__ == "__main__":
    main()

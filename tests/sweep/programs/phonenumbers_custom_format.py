"""A house number format is applied to parsed telephone numbers."""
# needs: phonenumbers

import multiprocessing

import phonenumbers

HOUSE_STYLE = [phonenumbers.NumberFormat(pattern=r"(\d{3})(\d{3})(\d{4})", format=r"\1.\2.\3")]


def tidy(text):
    number = phonenumbers.parse(text, "US")
    style = phonenumbers.PhoneNumberFormat.NATIONAL
    return phonenumbers.format_by_pattern(
        number, style, HOUSE_STYLE
    ), phonenumbers.region_code_for_number(number)


def main():
    print(tidy("(202) 555-0143"))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(tidy, ["+1 416 555 0199"]))


if __name__ == "__main__":
    main()

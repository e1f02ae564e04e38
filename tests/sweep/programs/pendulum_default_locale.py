"""The default locale and first day of the week apply in a worker."""
# needs: pendulum

import multiprocessing

import pendulum


def week_of(text):
    start = pendulum.parse(text).start_of("week")
    return start.format("dddd D MMMM YYYY"), pendulum.duration(days=9).in_words()


pendulum.set_locale("fr")
pendulum.week_starts_at(pendulum.SUNDAY)
pendulum.week_ends_at(pendulum.SATURDAY)


def main():
    print(week_of("2020-01-15"))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(week_of, ("2020-07-15",)))


if __name__ == "__main__":
    main()

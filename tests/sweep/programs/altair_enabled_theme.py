"""A theme registered with a decorator ends up in chart specifications."""
# needs: altair

import multiprocessing

import altair as alt


@alt.theme.register("report", enable=True)
def report_theme():
    return {"config": {"view": {"continuousWidth": 222}, "mark": {"color": "teal"}}}


def spec(count):
    data = alt.Data(values=[{"n": n} for n in range(count)])
    result = alt.Chart(data).mark_bar().encode(x="n:Q").to_dict()
    return result["config"], result["data"]


def main():
    print(spec(1))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(spec, (3,)))


if __name__ == "__main__":
    main()

"""A registered default template styles new figures."""
# needs: plotly

import multiprocessing

import plotly.graph_objects as go
import plotly.io as pio


def chart(values):
    figure = go.Figure(go.Bar(y=values))
    layout = figure.layout.template.layout
    return figure.data[0].y, layout.font.size, layout.colorway


pio.templates["brand"] = go.layout.Template(
    layout={"font": {"size": 19}, "colorway": ["#112233", "#445566"]}
)
pio.templates.default = "plotly_white+brand"


def main():
    print(chart([1]))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(chart, [[3, 4]]))


if __name__ == "__main__":
    main()

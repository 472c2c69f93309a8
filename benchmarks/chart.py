"""Draws docs/speed.svg: python -m benchmarks.chart RESULTS.json..."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

from tools.machine import ROOT

PANELS = {
    "CLBlast, new machine": "CLBlast on a new machine",
    "algorithms, new machine, process": "pyopencl's algorithms on a new machine",
}
NAMES = {
    "nvidia": "NVIDIA GPU",
    "intel": "Intel CPU",
    "intel-gpu": "Intel GPU",
    "pocl": "PoCL",
    "pocl7": "PoCL 7.1",
}


def draw(rows, path):
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "progcache", "font.size": 9})
    figure, panels = plt.subplots(1, 2, figsize=(9, 2.8), layout="constrained")
    for axes, (what, title) in zip(panels, PANELS.items(), strict=True):
        shown = [row for row in rows if row["what"] == what]
        series = (
            ("baseline", "plain", "#9aa0a6", -0.2),
            ("progcache", "progcache", "#1a66c2", 0.2),
        )
        for field, label, colour, shift in series:
            places = [place + shift for place in range(len(shown))]
            bars = axes.barh(places, [row[field] for row in shown], 0.38, color=colour, label=label)
            axes.bar_label(bars, fmt="{:,.0f} ms", padding=3)
        axes.set_yticks(range(len(shown)), [NAMES.get(r["driver"], r["driver"]) for r in shown])
        axes.set(title=title, xticks=[])
        axes.margins(x=0.2)
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    rows = [row for name in sys.argv[1:] for row in json.loads(Path(name).read_text())]
    draw(rows, ROOT / "docs" / "speed.svg")

"""Tables in Markdown, and a chart in SVG."""
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

from .measure import Result

COLORS = ["#0b7285", "#adb5bd", "#868e96", "#ced4da", "#495057"]


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) < 100 else f"{value:,.0f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def table(title: str, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [list(headings), *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    print(f"\n{title}\n")
    for first, *rest in lines:
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        print("|", " | ".join(cells), "|", flush=True)


def print_results(title: str, names: Sequence[str], results: Mapping[str, Result]) -> None:
    """The last column is each proxy's CPU over that of the first."""
    base = next((result.proxy_ns for result in results.values() if result.proxy_ns), 1)

    def row(result: Result | None) -> list[object]:
        if not result:
            return ["fails", *[""] * 5]
        return [round(result.per_second), f"{result.p50_ms:.3f}", f"{result.p99_ms:.3f}",
                round(result.redis_ns), round(result.proxy_ns) or "", result.proxy_ns / base or ""]
    table(title, ["", "requests/s", "p50 ms", "p99 ms", "Redis ns", "proxy ns", "ratio"],
          [[name, *row(results.get(name))] for name in names])


def draw_chart(path: Path, loads: Mapping[str, Mapping[str, Result]]) -> None:
    """Bars of proxy CPU a request, each load on its own scale."""
    shapes, y = ['<text x="10" y="20">Proxy CPU a request, in ns (less is better)</text>'], 30
    for load, results in loads.items():
        costs = {name: result.proxy_ns for name, result in results.items() if result.proxy_ns}
        y += 20
        shapes.append(f'<text x="10" y="{y}" font-weight="bold">{escape(load)}</text>')
        for i, (name, cost) in enumerate(costs.items()):
            y += 18
            width = round(460 * cost / max(costs.values()))
            shapes += [f'<text x="10" y="{y}">{escape(name)}</text>',
                       f'<rect x="110" y="{y - 12}" width="{width}" height="14" '
                       f'fill="{COLORS[i % len(COLORS)]}"/>',
                       f'<text x="{116 + width}" y="{y}">{cost:,.0f}</text>']
        y += 8
    path.write_text(f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y + 10}" '
                    'font-family="sans-serif" font-size="13">\n'
                    '<rect width="100%" height="100%" fill="white"/>\n'
                    + "\n".join(shapes) + "\n</svg>\n")

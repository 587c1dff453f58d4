"""Draws docs/performance.svg from the first table of docs/performance.md."""

import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
LEFT, SCALE, ROW = 370, 120, 26


def draw(rows: list[tuple[str, float]]) -> str:
    height = ROW * len(rows) + 40
    parts = [f'<rect width="760" height="{height}" fill="white"/>']
    for number, (name, ratio) in enumerate(rows):
        top, colour = 10 + ROW * number, "#2b7a78" if ratio >= 1 else "#c8553d"
        width = round(ratio * SCALE)
        parts += [
            f'<text x="{LEFT - 8}" y="{top + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{width}" height="19" fill="{colour}"/>',
            f'<text x="{LEFT + max(width, SCALE) + 6}" y="{top + 14}">{ratio:.2f}×</text>',
        ]
    even = LEFT + SCALE
    parts += [
        f'<path d="M{even} 4V{height - 26}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{even}" y="{height - 10}" text-anchor="middle">as fast as the peer</text>',
    ]
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {height}"'
    return "\n".join([f'{svg} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"])


if __name__ == "__main__":
    table = (DOCS / "performance.md").read_text().split("\n## ")[1]
    found = re.findall(r"^\| ([^|]+) \|[^|]+\| ([^|:]+):[^|]+\| \*\*([\d.]+)\*\*", table, re.M)
    rows = [(f"{name}, beside {peer}", float(ratio)) for name, peer, ratio in found]
    (DOCS / "performance.svg").write_text(draw(rows))

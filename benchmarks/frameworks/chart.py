"""The results as an SVG: a panel of bars for each kind of work, on a scale of its own."""

from html import escape

WIDTH, HEIGHT, LABEL, BAR, ROW = 420, 190, 105, 240, 20
COLOURS = {"thinkact": "#2563eb", "bare_loop": "#93c5fd"}


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def draw(table):
    parts = []
    for index, (heading, row) in enumerate(table.items()):
        left, top = 16 + index % 2 * WIDTH, 28 + index // 2 * HEIGHT
        parts.append(f'<text x="{left}" y="{top}" font-weight="600">{escape(heading)}</text>')
        for place, (name, value) in enumerate(sorted(row.items(), key=lambda item: item[1])):
            y, length = top + 12 + place * ROW, max(BAR * value / max(row.values()), 1)
            parts += [
                f'<text x="{left}" y="{y + 12}">{name.replace("_", " ")}</text>',
                f'<rect x="{left + LABEL}" y="{y}" width="{length:.1f}" height="14" rx="2" '
                f'fill="{COLOURS.get(name, "#cbd5e1")}"/>',
                f'<text x="{left + LABEL + length + 6:.1f}" y="{y + 12}">{figure(value)}</text>',
            ]
    size = f'width="{2 * WIDTH}" height="{(len(table) + 1) // 2 * HEIGHT + 8}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" '
        f'fill="#1e293b">\n<rect {size} fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )

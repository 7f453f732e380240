"""Draws groups of times as a bar chart, in SVG."""

from collections.abc import Mapping

WIDTH, LEFT, LONGEST, ROW = 480, 90, 330, 24


def bar_chart(groups: Mapping[str, Mapping[str, float]]) -> str:
    """`groups` has, under each title, the seconds that each tool took."""
    most = max(seconds for times in groups.values() for seconds in times.values())
    shapes, y = [], 0
    for title, times in groups.items():
        y += ROW
        shapes.append(f'<text x="8" y="{y}" font-weight="bold">{title}</text>')
        for tool, seconds in times.items():
            y += ROW
            length = round(LONGEST * seconds / most)
            colour = "#c51a4a" if tool == "wheelhook" else "#8a8f98"
            shapes += [
                f'<text x="8" y="{y}">{tool}</text>',
                f'<rect x="{LEFT}" y="{y - 14}" width="{length}" height="18" fill="{colour}"/>',
                f'<text x="{LEFT + length + 6}" y="{y}">{seconds:.1f} s</text>',
            ]
        y += ROW // 2
    size = f'width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" fill="white"/>',
        *shapes,
        "</svg>",
    ]
    return "\n".join(lines) + "\n"

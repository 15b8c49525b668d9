"""Draws the ratios of a benchmark as SVG."""

ROW, LEFT, PANEL, TOP = 22, 120, 190, 56


def ratios(results: dict[str, dict[str, float]]) -> str:
    """A panel of bars for each result, with a line where the two targets are equal."""
    names = list(next(iter(results.values())))
    scale = (PANEL - 50) / max(1.0, *(ratio for result in results.values() for ratio in result.values()))
    width, height = LEFT + PANEL * len(results), TOP + ROW * len(names) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        '<text x="10" y="18" font-weight="bold">IOPS of nvmeofd over those of nvmet; the line is 1.0</text>',
        *(f'<text x="10" y="{TOP + ROW * row + 12}">{name}</text>' for row, name in enumerate(names)),
    ]
    for panel, (title, result) in enumerate(results.items()):
        x = LEFT + PANEL * panel
        parts.append(f'<text x="{x}" y="{TOP - 12}">{title}</text>')
        for row, ratio in enumerate(result.values()):
            y, colour = TOP + ROW * row, "#2b6cb0" if ratio >= 1 else "#c05621"
            parts.append(f'<rect x="{x}" y="{y}" width="{ratio * scale:.0f}" height="{ROW - 6}" fill="{colour}"/>')
            parts.append(f'<text x="{x + max(ratio, 1) * scale + 4:.0f}" y="{y + 12}">{ratio:.2f}</text>')
        parts.append(f'<path d="M{x + scale:.0f} {TOP - 4}V{height - 10}" stroke="black"/>')
    return "\n".join([*parts, "</svg>\n"])

"""Speed ratios as an SVG bar chart."""

LEFT, WIDTH, ROW, TOP = 130, 480, 22, 44


def draw(ratios, targets):
    scale = WIDTH / max(*ratios.values(), *targets.values())
    height = TOP + ROW * len(ratios) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 680 {height}" font-family="sans-serif" font-size="12">',
        f'<rect width="680" height="{height}" fill="#fff"/>',
        '<text x="12" y="24" font-size="14">stepwell\'s speed, in times Aegra\'s. Ticks mark the targets.</text>',
    ]
    for index, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda item: -item[1])):
        y, end = TOP + index * ROW, LEFT + max(ratio, targets.get(name, 0)) * scale
        parts.append(f'<text x="{LEFT - 8}" y="{y + 12}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{LEFT}" y="{y}" width="{ratio * scale:.1f}" height="16" rx="2" fill="#5aa9b5"/>')
        if name in targets:
            parts.append(f'<rect x="{LEFT + targets[name] * scale - 1:.1f}" y="{y - 2}" width="2" height="20"/>')
        parts.append(f'<text x="{end + 6:.1f}" y="{y + 12}">{ratio:.1f}x</text>')
    return "\n".join([*parts, "</svg>\n"])

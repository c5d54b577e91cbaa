package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// chart draws each comparison as a group of bars, longer for more messages per core.
func chart(comparisons []comparison) string {
	const width, left, longest, row = 720, 96, 470, 20
	var body strings.Builder
	y := 44
	for _, c := range comparisons {
		y += row + 10
		fmt.Fprintf(&body, `<text x="12" y="%d" font-weight="bold">%s</text>`+"\n", y, html.EscapeString(c.name))
		best := slices.MinFunc(c.medians, byCPU).cpu
		for i, m := range c.medians {
			y += row
			length, colour := int(longest*best/m.cpu), "#9aa4b2"
			if !c.programs[i].isPeer() {
				colour = "#1a66d2"
			}
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y, c.programs[i])
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%d" height="14" fill="%s"/>`, left, y-12, length, colour)
			fmt.Fprintf(&body, `<text x="%d" y="%d">%.0f</text>`+"\n", left+length+8, y, 1e6/m.cpu)
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="26" font-size="16" font-weight="bold">Messages per second of CPU time</text>
<text x="12" y="44">Longer is better. Each group has its own scale.</text>
%s</svg>
`, width, y+row, body.String())
}

package main

import (
	"bytes"
	"fmt"
	"math"
)

// The layout, in pixels.
const (
	width       = 760
	left, right = 56, width - 20
	top         = 92
	panelHeight = 120
	panelPitch  = panelHeight + 44
)

// A panel is one quantity over time.
type panel struct {
	title  string
	stride int // samples for each point
	value  func(from, to sample) float64
}

var panels = []panel{
	{"Queue at the receiver's port (KiB)", 2, func(_, s sample) float64 { return float64(s.queued) / 1024 }},
	{"Packets dropped so far", 2, func(_, s sample) float64 { return float64(s.dropped) }},
	{"Goodput over each half millisecond (Gbit/s)", 10, gigabits},
}

type point struct{ x, y float64 }

func (p panel) points(o *outcome) (points []point) {
	for i := p.stride; i < len(o.samples); i += p.stride {
		points = append(points, point{milliseconds(o.samples[i].at), p.value(o.samples[i-p.stride], o.samples[i])})
	}
	return points
}

// tick returns a round step that divides a range into at most so many parts.
func tick(span, parts float64) float64 {
	for step := 1.0; ; step *= 10 {
		for _, factor := range []float64{1, 2, 5} {
			if step*factor*parts >= span {
				return step * factor
			}
		}
	}
}

// plot returns an SVG image. The colours can be told apart without colour vision.
func plot(without, with *outcome) []byte {
	var svg bytes.Buffer
	height := top + len(panels)*panelPitch + 4
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#333">`+"\n", width, height)
	fmt.Fprintf(&svg, `<rect width="%d" height="%d" fill="#fff"/>`+"\n", width, height)
	text := func(x, y float64, attributes, content string) {
		fmt.Fprintf(&svg, `<text x="%.0f" y="%.0f" %s>%s</text>`+"\n", x, y, attributes, content)
	}
	text(left, 26, `font-size="16" font-weight="bold"`, fmt.Sprintf("%d senders into one %d Gbit/s port, on the emulated network", plotted.senders, plotted.network.Rate/1e9))
	colours := []string{"#d55e00", "#0072b2"}
	for i, name := range []string{"Without DCQCN", "With DCQCN"} {
		x := left + 150*i
		fmt.Fprintf(&svg, `<path d="M%d 47h22" stroke="%s" stroke-width="3"/>`+"\n", x, colours[i])
		text(float64(x+28), 51, `font-size="13"`, name)
	}
	end := milliseconds(max(without.last().at, with.last().at))
	xOf := func(ms float64) float64 { return left + (right-left)*ms/end }
	for i, p := range panels {
		lines, highest := [][]point{p.points(without), p.points(with)}, 1.0
		for _, line := range lines {
			for _, pt := range line {
				highest = math.Max(highest, pt.y)
			}
		}
		bottom := float64(top + i*panelPitch + panelHeight)
		yOf := func(v float64) float64 { return bottom - panelHeight*v/highest }
		text(left, bottom-panelHeight-10, `font-weight="bold"`, p.title)
		for v := 0.0; v <= highest; v += tick(highest, 5) {
			fmt.Fprintf(&svg, `<path d="M%d %.0fH%d" stroke="#ddd"/>`+"\n", left, yOf(v), right)
			text(left-6, yOf(v)+4, `text-anchor="end"`, fmt.Sprint(v))
		}
		for ms := 0.0; ms <= end && i == len(panels)-1; ms += tick(end, 12) {
			text(xOf(ms), bottom+16, `text-anchor="middle"`, fmt.Sprint(ms))
		}
		for j, line := range lines {
			fmt.Fprintf(&svg, `<polyline fill="none" stroke="%s" stroke-width="1.5" stroke-linejoin="round" points="%.0f,%.0f`, colours[j], xOf(0), bottom)
			for _, pt := range line {
				fmt.Fprintf(&svg, " %.1f,%.1f", xOf(pt.x), yOf(pt.y))
			}
			svg.WriteString("\"/>\n")
		}
	}
	text((left+right)/2, float64(height-12), `text-anchor="middle"`, "Virtual time (ms)")
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

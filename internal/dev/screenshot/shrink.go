package main

import (
	"bytes"
	"cmp"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"maps"
	"slices"
)

// shrink keeps the 256 commonest colours of a PNG. A page has few more, and the file gets much smaller.
func shrink(file []byte) ([]byte, error) {
	full, err := png.Decode(bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	bounds, pixels := full.Bounds(), map[uint32]int{}
	for y := bounds.Min.Y; y < bounds.Max.Y; y++ {
		for x := bounds.Min.X; x < bounds.Max.X; x++ {
			r, g, b, _ := full.At(x, y).RGBA()
			pixels[r>>8<<16|g>>8<<8|b>>8]++
		}
	}
	commonest := slices.SortedFunc(maps.Keys(pixels), func(x, y uint32) int { return cmp.Or(pixels[y]-pixels[x], cmp.Compare(x, y)) })
	var palette color.Palette
	for _, rgb := range commonest[:min(len(commonest), 256)] {
		palette = append(palette, color.RGBA{R: uint8(rgb >> 16), G: uint8(rgb >> 8), B: uint8(rgb), A: 255})
	}
	small := image.NewPaletted(bounds, palette)
	draw.Draw(small, bounds, full, bounds.Min, draw.Src)
	var out bytes.Buffer
	err = (&png.Encoder{CompressionLevel: png.BestCompression}).Encode(&out, small)
	return out.Bytes(), err
}

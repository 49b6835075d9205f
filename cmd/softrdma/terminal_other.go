//go:build !windows

package main

func enableEscapes() {}

//go:build !linux

package memory

func pageOutIndex(uintptr) {}

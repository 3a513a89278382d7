// Package bufpool recycles the large byte buffers that batches pass through.
package bufpool

import (
	"bytes"
	"math/bits"
	"sync"
)

const (
	smallestClass = 10 // 1 KiB
	largestClass  = 23 // 8 MiB
)

var (
	classes [largestClass + 1]sync.Pool
	padding [1 << largestClass]byte
)

// capacity is a little over a power of two, as a round size with its headers is.
func capacity(class int) int { return 1<<class + 1<<class/16 }

// Get returns an empty buffer with room for at least size bytes.
func Get(size int) []byte {
	buffer, room := take(size)
	if buffer == nil {
		return make([]byte, 0, room)
	}
	return buffer
}

// take gives a pooled buffer, or else the capacity that a new one should have.
func take(size int) (buffer []byte, room int) {
	class := max(bits.Len(uint(max(size, 1)))-1, smallestClass)
	if size > capacity(class) {
		class++
	}
	if class > largestClass {
		return nil, size
	}
	if pooled, ok := classes[class].Get().(*[]byte); ok {
		return *pooled, 0
	}
	return nil, capacity(class)
}

// Clone copies data into a buffer that may be handed back.
func Clone(data []byte) []byte {
	buffer, room := take(len(data))
	if buffer == nil {
		// Unlike make, Join does not first clear what it is about to fill.
		return bytes.Join([][]byte{data, padding[:room-len(data)]}, nil)[:len(data)]
	}
	return append(buffer, data...)
}

// Put hands a buffer back. Nothing may use it afterwards.
func Put(buffer []byte) {
	class := bits.Len(uint(cap(buffer))) - 1
	if class >= smallestClass && cap(buffer) < capacity(class) {
		class--
	}
	if class >= smallestClass && class <= largestClass {
		empty := buffer[:0]
		classes[class].Put(&empty)
	}
}

// Grow makes room for extra more bytes, trading buffer for a larger one if it must.
func Grow(buffer []byte, extra int) []byte {
	if cap(buffer)-len(buffer) >= extra {
		return buffer
	}
	larger := append(Get(len(buffer)+extra), buffer...)
	Put(buffer)
	return larger
}

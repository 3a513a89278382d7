// Package bell wakes a goroutine without ever blocking the one that rings.
package bell

// Bell wakes one goroutine, which receives from it. A ring that nobody is waiting for is kept, once.
type Bell chan struct{}

// New makes a bell that has not rung.
func New() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

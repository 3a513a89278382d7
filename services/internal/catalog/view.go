package catalog

import (
	"sync"

	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
)

// Watcher follows the catalog: a snapshot, then every durable change, in order.
// A change is answered once every watcher has returned from it.
type Watcher interface {
	Reset(*clusterv1.CatalogSnapshot)
	Apply(*Change)
}

// View is a Watcher that keeps a copy of the catalog for concurrent readers.
type View struct {
	mu    sync.RWMutex
	state *State
}

// Reset implements Watcher.
func (v *View) Reset(snapshot *clusterv1.CatalogSnapshot) {
	state := NewState(snapshot)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.state = state
}

// Apply implements Watcher.
func (v *View) Apply(change *Change) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.state.Apply(change)
}

// Look gives what read finds in the view. Read must not change the state, keep it, or block.
func Look[T any](v *View, read func(*State) T) T {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return read(v.state)
}

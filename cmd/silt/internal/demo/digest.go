package demo

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/siltmq/silt/cmd/silt/internal/human"
)

// digest sums up a sequence of bodies: their bytes, their order and where each ends.
type digest struct {
	messages, bytes uint64
	// pending is the hash of the earlier bodies, then the later ones.
	pending []byte
}

func (d *digest) add(body []byte) {
	d.messages++
	d.bytes += uint64(len(body))
	d.pending = append(binary.AppendUvarint(d.pending, uint64(len(body))), body...)
	if len(d.pending) > 32<<10 {
		sum := sha256.Sum256(d.pending)
		d.pending = append(d.pending[:0], sum[:]...)
	}
}

func (d *digest) sum() string {
	sum := sha256.Sum256(d.pending)
	return hex.EncodeToString(sum[:])
}

// step describes the bodies as having gone somewhere since began.
func (d *digest) step(where string, began time.Time) Step {
	return Step{
		Summary: fmt.Sprintf("%s (%s) %s: %s", human.Plural(d.messages, "message"), human.Size(d.bytes), where,
			human.Rate(d.messages, d.bytes, time.Since(began))),
		Figures: map[string]any{"messages": d.messages, "bytes": d.bytes},
	}
}

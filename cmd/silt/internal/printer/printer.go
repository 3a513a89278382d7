// Package printer writes messages one to a line, and says how many were written whole.
package printer

import (
	"io"
	"slices"
	"strconv"

	"github.com/siltmq/silt/pkg/client"
)

// writeBytes is what a pipe holds, so a stalled reader leaves little written and not yet acked.
const writeBytes = 64 << 10

// Printer writes bodies as they are, or JSON objects.
type Printer struct {
	out     io.Writer
	json    bool
	encoder jsonEncoder
	buffer  []byte
	// ends holds where each line in buffer ends.
	ends []int
}

// New makes a printer. It must not be used again after an error.
func New(out io.Writer, json bool) *Printer { return &Printer{out: out, json: json} }

// Records prints as many of records as go in one write.
func (p *Printer) Records(records []client.Record) (printed, bytes int, err error) {
	for i := 0; i < len(records) && len(p.buffer) < writeBytes; i++ {
		if p.json {
			p.endLine(append(p.encoder.appendRecord(p.buffer, &records[i]), '}'))
		} else {
			p.endLine(append(p.buffer, records[i].Body...))
		}
	}
	return p.write()
}

// Deliveries prints as many of deliveries as go in one write.
func (p *Printer) Deliveries(deliveries []client.Delivery) (printed, bytes int, err error) {
	for i := 0; i < len(deliveries) && len(p.buffer) < writeBytes; i++ {
		delivery := &deliveries[i]
		if !p.json {
			p.endLine(append(p.buffer, delivery.Body...))
			continue
		}
		line := p.encoder.appendRecord(p.buffer, &delivery.Record)
		line = strconv.AppendInt(append(line, `,"attempt":`...), int64(delivery.Attempt()), 10)
		line = strconv.AppendBool(append(line, `,"redelivered":`...), delivery.Redelivered())
		p.endLine(append(line, '}'))
	}
	return p.write()
}

func (p *Printer) endLine(buffer []byte) {
	buffer = append(buffer, '\n')
	p.buffer, p.ends = buffer, append(p.ends, len(buffer))
}

func (p *Printer) write() (printed, bytes int, err error) {
	bytes, err = p.out.Write(p.buffer)
	printed, _ = slices.BinarySearch(p.ends, bytes+1)
	p.buffer, p.ends = p.buffer[:0], p.ends[:0]
	return printed, bytes, err
}

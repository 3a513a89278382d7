// Package meta is the service that owns the catalog.
package meta

import (
	"context"
	"sync"

	"google.golang.org/protobuf/proto"

	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
	"github.com/siltmq/silt/services/internal/catalog"
	"github.com/siltmq/silt/services/internal/journal"
)

// Service implements cluster.Meta.
type Service struct {
	journal *journal.Journal
	// machine has every change appended; watchers get them once they are durable.
	machine machine

	// publishing keeps changes in order on their way to the watchers.
	publishing sync.Mutex
	watchers   []catalog.Watcher
	// unpublished is guarded by the journal's lock.
	unpublished []logged
}

type logged struct {
	change *catalog.Change
	end    journal.Position
}

// Open recovers the catalog.
func Open(ctx context.Context, config journal.Config) (*Service, error) {
	s := &Service{}
	var err error
	if s.journal, err = journal.Open(ctx, config, &s.machine); err != nil {
		return nil, err
	}
	s.journal.Unlock()
	return s, nil
}

// Journal gives the catalog's journal, to watch its health and to close it.
func (s *Service) Journal() *journal.Journal { return s.journal }

// Shards gives the number of shards that have a head in the bucket.
func (s *Service) Shards() uint32 {
	s.journal.Lock()
	defer s.journal.Unlock()
	return s.machine.Catalog.Shards
}

// Watch gives watcher the catalog, and from then on every change, after the watchers that came before it.
func (s *Service) Watch(ctx context.Context, watcher catalog.Watcher) error {
	s.publishing.Lock()
	defer s.publishing.Unlock()
	s.journal.Lock()
	snapshot, tail := s.machine.Catalog.Snapshot(), s.journal.Tail()
	s.journal.Unlock()
	if err := s.journal.Wait(ctx, tail); err != nil {
		return err
	}
	s.publish(tail)
	watcher.Reset(snapshot)
	s.watchers = append(s.watchers, watcher)
	return nil
}

// change logs what decide makes of the catalog. Even a refusal waits until what it was based on is durable and published.
func (s *Service) change(ctx context.Context, decide func(*catalog.State) ([]*catalog.Change, error)) error {
	s.journal.Lock()
	changes, refused := decide(s.machine.Catalog)
	for i := 0; i < len(changes) && refused == nil; i++ {
		refused = s.log(changes[i])
	}
	tail := s.journal.Tail()
	s.journal.Unlock()

	// A change that is logged must reach the watchers, whether or not its caller is still there.
	if err := s.journal.Wait(context.WithoutCancel(ctx), tail); err != nil {
		return err
	}
	s.publishing.Lock()
	defer s.publishing.Unlock()
	s.publish(tail)
	return refused
}

func (s *Service) log(change *catalog.Change) error {
	note, err := proto.Marshal(change)
	if err != nil {
		return err
	}
	end, err := s.journal.Append(journal.Record{Note: note})
	if err == nil {
		s.machine.Catalog.Apply(change)
		s.unpublished = append(s.unpublished, logged{change: change, end: end})
	}
	return err
}

func (s *Service) publish(durable journal.Position) {
	s.journal.Lock()
	count := 0
	for count < len(s.unpublished) && s.unpublished[count].end <= durable {
		count++
	}
	ready := s.unpublished[:count]
	s.unpublished = s.unpublished[count:]
	s.journal.Unlock()
	for _, entry := range ready {
		for _, watcher := range s.watchers {
			watcher.Apply(entry.change)
		}
	}
}

// Offload implements cluster.Meta.
func (s *Service) Offload(ctx context.Context) error { return s.journal.Offload(ctx) }

// machine implements journal.Machine.
type machine struct{ Catalog *catalog.State }

func (m *machine) Restore(state []byte) error {
	var snapshot clusterv1.CatalogSnapshot
	err := proto.Unmarshal(state, &snapshot)
	m.Catalog = catalog.NewState(&snapshot)
	return err
}

func (m *machine) Replay(record journal.Record) error {
	var change catalog.Change
	err := proto.Unmarshal(record.Note, &change)
	m.Catalog.Apply(&change)
	return err
}

func (m *machine) Snapshot() ([]byte, error) { return proto.Marshal(m.Catalog.Snapshot()) }

func (*machine) Has(_, _ uint64) bool { return false }

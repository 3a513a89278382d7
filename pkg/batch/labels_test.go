package batch

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

// requireLabels checks the accessors that copy nothing against Decode.
func requireLabels(t *testing.T, encoded Encoded) {
	want, err := encoded.Decode()
	require.NoError(t, err)
	require.Equal(t, want.Tag, string(encoded.Tag()))
	require.Equal(t, want.ID, string(encoded.OwnID()))
	var keys []string
	for key := range encoded.Keys() {
		keys = append(keys, string(key))
	}
	require.Equal(t, want.Keys, keys)
	for name, property := range want.Properties {
		switch value := encoded.Property(name); value.Kind {
		case Text:
			require.Equal(t, property, string(value.Data))
		case Bytes:
			require.Equal(t, property, value.Data)
		case Bool:
			require.Equal(t, property, value.Bool())
		case Int:
			require.Equal(t, property, value.Int())
		case Float:
			require.Equal(t, math.Float64bits(property.(float64)), math.Float64bits(value.Float()))
		default:
			require.Fail(t, "missing property", name)
		}
	}
	for _, name := range append(keys, want.Tag, want.ID, want.OrderKey) {
		_, present := want.Properties[name]
		require.Equal(t, present, encoded.Property(name).Kind != Missing, name)
	}
}

var everyLabel = Attributes{
	OrderKey: "order", DedupID: "dedup", Tag: "tag", ID: "id", Keys: []string{"k1", "k2"},
	Properties: map[string]any{"s": "k1", "b": []byte{0}, "ok": true, "n": int64(-2), "x": 0.5},
}

func FuzzLabels(f *testing.F) {
	for _, attributes := range []Attributes{everyLabel, {}, {DedupID: "d", Keys: []string{"k"}}, {TTL: 1, Properties: map[string]any{"p": ""}}} {
		f.Add([]byte(mustEncode(f, attributes)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		encoded := Encoded(data)
		// The builder asks for the tag before anything is checked.
		require.LessOrEqual(t, len(encoded.Tag()), len(data))
		if encoded.check() == nil {
			requireLabels(t, encoded)
		}
	})
}

func TestLabelsAreReadWithoutAllocating(t *testing.T) {
	encoded, size := mustEncode(t, everyLabel), 0
	require.Zero(t, testing.AllocsPerRun(10, func() {
		controls, _ := encoded.Controls()
		size = len(controls.OrderKey) + len(encoded.Tag()) + len(encoded.OwnID()) + len(encoded.Property("x").Data)
		for key := range encoded.Keys() {
			size += len(key)
			break
		}
	}))
	require.Equal(t, len("order"+"tag"+"id"+"k1")+8, size)
}

func TestTheDirectoryHasTheHashOfATagBehindControls(t *testing.T) {
	var builder Builder
	contents := pack(t, &builder, Origin{}, message{}, message{Attributes: everyLabel}).Contents()
	require.True(t, contents.HasAttributes())
	require.Equal(t, []uint32{0, TagHash([]byte("tag"))}, []uint32{contents.TagHash(0), contents.TagHash(1)})

	bare := pack(t, &builder, Origin{}, message{}).Contents()
	require.False(t, bare.HasAttributes())
	require.Zero(t, bare.TagHash(0))
}

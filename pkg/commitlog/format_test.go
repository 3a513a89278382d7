package commitlog

import (
	"encoding/hex"
	"hash/crc32"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/vfs"
	"github.com/siltmq/silt/pkg/vfs/simfs"
)

const goldenSeed = 0x1122334455667788

func goldenSegment() []byte {
	segment := encodeHeader(1, goldenSeed)
	add := func(kind byte, payload []byte) {
		segment = append(appendRecordHeader(segment, goldenSeed, uint32(len(segment)), kind, payload), payload...)
	}
	add(kindData, []byte("hello"))
	add(kindMark, le.AppendUint64(le.AppendUint64(nil, goldenSeed), uint64(At(1, headerSize))))
	add(kindSeal, nil)
	return segment
}

func TestSegmentLayout(t *testing.T) {
	require.Equal(t, "53494c544c4f470a"+"01000000"+"0100000000000000"+"8877665544332211"+"51c17981"+
		"7bdcffb2"+"05000010"+"68656c6c6f"+
		"1771d994"+"10000020"+"8877665544332211"+"2000004000000000"+
		"d6b4557e"+"00000030", hex.EncodeToString(goldenSegment()))
}

func TestLaterVersionIsNotDamage(t *testing.T) {
	header := encodeHeader(1, goldenSeed)
	header[8]++
	le.PutUint32(header[28:], crc32.Checksum(header[:28], castagnoli))
	_, err := decodeHeader(header, 1)
	require.ErrorContains(t, err, "format version 2")
	require.NotErrorIs(t, err, ErrDamaged)
}

// Whatever a segment holds, recovery either calls it damaged or leaves a log that replays the same again.
func FuzzRecovery(f *testing.F) {
	f.Add(goldenSegment()[headerSize:])
	f.Add(goldenSegment()[headerSize:50])
	f.Fuzz(func(t *testing.T, records []byte) {
		disk := simfs.New()
		files := configFor(disk).log()
		require.NoError(t, disk.MkdirAll(files.dir))
		require.NoError(t, vfs.ReplaceFile(disk, files.path(1), append(encodeHeader(1, goldenSeed), records...)))
		require.NoError(t, vfs.ReplaceFile(disk, files.path(2), encodeHeader(2, 0)))
		first, err := replayAll(disk, 1)
		if err != nil {
			require.ErrorIs(t, err, ErrDamaged)
			return
		}
		second, err := replayAll(disk, 1)
		require.NoError(t, err)
		require.Equal(t, first, second)
	})
}

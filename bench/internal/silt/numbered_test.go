package silt

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestArrivalsCatchAWrongDelivery(t *testing.T) {
	even := func(serial uint64) bool { return serial%2 == 0 }
	for problem, last := range map[string]uint64{"arrived twice": 2, "does not pass": 3, "4 passes the filter, and was left out": 6, "never sent": 1 << 40} {
		a := arrivals{passes: even}
		_, err := a.add(0)
		require.NoError(t, err)
		dealtWith, err := a.add(2)
		require.NoError(t, err)
		assert.Equal(t, 2, dealtWith)
		_, err = a.add(last)
		assert.ErrorContains(t, err, problem)
	}
}

func TestOrderIsCheckedForEachKey(t *testing.T) {
	traffic := ordered()
	later := uint64(1)
	for traffic.dress(later).OrderKey != traffic.dress(0).OrderKey {
		later++
	}
	require.NoError(t, traffic.check(later, nil))
	require.NoError(t, traffic.check(1, nil))
	assert.ErrorContains(t, traffic.check(0, nil), "arrived after")
}

func TestHalfOfTheMessagesPass(t *testing.T) {
	const messages = 1 << 16
	passed := 0
	for serial := range uint64(messages) {
		if randomHalf(serial) {
			passed++
		}
	}
	assert.InEpsilon(t, messages/2, passed, 0.01)
}

package report

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSpread(t *testing.T) {
	assert.Equal(t, Spread{7, 7, 7}, spreadOf([]float64{7}))
	assert.Equal(t, Spread{1, 2, 90}, spreadOf([]float64{90, 1, 2}))
	assert.Equal(t, Spread{1, 3, 90}, spreadOf([]float64{4, 90, 1, 2}))
}

func TestPercentileIsNearestRank(t *testing.T) {
	var values []int
	for i := 1; i <= 200; i++ {
		values = append(values, i)
	}
	assert.Equal(t, 100, Percentile(values, 50))
	assert.Equal(t, 198, Percentile(values, 99))
	assert.Equal(t, 200, Percentile(values, 100))
	assert.Equal(t, 10, Percentile(values[:10], 99))
	assert.Equal(t, 1, Percentile(values[:1], 50))
}

package cli

import (
	"errors"
	"math"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/siltmq/silt/cmd/silt/internal/human"
	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

const (
	earliest = "earliest"
	latest   = "latest"
)

// parseStart reads where a read starts, or where a seek goes.
func parseStart(text string) (*siltv1.Selection, error) {
	switch text = strings.TrimSpace(text); {
	case strings.EqualFold(text, earliest):
		return &siltv1.Selection{}, nil
	case strings.EqualFold(text, latest):
		return &siltv1.Selection{Start: &siltv1.Selection_Latest{Latest: true}}, nil
	case text != "" && strings.Trim(text, "0123456789") == "":
		offset, err := human.ParseCount(text, 0, math.MaxUint64)
		return &siltv1.Selection{Start: &siltv1.Selection_Offset{Offset: offset}}, err
	}
	moment, err := human.ParseTime(text, time.Now())
	if errors.Is(err, human.ErrNotTime) {
		err = errors.New(`expected earliest, latest, an offset, or a time such as 2027-01-02, "2027-01-02 10:00", 2027-01-02T10:00:00Z or "10m ago"`)
	}
	return &siltv1.Selection{Start: &siltv1.Selection_Time{Time: timestamppb.New(moment)}}, err
}

func readingFrom(selection *siltv1.Selection) []client.ReadOption {
	switch start := selection.GetStart().(type) {
	case *siltv1.Selection_Latest:
		return []client.ReadOption{client.FromLatest()}
	case *siltv1.Selection_Offset:
		return []client.ReadOption{client.FromOffset(start.Offset)}
	case *siltv1.Selection_Time:
		return []client.ReadOption{client.FromTime(start.Time.AsTime())}
	}
	return nil
}

//go:build linux

package test

import (
	"fmt"

	"github.com/stretchr/testify/require"

	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// Flags for a server that tiers after little data.
var smallTiers = []string{"--segment-bytes", "128KiB", "--hot-bytes", "512KiB", "--segment-age", "500ms"}

// smallTiersOnDisk is that hot budget, and a few files prepared or kept for reuse.
const smallTiersOnDisk = (512 + 4*128) * kib

func (s *server) status() *siltv1.GetStatusResponse {
	s.t.Helper()
	status, err := s.sdk.Admin().GetStatus(bounded(s.t), &siltv1.GetStatusRequest{})
	require.NoError(s.t, err)
	return status
}

func (s *server) offload() {
	s.t.Helper()
	_, err := s.sdk.Admin().Offload(bounded(s.t), &siltv1.OffloadRequest{})
	require.NoError(s.t, err)
}

// awaitEviction waits, without prompting the server, until it has offloaded its sealed segments and its log's files fit in limit.
func (s *server) awaitEviction(limit int64) {
	s.t.Helper()
	await(s.t, fmt.Sprintf("offload has caught up and the local log is down to %d bytes", limit), func() bool {
		status := s.status()
		return status.GetPendingBytes() == 0 && status.GetOffloadProblem() == "" && diskUsage(s.t, s.segmentDir()) <= limit
	})
}

func (s *server) topic(name string) *siltv1.Topic {
	s.t.Helper()
	response, err := s.sdk.Admin().GetTopic(bounded(s.t), &siltv1.GetTopicRequest{Name: name})
	require.NoError(s.t, err)
	return response.GetTopic()
}

func (s *server) startOffset(topic string) int {
	s.t.Helper()
	return int(s.topic(topic).GetQueues()[0].GetStartOffset())
}

func (s *server) updateTopic(name string, settings *siltv1.TopicSettings) {
	s.t.Helper()
	_, err := s.sdk.Admin().UpdateTopic(bounded(s.t), &siltv1.UpdateTopicRequest{Name: name, Settings: settings})
	require.NoError(s.t, err)
}

func (s *server) deleteTopic(name string) {
	s.t.Helper()
	_, err := s.sdk.Admin().DeleteTopic(bounded(s.t), &siltv1.DeleteTopicRequest{Name: name})
	require.NoError(s.t, err)
}

func (s *server) createGroup(request *siltv1.CreateGroupRequest) {
	s.t.Helper()
	_, err := s.sdk.Admin().CreateGroup(bounded(s.t), request)
	require.NoError(s.t, err)
}

func (s *server) lag(topic, group string) int {
	s.t.Helper()
	return int(s.group(topic, group).GetLag())
}

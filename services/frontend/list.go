package frontend

import (
	"cmp"
	"context"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/internal/catalog"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
)

// page is where a listing goes on. Its token holds the names of the first entry, so changes between pages skip nothing.
type page struct {
	topic, group string
	size         int
}

func pageToken(topic, group string) string {
	return base64.RawURLEncoding.EncodeToString([]byte(topic + "\x00" + group))
}

func decodePage(token string, size uint32) (page, error) {
	names, err := base64.RawURLEncoding.DecodeString(token)
	topic, group, found := strings.Cut(string(names), "\x00")
	if err != nil || token != "" && !found {
		return page{}, refusal.Invalid.Errorf("the page token is not one that this server gave")
	}
	return page{topic: topic, group: group, size: int(min(cmp.Or(size, defaultPageSize), maxPageSize))}, nil
}

// ListTopics implements silt.v1.AdminService.
func (f *Frontend) ListTopics(ctx context.Context, request *siltv1.ListTopicsRequest) (*siltv1.ListTopicsResponse, error) {
	at, err := decodePage(request.GetPageToken(), request.GetPageSize())
	if err != nil {
		return nil, err
	}
	topics := catalog.Look(f.View, func(s *catalog.State) (topics []*catalog.Topic) {
		for topic := range s.Topics(namespaceOf(request.GetNamespace()), max(at.topic, request.GetPrefix())) {
			if len(topics) > at.size || !strings.HasPrefix(topic.GetName(), request.GetPrefix()) {
				break
			}
			topics = append(topics, topic)
		}
		return topics
	})
	response := &siltv1.ListTopicsResponse{}
	if len(topics) > at.size {
		response.NextPageToken, topics = pageToken(topics[at.size].GetName(), ""), topics[:at.size]
	}
	for _, topic := range topics {
		if described, err := f.describeTopic(ctx, topic, nil); err == nil {
			response.Topics = append(response.Topics, described)
		} else if !deletedMeanwhile(err) {
			return nil, err
		}
	}
	return response, nil
}

// ListGroups implements silt.v1.AdminService.
func (f *Frontend) ListGroups(ctx context.Context, request *siltv1.ListGroupsRequest) (*siltv1.ListGroupsResponse, error) {
	at, err := decodePage(request.GetPageToken(), request.GetPageSize())
	var only *catalog.Topic
	if err == nil && request.GetTopic() != "" {
		only, err = f.findTopic(request.GetNamespace(), request.GetTopic())
	}
	if err != nil {
		return nil, err
	}
	groups := catalog.Look(f.View, func(s *catalog.State) []namedGroup {
		return groupsFrom(s, namespaceOf(request.GetNamespace()), only, at)
	})
	response := &siltv1.ListGroupsResponse{}
	if len(groups) > at.size {
		next := groups[at.size]
		response.NextPageToken, groups = pageToken(next.topic.GetName(), next.group.GetName()), groups[:at.size]
	}
	for _, named := range groups {
		if described, err := f.describeGroup(ctx, named, nil); err == nil {
			response.Groups = append(response.Groups, described)
		} else if !deletedMeanwhile(err) {
			return nil, err
		}
	}
	return response, nil
}

// groupsFrom gives a page of groups, and the first of the next page if there is one.
func groupsFrom(s *catalog.State, namespace string, only *catalog.Topic, at page) (groups []namedGroup) {
	topics := s.Topics(namespace, at.topic)
	if only != nil {
		topics = slices.Values([]*catalog.Topic{only})
	}
	for topic := range topics {
		from := ""
		if topic.GetName() == at.topic {
			from = at.group
		}
		for group := range s.Groups(topic.GetId(), from) {
			if groups = append(groups, namedGroup{topic, group}); len(groups) > at.size {
				return groups
			}
		}
	}
	return groups
}

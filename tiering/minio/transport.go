package minio

import (
	"errors"
	"net/http"
	"strings"
)

// askFirstBytes is the size from which a body waits for the store's consent.
const askFirstBytes = 256 << 10

// transport makes up for two habits of minio-go.
type transport struct{ base http.RoundTripper }

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	// A store that refuses a large body unread resets the connection, which can hide its answer.
	if request.ContentLength >= askFirstBytes {
		request = request.Clone(request.Context())
		request.Header.Set("Expect", "100-continue")
	}
	response, err := t.base.RoundTrip(request)
	// minio-go takes any 404, even a proxy's, to mean that the key does not exist.
	if err == nil && response.StatusCode == http.StatusNotFound && !strings.Contains(response.Header.Get("Content-Type"), "xml") {
		return nil, errors.Join(errors.New("got a 404 that is not an S3 store's; check the address"), response.Body.Close())
	}
	return response, err
}

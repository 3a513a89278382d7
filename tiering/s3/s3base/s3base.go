// Package s3base holds what the two drivers of the S3 protocol share.
package s3base

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/siltmq/silt/tiering/bucket"
)

const (
	// DefaultRegion is used when the environment names none.
	DefaultRegion = "us-east-1"
	// MaxDeleteKeys is the most keys that one request can delete.
	MaxDeleteKeys = 1000

	idleConnections = 32
)

// KeyPrefix gives what goes before every key. It ends in a slash, which keeps "a" apart from "ab".
func KeyPrefix(prefix string) string {
	if prefix = strings.Trim(prefix, "/"); prefix != "" {
		return prefix + "/"
	}
	return ""
}

// Tune sets a transport up for parallel transfers of large objects.
func Tune(transport *http.Transport) {
	transport.MaxIdleConns = idleConnections
	transport.MaxIdleConnsPerHost = idleConnections
	transport.IdleConnTimeout = 15 * time.Second // shorter than the stores', so that a request rarely meets a closing connection
	transport.ExpectContinueTimeout = time.Second
	transport.DisableCompression = true
}

// AskFirst makes a PUT wait for the store's consent before it sends its body.
// Otherwise MinIO drops the connection unannounced after a failed condition,
// which loses that answer or fails the next request.
func AskFirst(request *http.Request) *http.Request {
	if request.Method != http.MethodPut {
		return request
	}
	request = request.Clone(request.Context())
	if request.ContentLength == 0 {
		request.Close = true // there is no body to ask about
	} else {
		request.Header.Set("Expect", "100-continue")
		request.ProtoMajor, request.ProtoMinor = 1, 1 // the AWS SDK leaves these zero, and then net/http does not wait
	}
	return request
}

// Classify turns an error that has an S3 error code into the bucket's terms.
// A 409 stays as it is: it means that a write raced with another, and may be repeated.
func Classify(code string, err error) error {
	switch code {
	case "NoSuchKey":
		return bucket.ErrNotFound
	case "PreconditionFailed":
		return bucket.ErrConflict
	case "InvalidRange":
		return bucket.ErrShort
	case "NoSuchBucket":
		return fmt.Errorf("the bucket does not exist; create it first: %w", err)
	}
	return err
}

// Version turns an ETag into a version, which has no quotes.
func Version(etag string) (bucket.Version, error) {
	if etag = strings.Trim(etag, `"`); etag == "" {
		return "", errors.New("the store's answer has no ETag")
	}
	return bucket.Version(etag), nil
}

// ReadObject reads the answer to a GET of a whole object.
func ReadObject(body io.Reader, etag string) ([]byte, bucket.Version, error) {
	data, err := io.ReadAll(body)
	if err != nil {
		return nil, "", err
	}
	version, err := Version(etag)
	return data, version, err
}

// Range gives the Range header that asks for some bytes.
func Range(offset, length int64) string { return fmt.Sprintf("bytes=%d-%d", offset, offset+length-1) }

// CheckRange passes on the answer to a ranged GET if it is the range asked for, and else closes it.
func CheckRange(body io.ReadCloser, contentRange string, offset, length int64) (io.ReadCloser, error) {
	var first, last int64
	_, err := fmt.Sscanf(contentRange, "bytes %d-%d/", &first, &last)
	switch wantedLast := offset + length - 1; {
	case err != nil || first != offset || last > wantedLast:
		err = fmt.Errorf("asked for %s, but the store answered with Content-Range %q", Range(offset, length), contentRange)
	case last < wantedLast:
		err = bucket.ErrShort
	default:
		return body, nil
	}
	_ = body.Close() // the answer is refused either way
	return nil, err
}

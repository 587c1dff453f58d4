package limiterd

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"time"
)

// Transport keeps outgoing requests to another service's limit. It waits for a permit before each,
// and gives a [*RateLimitedError] if none comes in time. After a 429 with Retry-After, every caller
// with the same key waits that long.
type Transport struct {
	Client *Client
	Policy string
	// Key defaults to the URL's host.
	Key      func(*http.Request) string
	Priority string
	// MaxWait defaults to a minute.
	MaxWait time.Duration
	// Base defaults to [http.DefaultTransport].
	Base http.RoundTripper
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	key := r.URL.Hostname()
	if t.Key != nil {
		key = t.Key(r)
	}
	request := Request{Key: key, Policy: t.Policy, Priority: t.Priority, MaxWait: cmp.Or(t.MaxWait, time.Minute)}
	permit, err := t.Client.Acquire(r.Context(), request)
	if err != nil {
		if r.Body != nil {
			r.Body.Close()
		}
		return nil, err
	}
	defer permit.Release()
	response, err := cmp.Or(t.Base, http.DefaultTransport).RoundTrip(r)
	if err != nil || response.StatusCode != http.StatusTooManyRequests {
		return response, err
	}
	if length := min(askedFor(response.Header.Get("Retry-After")), time.Hour); length > 0 {
		if err := t.Client.BackOff(context.WithoutCancel(r.Context()), t.Policy, key, length); err != nil {
			t.Client.log("not backing off", err)
		}
	}
	return response, nil
}

func askedFor(retryAfter string) time.Duration {
	if date, err := http.ParseTime(retryAfter); err == nil {
		return time.Until(date)
	}
	// It is 0 for what is not a number, and the largest for one that is too large.
	seconds, _ := strconv.ParseUint(retryAfter, 10, 32)
	return time.Duration(seconds) * time.Second
}

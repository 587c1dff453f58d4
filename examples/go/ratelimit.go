package main

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	limiterv1 "example/gen/limiter/v1"
)

const deadline = 250 * time.Millisecond

// RateLimit is net/http middleware that asks limiterd before each request.
type RateLimit struct {
	key          func(*http.Request) string
	failOpen     bool
	daemons      []limiterv1.LimiterClient
	lastToAnswer atomic.Int64
}

// NewRateLimit limits each key. When no daemon answers, it serves everyone if failOpen, and else nobody.
func NewRateLimit(addresses []string, key func(*http.Request) string, failOpen bool) (*RateLimit, error) {
	if len(addresses) == 0 {
		return nil, errors.New("limiterd has no address")
	}
	// Left alone, gRPC can take two minutes to notice that a daemon is back.
	reconnect := grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 5 * time.Second}
	reconnect.Backoff.MaxDelay = time.Second

	limit := &RateLimit{key: key, failOpen: failOpen}
	for _, address := range addresses {
		conn, err := grpc.NewClient(address,
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithConnectParams(reconnect),
			// Spreads calls over all the addresses that a name has.
			grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`))
		if err != nil {
			return nil, err
		}
		limit.daemons = append(limit.daemons, limiterv1.NewLimiterClient(conn))
	}
	return limit, nil
}

// Wrap puts the limit in front of next.
func (l *RateLimit) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer, err := l.ask(r.Context(), l.key(r))
		for name, value := range answer.GetHeaders() {
			w.Header().Set(name, value)
		}
		switch {
		// Neither a key that is too long nor hanging up may be a way round the limit.
		case status.Code(err) == codes.InvalidArgument, r.Context().Err() != nil:
			w.WriteHeader(http.StatusBadRequest)
		case err != nil:
			slog.Warn("limiterd gave no verdict", "error", err)
			if l.failOpen {
				next.ServeHTTP(w, r)
			} else {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		case !answer.GetAllowed():
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			// A pacing strategy gives each request its turn.
			time.Sleep(time.Duration(answer.GetDelaySec() * float64(time.Second)))
			next.ServeHTTP(w, r)
		}
	})
}

// ask goes round the daemons twice, since a connection may have broken while it was idle.
func (l *RateLimit) ask(ctx context.Context, key string) (answer *limiterv1.AllowResponse, err error) {
	// The id makes all the tries count once.
	request := &limiterv1.AllowRequest{Key: key, RequestId: rand.Text(), WithHeaders: true}
	first := int(l.lastToAnswer.Load())
	for try := range 2 * len(l.daemons) {
		daemon := (first + try) % len(l.daemons)
		ctx, cancel := context.WithTimeout(ctx, deadline)
		answer, err = l.daemons[daemon].Allow(ctx, request)
		cancel()
		if code := status.Code(err); code != codes.Unavailable && code != codes.DeadlineExceeded {
			l.lastToAnswer.Store(int64(daemon))
			break
		}
	}
	return answer, err
}

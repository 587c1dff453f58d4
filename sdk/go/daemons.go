package limiterd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	pb "limiterd/gen/limiter/v1"
)

const (
	missesToSkip = 3
	pause        = 25 * time.Millisecond
	probePause   = 100 * time.Millisecond
)

// daemon is one address, with its breaker: after a few misses it is skipped until it answers a probe.
type daemon struct {
	address   string
	conn      grpc.ClientConnInterface
	misses    atomic.Int32
	isSkipped atomic.Bool
	isClosed  atomic.Bool
}

type sending struct {
	// isRepeatable is whether it counts once however often it is sent.
	isRepeatable bool
	maxWait      time.Duration
	// maxWaitSec is the message's field, which is given what is left of maxWait.
	maxWaitSec *float64
}

var repeatable = sending{isRepeatable: true}

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

func (bearer) RequireTransportSecurity() bool { return false }

func dial(config Config) ([]*daemon, error) {
	if config.Conn != nil {
		return []*daemon{{address: "its connection", conn: config.Conn}}, nil
	}
	options := []grpc.DialOption{
		// Spreads calls over all the addresses that a name has.
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`),
		// Looking for another in DNS can take longer than the first call has.
		grpc.WithDisableServiceConfig(),
		// Drops a frozen daemon from among those of a name.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 2 * time.Second, PermitWithoutStream: true}),
		// Left alone, gRPC can take two minutes to notice that a daemon is back.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 5 * time.Second,
		}),
	}
	if strings.ContainsFunc(config.Token, func(it rune) bool { return it < ' ' || it > '~' }) {
		return nil, errors.New("limiterd's token is not plain text")
	} else if config.Token != "" {
		options = append(options, grpc.WithPerRPCCredentials(bearer(config.Token)))
	}
	var daemons []*daemon
	for address := range strings.FieldsSeq(strings.ReplaceAll(config.Address, ",", " ")) {
		target, isTLS := strings.CutPrefix(strings.TrimPrefix(address, "http://"), "https://")
		security := insecure.NewCredentials()
		if isTLS || config.TLS != nil {
			security = credentials.NewTLS(config.TLS)
		}
		conn, err := grpc.NewClient(target, append(options, grpc.WithTransportCredentials(security))...)
		if err != nil {
			return nil, fmt.Errorf("limiterd at %s: %w", address, err)
		}
		daemons = append(daemons, &daemon{address: address, conn: conn})
	}
	if daemons == nil {
		return nil, errors.New("limiterd has no address")
	}
	return daemons, nil
}

func (d *daemon) noteMiss() {
	if d.misses.Add(1) >= missesToSkip && !d.isSkipped.Swap(true) {
		go d.probeUntilItAnswers()
	}
}

func (d *daemon) probeUntilItAnswers() {
	ctx, stub := context.Background(), pb.NewLimiterClient(d.conn)
	for !d.isClosed.Load() {
		_, failure := stub.ListStrategies(ctx, new(pb.ListStrategiesRequest), grpc.WaitForReady(true))
		if failure == nil || !errors.Is(fromStatus(ctx, d.address, failure), ErrUnavailable) {
			break
		}
		time.Sleep(probePause)
	}
	d.misses.Store(0)
	d.isSkipped.Store(false)
}

// pick gives nil if all are skipped.
func (c *Client) pick(turn uint64) *daemon {
	ready := make([]*daemon, 0, 8)
	for _, it := range c.daemons {
		if !it.isSkipped.Load() {
			ready = append(ready, it)
		}
	}
	if len(ready) == 0 {
		return nil
	}
	return ready[turn%uint64(len(ready))]
}

// send makes as many attempts as are safe, within one deadline.
func (c *Client) send(ctx context.Context, method string, message, answer any, how sending) (err error) {
	timeLeft := c.config.Timeout + how.maxWait
	deadline := time.Now().Add(timeLeft)
	// If the first daemon is frozen, the next still has time.
	if how.isRepeatable && how.maxWait == 0 && len(c.daemons) > 1 {
		timeLeft /= 2
	}
	for turn := c.turns.Add(1); ; turn++ {
		daemon := c.pick(turn)
		if daemon == nil {
			return cmp.Or(ctx.Err(), err, fmt.Errorf("%w: %s is not answering", ErrUnavailable, c.config.Address))
		}
		if how.maxWait > 0 {
			*how.maxWaitSec = max(timeLeft-c.config.Timeout, 0).Seconds()
		}
		var sentTo peer.Peer
		attempt, cancel := context.WithTimeout(ctx, timeLeft)
		failure := daemon.conn.Invoke(attempt, method, message, answer, grpc.Peer(&sentTo))
		cancel()
		if failure == nil {
			daemon.misses.Store(0)
			return nil
		}
		if err = fromStatus(ctx, daemon.address, failure); !errors.Is(err, ErrUnavailable) || c.config.Conn != nil {
			return err
		}
		wasSent := sentTo.Addr != nil
		isMiss := !wasSent || status.Code(failure) == codes.DeadlineExceeded
		if isMiss {
			daemon.noteMiss()
		}
		if wasSent && !how.isRepeatable {
			return err
		}
		if !isMiss {
			time.Sleep(pause)
		}
		if timeLeft = time.Until(deadline); timeLeft < pause {
			return err
		}
	}
}

func sleep(ctx context.Context, length time.Duration) error {
	if length > 0 {
		select {
		case <-time.After(length):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// Package limiterd is the client of limiterd, the rate-limiter daemon. It has middleware for
// net/http and gRPC servers, and a transport for outgoing requests.
package limiterd

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"iter"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	pb "limiterd/gen/limiter/v1"
)

// Config says how to reach a daemon. Its zero value is ready to use.
type Config struct {
	// Address is HOST:PORT, https://HOST:PORT or unix:PATH, or several of one fleet with commas
	// between them. It defaults to LIMITERD_ADDR, and then to 127.0.0.1:50051.
	Address string
	// Token defaults to LIMITERD_TOKEN.
	Token string
	// TLS turns TLS on. An https:// address alone trusts the system's certificates.
	TLS *tls.Config
	// Timeout is the deadline of a whole call, to which its wait is added. The default is 250 ms.
	Timeout time.Duration
	// FailClosed denies requests when no daemon answers. By default they are allowed.
	FailClosed bool
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Conn is used in place of Address, Token and TLS, if it is set.
	Conn grpc.ClientConnInterface
}

// Client is safe for all goroutines to share.
type Client struct {
	config   Config
	daemons  []*daemon
	turns    atomic.Uint64
	loggedAt sync.Map
}

// New connects on the first call, so a service can start while its daemon is down.
func New(config Config) (*Client, error) {
	config.Address = cmp.Or(config.Address, os.Getenv("LIMITERD_ADDR"), "127.0.0.1:50051")
	config.Token = strings.TrimSpace(cmp.Or(config.Token, os.Getenv("LIMITERD_TOKEN")))
	config.Timeout = cmp.Or(config.Timeout, 250*time.Millisecond)
	daemons, err := dial(config)
	if err != nil {
		return nil, err
	}
	return &Client{config: config, daemons: daemons}, nil
}

// Close ends its connections.
func (c *Client) Close() error {
	var errs []error
	for _, it := range c.daemons {
		it.isClosed.Store(true)
		if conn, ok := it.conn.(io.Closer); ok {
			errs = append(errs, conn.Close())
		}
	}
	return errors.Join(errs...)
}

// Stub is the generated stub of one daemon, for admin calls. It sends the token.
func (c *Client) Stub() pb.LimiterClient {
	return pb.NewLimiterClient(cmp.Or(c.pick(0), c.daemons[0]).conn)
}

// Allow decides one request, and counts it if it is allowed.
//
// If no daemon answers, it gives a [Decision] with Err set, and no error. An error is a mistake,
// such as [ErrUnauthorized] or [ErrNotFound], or else that of ctx.
func (c *Client) Allow(ctx context.Context, request Request) (Decision, error) {
	message, answer := request.message(request.MaxWait > 0), new(pb.AllowResponse)
	message.WithHeaders = request.WithHeaders
	how := sending{isRepeatable(message), request.MaxWait, &message.MaxWaitSec}
	if err := c.send(ctx, pb.Limiter_Allow_FullMethodName, message, answer, how); err != nil {
		return c.unanswered(err)
	}
	return decision(answer), nil
}

// AllowAll decides up to 1,000 requests as one: all are counted, or none. It waits for the longest
// MaxWait among them.
func (c *Client) AllowAll(ctx context.Context, requests ...Request) (Batch, error) {
	return c.batch(ctx, requests, true)
}

// AllowEach decides up to 1,000 requests in order. One that is bad is denied, with a Message.
func (c *Client) AllowEach(ctx context.Context, requests ...Request) (Batch, error) {
	return c.batch(ctx, requests, false)
}

// AllowStream answers each request in order. It has no deadline, and ends with an error if the
// stream breaks. It reads requests on a goroutine of its own.
func (c *Client) AllowStream(ctx context.Context, requests iter.Seq[Request]) iter.Seq2[Decision, error] {
	return func(yield func(Decision, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		daemon := cmp.Or(c.pick(c.turns.Add(1)), c.daemons[0])
		stream, err := pb.NewLimiterClient(daemon.conn).AllowStream(ctx)
		if err != nil {
			yield(Decision{}, fromStatus(ctx, daemon.address, err))
			return
		}
		go func() {
			defer stream.CloseSend()
			for request := range requests {
				// The cause of a failure comes from Recv.
				if stream.Send(request.message(false)) != nil {
					return
				}
			}
		}()
		for {
			answer, err := stream.Recv()
			if err != nil && err != io.EOF {
				yield(Decision{}, fromStatus(ctx, daemon.address, err))
			}
			if err != nil || !yield(decision(answer), nil) {
				return
			}
		}
	}
}

// Charge counts a cost, even past the limit. Give it an ID to try again after [ErrUnavailable].
func (c *Client) Charge(ctx context.Context, usage Usage) (Balance, error) {
	answer := new(pb.ChargeResponse)
	err := c.send(ctx, pb.Limiter_Charge_FullMethodName, usage.charge(), answer, repeatable)
	return charged(answer), err
}

// Refund gives usage back.
func (c *Client) Refund(ctx context.Context, usage Usage) (Balance, error) {
	answer := new(pb.RefundResponse)
	err := c.send(ctx, pb.Limiter_Refund_FullMethodName, usage.refund(), answer, repeatable)
	return refunded(answer), err
}

// Settle applies all of the charges and refunds, or none.
func (c *Client) Settle(ctx context.Context, charges, refunds []Usage) (Settled, error) {
	message := &pb.SettleRequest{Charges: each(charges, Usage.charge), Refunds: each(refunds, Usage.refund)}
	answer := new(pb.SettleResponse)
	err := c.send(ctx, pb.Limiter_Settle_FullMethodName, message, answer, repeatable)
	return Settled{each(answer.Charges, charged), each(answer.Refunds, refunded)}, err
}

// Credit adds to a key's credit, or takes from it, once for each id. It is an admin call.
func (c *Client) Credit(ctx context.Context, policy, key string, amount int64, id string) (Credited, error) {
	message := &pb.CreditRequest{Policy: policy, Key: text(key), Amount: amount, RequestId: cmp.Or(id, rand.Text())}
	answer := new(pb.CreditResponse)
	err := c.send(ctx, pb.Limiter_Credit_FullMethodName, message, answer, repeatable)
	return Credited{answer.GetCredit(), answer.GetRemaining(), answer.Duplicate}, err
}

// BackOff blocks a key for up to an hour, as when the service that it stands for has answered 429.
func (c *Client) BackOff(ctx context.Context, policy, key string, length time.Duration) error {
	message := &pb.BackOffRequest{Policy: policy, Key: text(key), ForSec: length.Seconds()}
	return c.send(ctx, pb.Limiter_BackOff_FullMethodName, message, new(pb.BackOffResponse), repeatable)
}

// Renew gives how long the lease of a request now lasts, or 0 if it has ended. A [Lease] does this
// by itself.
func (c *Client) Renew(ctx context.Context, request Request, leaseID string) (time.Duration, error) {
	message := &pb.RenewRequest{Policy: request.Policy, Key: text(request.Key), Tier: request.Tier, LeaseId: leaseID}
	answer := new(pb.RenewResponse)
	err := c.send(ctx, pb.Limiter_Renew_FullMethodName, message, answer, repeatable)
	return duration(answer.LeaseSec), err
}

// Release ends the lease of a request. It is false if that had ended already.
func (c *Client) Release(ctx context.Context, request Request, leaseID string) (bool, error) {
	message := &pb.ReleaseRequest{Policy: request.Policy, Key: text(request.Key), LeaseId: leaseID}
	answer := new(pb.ReleaseResponse)
	err := c.send(ctx, pb.Limiter_Release_FullMethodName, message, answer, repeatable)
	return answer.GetReleased(), err
}

// ResetKey makes a key the same as a new one, but for its credit and its past periods.
func (c *Client) ResetKey(ctx context.Context, policy, key string) error {
	message := &pb.ResetKeyRequest{Policy: policy, Key: text(key)}
	return c.send(ctx, pb.Limiter_ResetKey_FullMethodName, message, new(pb.ResetKeyResponse), sending{})
}

// GetKey shows how the key of a request stands, and changes nothing.
func (c *Client) GetKey(ctx context.Context, request Request) (KeyState, error) {
	it, answer := request.message(false), new(pb.GetKeyResponse)
	message := &pb.GetKeyRequest{Policy: it.Policy, Key: it.Key, Tier: it.Tier, Options: it.Options, NowSec: it.NowSec}
	err := c.send(ctx, pb.Limiter_GetKey_FullMethodName, message, answer, repeatable)
	return keyState(answer), err
}

// ListStrategies gives the description of each strategy, by its name.
func (c *Client) ListStrategies(ctx context.Context) (map[string]string, error) {
	answer, all := new(pb.ListStrategiesResponse), map[string]string{}
	err := c.send(ctx, pb.Limiter_ListStrategies_FullMethodName, new(pb.ListStrategiesRequest), answer, repeatable)
	for _, it := range answer.Strategies {
		all[it.Name] = it.Description
	}
	return all, err
}

func (c *Client) batch(ctx context.Context, requests []Request, asOne bool) (Batch, error) {
	message, answer := &pb.AllowBatchRequest{AllOrNothing: asOne}, new(pb.AllowBatchResponse)
	how := sending{isRepeatable: true, maxWaitSec: &message.MaxWaitSec}
	for _, it := range requests {
		how.maxWait, message.WithHeaders = max(how.maxWait, it.MaxWait), message.WithHeaders || it.WithHeaders
	}
	for _, it := range requests {
		item := it.message(how.maxWait > 0)
		message.Requests, how.isRepeatable = append(message.Requests, item), how.isRepeatable && isRepeatable(item)
	}
	if err := c.send(ctx, pb.Limiter_AllowBatch_FullMethodName, message, answer, how); err != nil {
		verdict, err := c.unanswered(err)
		decisions := each(requests, func(Request) Decision { return verdict })
		return Batch{Allowed: verdict.Allowed, Decisions: decisions, Err: verdict.Err}, err
	}
	return batch(answer, asOne)
}

func (c *Client) unanswered(err error) (Decision, error) {
	if !errors.Is(err, ErrUnavailable) {
		return Decision{}, err
	}
	c.logFailure(err)
	return Decision{Allowed: !c.config.FailClosed, Reason: "unavailable", Degraded: true, Err: err}, nil
}

package limiterd

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// Limit says what to ask for an HTTP request: its key, policy, cost and so on. With no key, the
// request is limited by its peer's address. If it gives nil, this limit leaves the request alone.
type Limit func(*http.Request) *Request

// ByHeader is a [Limit] whose key is a header, which your own authentication must have checked.
func ByHeader(policy, name string) Limit {
	return func(r *http.Request) *Request { return &Request{Policy: policy, Key: r.Header.Get(name)} }
}

// GRPCLimit is as [Limit], for a call of this full method name.
type GRPCLimit func(ctx context.Context, method string) *Request

// Middleware asks before each request, and answers 429 if that is denied. Of several limits, all
// are counted or none. Any leases are held until the handler returns.
func (c *Client) Middleware(limits ...Limit) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			asked := each(limits, func(it Limit) *Request { return it(r) })
			verdict := c.admit(r.Context(), asked, r.RemoteAddr)
			defer verdict.release()
			for name, value := range verdict.headers {
				w.Header().Set(name, value)
			}
			if verdict.refusal != 0 {
				w.WriteHeader(verdict.refusal)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
}

// UnaryInterceptor is as [Client.Middleware], and answers RESOURCE_EXHAUSTED.
func (c *Client) UnaryInterceptor(limits ...GRPCLimit) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, message any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		release, err := c.admitCall(ctx, info.FullMethod, limits)
		defer release()
		if err != nil {
			return nil, err
		}
		return next(ctx, message)
	}
}

// StreamInterceptor is as [Client.UnaryInterceptor]. It asks once, when a stream opens.
func (c *Client) StreamInterceptor(limits ...GRPCLimit) grpc.StreamServerInterceptor {
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		release, err := c.admitCall(stream.Context(), info.FullMethod, limits)
		defer release()
		if err != nil {
			return err
		}
		return next(server, stream)
	}
}

// ClientAddress is a key by the client's address, which the client cannot forge.
//
// X-Forwarded-For is read from its end, and only as far as it was written by trustedProxies. A Unix
// socket counts as 127.0.0.1.
func ClientAddress(r *http.Request, trustedProxies ...netip.Prefix) string {
	address := peerAddress(r.RemoteAddr)
	hops := strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")
	for _, hop := range slices.Backward(hops) {
		earlier := parseAddress(hop)
		isTrusted := slices.ContainsFunc(trustedProxies, func(it netip.Prefix) bool { return it.Contains(address) })
		if !isTrusted || !earlier.IsValid() {
			break
		}
		address = earlier
	}
	return address.String()
}

func parseAddress(given string) netip.Addr {
	given = strings.TrimSpace(given)
	address, err := netip.ParseAddr(strings.Trim(given, "[]"))
	if err != nil {
		withPort, _ := netip.ParseAddrPort(given)
		address = withPort.Addr()
	}
	return address.Unmap().WithZone("")
}

func peerAddress(given string) netip.Addr {
	if address := parseAddress(given); address.IsValid() {
		return address
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// verdict is what becomes of one request. Its zero value lets that by.
type verdict struct {
	// refusal is an HTTP status.
	refusal int
	headers map[string]string
	leases  []*Lease
}

func (v verdict) release() {
	for _, it := range v.leases {
		it.Release()
	}
}

func (c *Client) admit(ctx context.Context, asked []*Request, peer string) (v verdict) {
	var requests []Request
	for _, it := range asked {
		if it != nil {
			request := *it
			if request.WithHeaders = true; request.Key == "" {
				request.Key = peerAddress(peer).String()
			}
			requests = append(requests, request)
		}
	}
	if requests == nil {
		return v
	}
	// A call that is cut short may hold a lease, so only one that waits follows a caller who hangs up.
	call, askedAt := ctx, time.Now()
	if !slices.ContainsFunc(requests, func(it Request) bool { return it.MaxWait > 0 }) {
		call = context.WithoutCancel(ctx)
	}
	batch, err := c.AllowAll(call, requests...)
	v.headers = batch.Headers
	for place, it := range batch.Decisions {
		if it.LeaseID != "" {
			v.leases = append(v.leases, c.hold(ctx, requests[place], it, askedAt))
		}
	}
	switch {
	// Neither hanging up nor a key that is too long may be a way round the limit.
	case sleep(ctx, batch.Delay) != nil, errors.Is(err, context.DeadlineExceeded):
		v.refusal = http.StatusBadRequest
	case errors.Is(err, ErrInvalidArgument):
		c.log("refusing a request", err)
		v.refusal = http.StatusBadRequest
	case err != nil || batch.Err != nil:
		if err != nil {
			c.logFailure(err)
		}
		if c.config.FailClosed {
			v.refusal = http.StatusServiceUnavailable
		}
	case !batch.Allowed:
		v.refusal = http.StatusTooManyRequests
	}
	return v
}

var refusals = map[int]error{
	http.StatusBadRequest:         status.Error(codes.InvalidArgument, "the rate limiter refused the call's key"),
	http.StatusTooManyRequests:    status.Error(codes.ResourceExhausted, "rate limited"),
	http.StatusServiceUnavailable: status.Error(codes.Unavailable, "the rate limiter is down"),
}

func (c *Client) admitCall(ctx context.Context, method string, limits []GRPCLimit) (release func(), err error) {
	from := ""
	if it, ok := peer.FromContext(ctx); ok {
		from = it.Addr.String()
	}
	verdict := c.admit(ctx, each(limits, func(it GRPCLimit) *Request { return it(ctx, method) }), from)
	// It fails only if another interceptor has sent the headers.
	_ = grpc.SetHeader(ctx, metadata.New(verdict.headers))
	return verdict.release, refusals[verdict.refusal]
}

package limiterdtest

import (
	"context"
	"math"
	"path"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"limiterd"
	pb "limiterd/gen/limiter/v1"
)

// Call is a call, or one item of a batch or a settlement. Its Method is as in the proto.
type Call struct {
	Method, Key, Policy string
	Cost                uint64
	Tier                string
}

// Fake needs no daemon. Its zero value allows everything, and keeps its calls.
type Fake struct {
	mutex   sync.Mutex
	calls   []Call
	code    codes.Code
	denials map[string]*denial
}

type denial struct {
	after      int
	retryAfter time.Duration
}

// Client gives a client of the fake. For other settings, give it as the Conn of a [limiterd.Config].
func (f *Fake) Client() *limiterd.Client {
	// It can fail only to dial.
	client, _ := limiterd.New(limiterd.Config{Conn: f})
	return client
}

// Deny denies key once it has been asked about after more times.
func (f *Fake) Deny(key string, after int, retryAfter time.Duration) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.denials == nil {
		f.denials = map[string]*denial{}
	}
	f.denials[key] = &denial{after, retryAfter}
}

// Fail ends every call with this code, until it is given codes.OK. codes.Unavailable is an outage.
func (f *Fake) Fail(code codes.Code) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.code = code
}

// Calls gives those so far, oldest first.
func (f *Fake) Calls() []Call {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return slices.Clone(f.calls)
}

// Invoke implements [grpc.ClientConnInterface].
func (f *Fake) Invoke(_ context.Context, method string, message, answer any, _ ...grpc.CallOption) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	switch message := message.(type) {
	case *pb.AllowRequest:
		proto.Merge(answer.(*pb.AllowResponse), f.decide(message))
	case *pb.AllowBatchRequest:
		batch := answer.(*pb.AllowBatchResponse)
		batch.Allowed = new(true)
		for _, it := range message.Requests {
			verdict := f.decide(it)
			if batch.Responses = append(batch.Responses, verdict); !verdict.GetAllowed() {
				batch.Allowed, batch.RetryAfterSec, batch.Headers = verdict.Allowed, verdict.RetryAfterSec, verdict.Headers
			}
		}
	case *pb.SettleRequest:
		settled := answer.(*pb.SettleResponse)
		for _, it := range message.Charges {
			f.record("Charge", it)
			settled.Charges = append(settled.Charges, new(pb.ChargeResponse))
		}
		for _, it := range message.Refunds {
			f.record("Refund", it)
			settled.Refunds = append(settled.Refunds, new(pb.RefundResponse))
		}
	default:
		f.record(path.Base(method), message)
	}
	return status.Error(f.code, "the fake was told to fail")
}

// NewStream implements [grpc.ClientConnInterface]. Streams need a real [Daemon].
func (f *Fake) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, status.Error(codes.Unimplemented, "the fake has no streams")
}

func (f *Fake) record(method string, message any) {
	call := Call{Method: method}
	if it, ok := message.(interface {
		GetKey() string
		GetPolicy() string
	}); ok {
		call.Key, call.Policy = it.GetKey(), it.GetPolicy()
	}
	if it, ok := message.(interface {
		GetCost() uint64
		GetTier() string
	}); ok {
		call.Cost, call.Tier = it.GetCost(), it.GetTier()
	}
	f.calls = append(f.calls, call)
}

func (f *Fake) decide(request *pb.AllowRequest) *pb.AllowResponse {
	f.record("Allow", request)
	it := f.denials[request.Key]
	if it != nil {
		it.after--
	}
	if it == nil || it.after >= 0 {
		return &pb.AllowResponse{Allowed: new(true)}
	}
	wait := it.retryAfter.Seconds()
	headers := map[string]string{"retry-after": strconv.Itoa(int(math.Ceil(wait)))}
	return &pb.AllowResponse{Allowed: new(false), Reason: pb.Reason_REASON_OVER_LIMIT, RetryAfterSec: &wait, Headers: headers}
}

package limiterd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Test for these with [errors.Is].
var (
	// ErrUnavailable means that no daemon answered in time. The call may have counted.
	ErrUnavailable = errors.New("limiterd is unavailable")
	// ErrUnauthorized means that the token is missing or wrong, or the call is outside its role or scope.
	ErrUnauthorized = errors.New("limiterd refused the token")
	// ErrNotFound means that there is no such policy.
	ErrNotFound = errors.New("limiterd has no such policy")
	// ErrInvalidArgument means that a field is outside what is accepted, as a key that is empty or too long.
	ErrInvalidArgument = errors.New("limiterd refused a field")
	// ErrLeaseLost is the cause of a [Lease]'s context, once that has ended or could not be renewed.
	ErrLeaseLost = errors.New("the lease is lost")

	errRefused = errors.New("limiterd refused the call")
)

// RateLimitedError means that a lease or an outgoing request was denied.
type RateLimitedError struct {
	Decision Decision
}

func (e *RateLimitedError) Error() string {
	return "denied by limiterd: " + e.Decision.Reason
}

var kinds = map[codes.Code]error{
	codes.Unauthenticated:    ErrUnauthorized,
	codes.PermissionDenied:   ErrUnauthorized,
	codes.NotFound:           ErrNotFound,
	codes.InvalidArgument:    ErrInvalidArgument,
	codes.OutOfRange:         ErrInvalidArgument,
	codes.FailedPrecondition: errRefused,
	codes.ResourceExhausted:  errRefused,
	codes.Unimplemented:      errRefused,
}

// fromStatus takes any other code for a broken connection. A caller that has given up gets its own
// error, so that hanging up is never a way to fail open.
func fromStatus(ctx context.Context, address string, err error) error {
	if deadline, ok := ctx.Deadline(); ctx.Err() != nil || ok && time.Now().After(deadline) {
		return cmp.Or(ctx.Err(), context.DeadlineExceeded)
	}
	return fmt.Errorf("%w: %s: %w", cmp.Or(kinds[status.Code(err)], ErrUnavailable), address, err)
}

// log tells of each kind once a second at most, since it can come with every request.
func (c *Client) log(consequence string, err error) {
	now, kind := time.Now(), fmt.Sprint(consequence, errors.Is(err, ErrUnavailable))
	if last, ok := c.loggedAt.Load(kind); !ok || now.Sub(last.(time.Time)) >= time.Second {
		c.loggedAt.Store(kind, now)
		cmp.Or(c.config.Logger, slog.Default()).Error("limiterd: "+consequence, "error", err)
	}
}

func (c *Client) logFailure(err error) {
	if c.config.FailClosed {
		c.log("refusing without a verdict", err)
	} else {
		c.log("allowing without a verdict", err)
	}
}

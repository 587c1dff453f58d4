package limiterd

import (
	"cmp"
	"context"
	"crypto/rand"
	"sync"
	"time"
)

const retryAfter = 100 * time.Millisecond

// Lease is a permit that is held until it is released.
type Lease struct {
	Decision Decision
	ctx      context.Context
	release  func()
}

// Acquire takes a permit, or else gives a [*RateLimitedError]. It waits out any pacing delay. Under
// concurrency, it renews the lease until that is released, so defer [Lease.Release].
func (c *Client) Acquire(ctx context.Context, request Request) (*Lease, error) {
	// By the id, a lease whose answer is lost is found again.
	request.ID = cmp.Or(request.ID, rand.Text())
	askedAt := time.Now()
	decision, err := c.Allow(ctx, request)
	if err != nil {
		return nil, err
	}
	if !decision.Allowed {
		return nil, &RateLimitedError{decision}
	}
	lease := c.hold(ctx, request, decision, askedAt)
	if err := sleep(ctx, decision.Delay); err != nil {
		lease.Release()
		return nil, err
	}
	return lease, nil
}

// Context is for the work that the lease covers. It ends with the context of [Client.Acquire], and
// with the cause [ErrLeaseLost] when the lease's place may be another's.
func (l *Lease) Context() context.Context {
	return l.ctx
}

// Release frees its place. If that fails, it logs why, and the lease runs out by itself.
func (l *Lease) Release() {
	l.release()
}

func (c *Client) hold(ctx context.Context, request Request, decision Decision, askedAt time.Time) *Lease {
	work, endWork := context.WithCancelCause(ctx)
	// Work can outlast its context, so only Release ends the renewals.
	ctx = context.WithoutCancel(ctx)
	held, stopRenewing := context.WithCancel(ctx)
	if decision.LeaseID != "" {
		go func() {
			c.renewUntilLost(held, request, decision, askedAt.Add(decision.Waited))
			endWork(ErrLeaseLost)
		}()
	}
	return &Lease{decision, work, sync.OnceFunc(func() {
		endWork(nil)
		stopRenewing()
		if decision.LeaseID == "" {
			return
		}
		if _, err := c.Release(ctx, request, decision.LeaseID); err != nil {
			c.log("leaving a lease to run out", err)
		}
	})}
}

func (c *Client) renewUntilLost(ctx context.Context, request Request, decision Decision, began time.Time) {
	due, endsAt := began.Add(decision.Window/3), began.Add(decision.Window)
	// A repeat's lease dates from the first call.
	if decision.Duplicate {
		due = began
	}
	for sleep(ctx, time.Until(due)) == nil {
		askedAt := time.Now()
		inTime, cancel := context.WithDeadline(ctx, endsAt)
		lasts, err := c.Renew(inTime, request, decision.LeaseID)
		cancel()
		if due = time.Now().Add(retryAfter); err == nil {
			due, endsAt = askedAt.Add(lasts/3), askedAt.Add(lasts)
		}
		if !due.Before(endsAt) {
			return
		}
	}
}

package limiterd

import "time"

// Request is what to ask about a key.
type Request struct {
	Key string
	// Policy is the default one if it is empty.
	Policy string
	// Cost is 1 if it is 0. To look at a key, use DryRun or [Client.GetKey].
	Cost     uint64
	Tier     string
	Priority string
	// Options are a calendar's timeZone or anchor, from your own records.
	Options map[string]string
	// ID makes it count once however often it is sent, so it is resent if its daemon fails.
	ID string
	// MaxWait is how long to wait for a turn. It is added to the deadline.
	MaxWait time.Duration
	// DryRun gets the answer and counts nothing.
	DryRun bool
	// WithHeaders asks for the Headers of the [Decision], or of its [Batch].
	WithHeaders bool
	// Now is the time to decide at, in place of the daemon's clock.
	Now time.Time
}

// Usage is a cost to charge or refund. Its fields are as in a [Request].
type Usage struct {
	Key    string
	Policy string
	// Cost is taken as it is, so 0 changes nothing.
	Cost    uint64
	Tier    string
	Options map[string]string
	ID      string
	Now     time.Time
	// ChargedAt is the DecidedAt of what is refunded. Without it, that is the newest usage.
	ChargedAt time.Time
}

// Standing is how a key stands.
type Standing struct {
	Limit      uint64
	Remaining  uint64
	Used       uint64
	Credit     uint64
	ResetAfter time.Duration
	DecidedAt  time.Time
	Tier       string
}

// Decision is a verdict.
type Decision struct {
	Standing
	Allowed bool
	// Reason is why it was denied, or would have been under a shadow policy: "over_limit",
	// "blocked" and so on. It is "unavailable" if no daemon answered.
	Reason  string
	Message string
	Window  time.Duration
	// Crossed has the thresholds that this request took the key to or past, as percentages.
	Crossed []uint32
	// RetryAfter is when the same request will be allowed, or 0 if waiting does not help.
	RetryAfter time.Duration
	// Delay is how long to wait before going ahead, under a pacing strategy.
	Delay     time.Duration
	Waited    time.Duration
	LeaseID   string
	Duplicate bool
	Exempt    bool
	Estimated bool
	// Degraded means that it was decided without the usual state, by a daemon or by this client.
	Degraded bool
	Headers  map[string]string
	// Err is set if no daemon answered. Allowed then follows the client's FailClosed.
	Err error
}

// Batch has the verdicts of several requests. Its fields are as in a [Decision].
type Batch struct {
	// Allowed is whether all are.
	Allowed    bool
	Decisions  []Decision
	RetryAfter time.Duration
	Delay      time.Duration
	Headers    map[string]string
	Err        error
}

// Balance is a key after a charge or a refund.
type Balance struct {
	Standing
	Crossed   []uint32
	Duplicate bool
	Degraded  bool
}

// Settled has a balance for each charge and refund, in order.
type Settled struct {
	Charges, Refunds []Balance
}

// Credited is a key after a credit.
type Credited struct {
	Credit    uint64
	Remaining uint64
	Duplicate bool
}

// KeyState is what [Client.GetKey] shows.
type KeyState struct {
	Standing
	Strategy string
	// Source is where its limit comes from: "policy", "tier" or "override".
	Source     string
	RetryAfter time.Duration
	Periods    []Period
	Degraded   bool
}

// Period is what a key used in a period that has ended.
type Period struct {
	StartsAt, EndsAt time.Time
	Used, CreditUsed uint64
	Tier             string
}

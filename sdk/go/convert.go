package limiterd

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"math"
	"strings"
	"time"

	pb "limiterd/gen/limiter/v1"
)

const mostBytes = 1024

// text makes what gRPC can carry, since a failure to send must not be a way round the limit. What
// was too long still is.
func text(given string) string {
	valid := strings.ToValidUTF8(given, "\uFFFD")
	if len(valid) > mostBytes {
		return strings.Repeat("x", mostBytes+1)
	}
	return valid
}

func (r Request) message(needsID bool) *pb.AllowRequest {
	if needsID && r.ID == "" {
		r.ID = rand.Text()
	}
	return &pb.AllowRequest{
		Key: text(r.Key), Policy: text(r.Policy), Cost: new(cmp.Or(r.Cost, 1)), Tier: text(r.Tier),
		Priority: text(r.Priority), Options: r.Options, RequestId: text(r.ID), DryRun: r.DryRun,
		NowSec: seconds(r.Now),
	}
}

func isRepeatable(message *pb.AllowRequest) bool {
	return message.RequestId != "" || message.DryRun
}

func (u Usage) charge() *pb.ChargeRequest {
	return &pb.ChargeRequest{
		Key: text(u.Key), Policy: u.Policy, Cost: &u.Cost, Tier: text(u.Tier), Options: u.Options,
		RequestId: cmp.Or(u.ID, rand.Text()), NowSec: seconds(u.Now),
	}
}

func (u Usage) refund() *pb.RefundRequest {
	it := u.charge()
	return &pb.RefundRequest{
		Key: it.Key, Policy: it.Policy, Cost: it.Cost, Tier: it.Tier, Options: it.Options,
		RequestId: it.RequestId, NowSec: it.NowSec, ChargedAtSec: seconds(u.ChargedAt),
	}
}

func seconds(moment time.Time) *float64 {
	if moment.IsZero() {
		return nil
	}
	return new(float64(moment.UnixMicro()) / 1e6)
}

func duration(seconds float64) time.Duration {
	return time.Duration(min(math.Round(seconds*1e6), math.MaxInt64/2000)) * time.Microsecond
}

func moment(seconds float64) time.Time {
	return time.UnixMicro(int64(math.Round(seconds * 1e6)))
}

func each[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for place, it := range items {
		converted[place] = convert(it)
	}
	return converted
}

func standing(it interface {
	GetLimit() uint64
	GetRemaining() uint64
	GetUsed() uint64
	GetCredit() uint64
	GetResetAfterSec() float64
	GetDecidedAtSec() float64
	GetTier() string
}) Standing {
	return Standing{
		Limit: it.GetLimit(), Remaining: it.GetRemaining(), Used: it.GetUsed(), Credit: it.GetCredit(),
		ResetAfter: duration(it.GetResetAfterSec()), DecidedAt: moment(it.GetDecidedAtSec()), Tier: it.GetTier(),
	}
}

func decision(it *pb.AllowResponse) Decision {
	reason := ""
	if it.Reason != pb.Reason_REASON_UNSPECIFIED {
		reason = strings.ToLower(strings.TrimPrefix(cmp.Or(pb.Reason_name[int32(it.Reason)], "other"), "REASON_"))
	}
	return Decision{
		Standing: standing(it), Allowed: it.GetAllowed(), Reason: reason, Message: it.Message,
		Window: duration(it.WindowSec), Crossed: it.Crossed, RetryAfter: duration(it.GetRetryAfterSec()),
		Delay: duration(it.DelaySec), Waited: duration(it.WaitedSec), LeaseID: it.LeaseId, Duplicate: it.Duplicate,
		Exempt: it.Exempt, Estimated: it.Estimated, Degraded: it.Degraded, Headers: it.Headers,
	}
}

func batch(answer *pb.AllowBatchResponse, asOne bool) (Batch, error) {
	for _, it := range answer.Responses {
		if asOne && it.Reason == pb.Reason_REASON_INVALID {
			return Batch{}, fmt.Errorf("%w: %s", ErrInvalidArgument, it.Message)
		} else if asOne && it.Reason == pb.Reason_REASON_UNKNOWN_POLICY {
			return Batch{}, fmt.Errorf("%w: %s", ErrNotFound, it.Message)
		}
	}
	return Batch{
		Allowed: answer.GetAllowed(), Decisions: each(answer.Responses, decision), Headers: answer.Headers,
		RetryAfter: duration(answer.GetRetryAfterSec()), Delay: duration(answer.DelaySec),
	}, nil
}

func charged(it *pb.ChargeResponse) Balance {
	return Balance{Standing: standing(it), Crossed: it.Crossed, Duplicate: it.Duplicate, Degraded: it.Degraded}
}

func refunded(it *pb.RefundResponse) Balance {
	return Balance{Standing: standing(it), Duplicate: it.Duplicate, Degraded: it.Degraded}
}

func keyState(it *pb.GetKeyResponse) KeyState {
	periods := each(it.Periods, func(past *pb.Period) Period {
		return Period{moment(past.StartsAtSec), moment(past.EndsAtSec), past.GetUsed(), past.CreditUsed, past.Tier}
	})
	return KeyState{
		Standing: standing(it), Strategy: it.Strategy, Source: it.Source,
		RetryAfter: duration(it.GetRetryAfterSec()), Periods: periods, Degraded: it.Degraded,
	}
}

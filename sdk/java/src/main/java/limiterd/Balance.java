package limiterd;

import java.time.Duration;
import java.time.Instant;
import java.util.List;
import limiterd.limiter.v1.ChargeResponse;
import limiterd.limiter.v1.RefundResponse;

/** A key after a charge or a refund. Its fields are as in a {@link Decision}. */
public record Balance(
    long limit,
    long remaining,
    long used,
    long credit,
    List<Integer> crossed,
    Duration resetAfter,
    Instant decidedAt,
    boolean duplicate,
    boolean degraded) {

  static Balance of(ChargeResponse it) {
    return new Balance(
        it.getLimit(),
        it.getRemaining(),
        it.getUsed(),
        it.getCredit(),
        it.getCrossedList(),
        Times.duration(it.getResetAfterSec()),
        Times.instant(it.getDecidedAtSec()),
        it.getDuplicate(),
        it.getDegraded());
  }

  static Balance of(RefundResponse it) {
    return new Balance(
        it.getLimit(),
        it.getRemaining(),
        it.getUsed(),
        it.getCredit(),
        List.of(),
        Times.duration(it.getResetAfterSec()),
        Times.instant(it.getDecidedAtSec()),
        it.getDuplicate(),
        it.getDegraded());
  }
}

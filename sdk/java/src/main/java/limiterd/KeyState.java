package limiterd;

import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Optional;
import limiterd.limiter.v1.GetKeyResponse;

/**
 * How a key stands.
 *
 * @param source where its limit comes from: {@code policy}, {@code tier} or {@code override}
 */
public record KeyState(
    String strategy,
    String source,
    String tier,
    long limit,
    long remaining,
    long used,
    long credit,
    Optional<Duration> retryAfter,
    Duration resetAfter,
    List<Period> periods,
    boolean degraded) {

  /** What a key used in a period that has ended. */
  public record Period(Instant startsAt, Instant endsAt, long used, long creditUsed, String tier) {
    static Period of(limiterd.limiter.v1.Period it) {
      return new Period(
          Times.instant(it.getStartsAtSec()),
          Times.instant(it.getEndsAtSec()),
          it.getUsed(),
          it.getCreditUsed(),
          it.getTier());
    }
  }

  static KeyState of(GetKeyResponse key) {
    return new KeyState(
        key.getStrategy(),
        key.getSource(),
        key.getTier(),
        key.getLimit(),
        key.getRemaining(),
        key.getUsed(),
        key.getCredit(),
        Optional.of(Times.duration(key.getRetryAfterSec())).filter(it -> key.hasRetryAfterSec()),
        Times.duration(key.getResetAfterSec()),
        key.getPeriodsList().stream().map(Period::of).toList(),
        key.getDegraded());
  }
}

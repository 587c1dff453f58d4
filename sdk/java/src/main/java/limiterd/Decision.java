package limiterd;

import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import limiterd.limiter.v1.AllowResponse;
import limiterd.limiter.v1.Reason;

/**
 * A verdict.
 *
 * @param reason why it was denied, or would have been under a shadow policy: {@code over_limit},
 *     {@code blocked} and so on. It is {@code unavailable} if no daemon answered, or else empty.
 * @param crossed the thresholds that this request took the key to or past, as percentages
 * @param retryAfter when the same request will be allowed, if waiting helps
 * @param delay under a pacing strategy, how long to wait before going ahead
 * @param degraded it was decided without the usual state, by a daemon or else by this client
 * @param error set if no daemon answered. {@code allowed} is then whether the client fails open.
 */
public record Decision(
    boolean allowed,
    String reason,
    String message,
    long limit,
    Duration window,
    long remaining,
    long used,
    long credit,
    List<Integer> crossed,
    Optional<Duration> retryAfter,
    Duration resetAfter,
    Duration delay,
    Duration waited,
    Instant decidedAt,
    String tier,
    String leaseId,
    boolean duplicate,
    boolean exempt,
    boolean estimated,
    boolean degraded,
    Map<String, String> headers,
    Optional<LimiterException.Unavailable> error) {

  static Decision of(AllowResponse it) {
    return of(it, name(it.getReason()), null);
  }

  private static Decision of(AllowResponse it, String reason, LimiterException.Unavailable error) {
    return new Decision(
        it.getAllowed(),
        reason,
        it.getMessage(),
        it.getLimit(),
        Times.duration(it.getWindowSec()),
        it.getRemaining(),
        it.getUsed(),
        it.getCredit(),
        it.getCrossedList(),
        it.hasRetryAfterSec()
            ? Optional.of(Times.duration(it.getRetryAfterSec()))
            : Optional.empty(),
        Times.duration(it.getResetAfterSec()),
        Times.duration(it.getDelaySec()),
        Times.duration(it.getWaitedSec()),
        Times.instant(it.getDecidedAtSec()),
        it.getTier(),
        it.getLeaseId(),
        it.getDuplicate(),
        it.getExempt(),
        it.getEstimated(),
        it.getDegraded(),
        it.getHeadersMap(),
        Optional.ofNullable(error));
  }

  static Decision unanswered(boolean allowed, LimiterException.Unavailable error) {
    var empty = AllowResponse.newBuilder().setAllowed(allowed).setDegraded(true);
    return of(empty.build(), "unavailable", error);
  }

  private static String name(Reason reason) {
    return switch (reason) {
      case REASON_UNSPECIFIED -> "";
      case UNRECOGNIZED -> "other";
      default -> reason.name().substring("REASON_".length()).toLowerCase(Locale.ROOT);
    };
  }
}

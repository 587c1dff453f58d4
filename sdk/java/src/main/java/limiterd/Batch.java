package limiterd;

import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import limiterd.limiter.v1.AllowBatchResponse;
import limiterd.limiter.v1.AllowResponse;
import limiterd.limiter.v1.Reason;

/**
 * The verdicts of several requests. It is allowed if all are, and is else as a {@link Decision}.
 */
public record Batch(
    boolean allowed,
    List<Decision> decisions,
    Optional<Duration> retryAfter,
    Duration delay,
    Map<String, String> headers,
    Optional<LimiterException.Unavailable> error) {

  static Batch of(AllowBatchResponse answer, boolean asOne) {
    for (AllowResponse it : answer.getResponsesList()) {
      if (asOne && it.getReason() == Reason.REASON_INVALID) {
        throw new LimiterException.InvalidArgument(it.getMessage(), null);
      } else if (asOne && it.getReason() == Reason.REASON_UNKNOWN_POLICY) {
        throw new LimiterException.NotFound(it.getMessage(), null);
      }
    }
    return new Batch(
        answer.getAllowed(),
        answer.getResponsesList().stream().map(Decision::of).toList(),
        Optional.of(Times.duration(answer.getRetryAfterSec()))
            .filter(it -> answer.hasRetryAfterSec()),
        Times.duration(answer.getDelaySec()),
        answer.getHeadersMap(),
        Optional.empty());
  }

  static Batch unanswered(Decision each, int count) {
    var decisions = Collections.nCopies(count, each);
    return new Batch(
        each.allowed(), decisions, Optional.empty(), Duration.ZERO, Map.of(), each.error());
  }
}

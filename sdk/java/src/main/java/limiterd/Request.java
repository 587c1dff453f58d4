package limiterd;

import java.time.Duration;
import java.time.Instant;
import java.util.UUID;
import limiterd.limiter.v1.AllowRequest;
import limiterd.limiter.v1.ChargeRequest;
import limiterd.limiter.v1.RefundRequest;

/**
 * What to ask about a key, or to charge or refund it. It never changes: each method gives a copy.
 */
public final class Request {
  private static final int MOST_BYTES = 1024;

  final AllowRequest message;
  private final Instant chargedAt;

  private Request(AllowRequest.Builder message, Instant chargedAt) {
    this.message = message.build();
    this.chargedAt = chargedAt;
  }

  /** A cost of 1 under the default policy. */
  public static Request of(String key) {
    return new Request(AllowRequest.newBuilder().setKey(text(key)), null);
  }

  /** Under this policy. */
  public Request policy(String name) {
    return with(message.toBuilder().setPolicy(text(name)));
  }

  /** For this much. A cost of 0 reports the key as it stands. */
  public Request cost(long cost) {
    if (cost < 0) {
      throw new LimiterException.InvalidArgument("a cost cannot be " + cost, null);
    }
    return with(message.toBuilder().setCost(cost));
  }

  /** Under this tier of the policy. */
  public Request tier(String name) {
    return with(message.toBuilder().setTier(text(name)));
  }

  /** With this priority of the policy. */
  public Request priority(String name) {
    return with(message.toBuilder().setPriority(text(name)));
  }

  /** With a calendar's {@code timeZone} or {@code anchor}, from your own records. */
  public Request option(String name, String value) {
    return with(message.toBuilder().putOptions(name, value));
  }

  /** Makes it count once however often it is sent, so it is resent if its daemon fails. */
  public Request id(String id) {
    return with(message.toBuilder().setRequestId(id));
  }

  /** Waits this long for a turn. That is added to the deadline. */
  public Request maxWait(Duration time) {
    return with(message.toBuilder().setMaxWaitSec(Times.seconds(time)));
  }

  /** Gets the answer and counts nothing. */
  public Request dryRun() {
    return with(message.toBuilder().setDryRun(true));
  }

  /** Asks for the headers of the {@link Decision}, or of its {@link Batch}. */
  public Request withHeaders() {
    return with(message.toBuilder().setWithHeaders(true));
  }

  /** Decides at this time, in place of the daemon's clock. */
  public Request at(Instant now) {
    return with(message.toBuilder().setNowSec(Times.seconds(now)));
  }

  /** For a refund, the {@code decidedAt} of what is refunded. Else that is the newest usage. */
  public Request chargedAt(Instant time) {
    return new Request(message.toBuilder(), time);
  }

  Request orKey(String key) {
    return message.getKey().isEmpty() ? with(message.toBuilder().setKey(key)) : this;
  }

  Request identified() {
    return message.getRequestId().isEmpty() ? id(UUID.randomUUID().toString()) : this;
  }

  boolean isRepeatable() {
    return !message.getRequestId().isEmpty() || message.getDryRun();
  }

  ChargeRequest toCharge() {
    if (message.getDryRun()) {
      throw new LimiterException.InvalidArgument("a charge or a refund has no dry run", null);
    }
    var charge =
        ChargeRequest.newBuilder()
            .setKey(message.getKey())
            .setPolicy(message.getPolicy())
            .setCost(message.hasCost() ? message.getCost() : 1)
            .setTier(message.getTier())
            .putAllOptions(message.getOptionsMap())
            .setRequestId(identified().message.getRequestId());
    return (message.hasNowSec() ? charge.setNowSec(message.getNowSec()) : charge).build();
  }

  RefundRequest toRefund() {
    ChargeRequest it = toCharge();
    var refund =
        RefundRequest.newBuilder()
            .setKey(it.getKey())
            .setPolicy(it.getPolicy())
            .setCost(it.getCost())
            .setTier(it.getTier())
            .putAllOptions(it.getOptionsMap())
            .setRequestId(it.getRequestId());
    if (it.hasNowSec()) {
      refund.setNowSec(it.getNowSec());
    }
    return (chargedAt == null ? refund : refund.setChargedAtSec(Times.seconds(chargedAt))).build();
  }

  private Request with(AllowRequest.Builder changed) {
    return new Request(changed, chargedAt);
  }

  /** Null is as empty. What gRPC could not carry must not be a way round the limit. */
  private static String text(String given) {
    return given == null ? "" : given.substring(0, Math.min(given.length(), MOST_BYTES + 1));
  }
}

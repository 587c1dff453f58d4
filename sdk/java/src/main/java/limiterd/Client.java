package limiterd;

import static java.util.stream.Collectors.toMap;

import io.grpc.ManagedChannel;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import limiterd.limiter.v1.AllowBatchRequest;
import limiterd.limiter.v1.AllowRequest;
import limiterd.limiter.v1.BackOffRequest;
import limiterd.limiter.v1.CreditRequest;
import limiterd.limiter.v1.GetKeyRequest;
import limiterd.limiter.v1.LimiterGrpc;
import limiterd.limiter.v1.ListStrategiesRequest;
import limiterd.limiter.v1.ReleaseRequest;
import limiterd.limiter.v1.RenewRequest;
import limiterd.limiter.v1.ResetKeyRequest;
import limiterd.limiter.v1.SettleRequest;
import limiterd.limiter.v1.Strategy;

/** The client of limiterd, for all threads to share. Its calls throw a {@link LimiterException}. */
public final class Client implements AutoCloseable {
  final Daemons daemons;
  final boolean failsOpen;

  Client(Daemons daemons, boolean failsOpen) {
    this.daemons = daemons;
    this.failsOpen = failsOpen;
  }

  /** A client with the defaults, which include LIMITERD_ADDR and LIMITERD_TOKEN. */
  public static Client create() {
    return builder().build();
  }

  /** A client of this {@linkplain ClientBuilder#address address}. */
  public static Client create(String address) {
    return builder().address(address).build();
  }

  /** For other settings. */
  public static ClientBuilder builder() {
    return new ClientBuilder();
  }

  /** Decides one request, and counts it if it is allowed. If no daemon answers, it has an error. */
  public Decision allow(Request request) {
    double maxWait = request.message.getMaxWaitSec();
    Request it = maxWait > 0 ? request.identified() : request;
    try {
      return Decision.of(
          daemons.send(
              LimiterGrpc.getAllowMethod(),
              wait ->
                  wait == maxWait ? it.message : it.message.toBuilder().setMaxWaitSec(wait).build(),
              it.isRepeatable(),
              maxWait));
    } catch (LimiterException.Unavailable error) {
      return unanswered(error);
    }
  }

  /**
   * Decides up to 1,000 requests as one: all are counted, or none. It waits for the longest wait
   * among them.
   */
  public Batch allowAll(List<Request> requests) {
    return batch(requests, true);
  }

  /** Decides up to 1,000 requests in order. One that is bad is denied, with a message. */
  public Batch allowEach(List<Request> requests) {
    return batch(requests, false);
  }

  /** Opens a stream, which answers each request in order. */
  public DecisionStream allowStream() {
    return new DecisionStream(daemons.pick());
  }

  /**
   * Takes a permit, to hold in a try-with-resources block. It waits out any pacing delay. Under
   * concurrency, it renews the lease until the block ends.
   *
   * @throws LimiterException.RateLimited if it is denied
   */
  public Lease acquire(Request request) {
    long askedAt = System.nanoTime();
    // By the id, a lease whose answer is lost is found again.
    Decision decision = allow(request.identified());
    if (!decision.allowed()) {
      throw new LimiterException.RateLimited(decision);
    }
    Times.sleep(decision.delay());
    return new Lease(this, request, decision, askedAt);
  }

  /** Counts a cost, even past the limit. Give it an id to try again after a failure. */
  public Balance charge(Request request) {
    return Balance.of(daemons.send(LimiterGrpc.getChargeMethod(), request.toCharge()));
  }

  /** Gives usage back. */
  public Balance refund(Request request) {
    return Balance.of(daemons.send(LimiterGrpc.getRefundMethod(), request.toRefund()));
  }

  /** Applies all of the charges and refunds, or none. */
  public Settled settle(List<Request> charges, List<Request> refunds) {
    var message = SettleRequest.newBuilder();
    charges.forEach(it -> message.addCharges(it.toCharge()));
    refunds.forEach(it -> message.addRefunds(it.toRefund()));
    var answer = daemons.send(LimiterGrpc.getSettleMethod(), message.build());
    return new Settled(
        answer.getChargesList().stream().map(Balance::of).toList(),
        answer.getRefundsList().stream().map(Balance::of).toList());
  }

  /** Adds to a key's credit, or takes from it, once for each id. It is an admin call. */
  public Credited credit(Request request, long amount) {
    AllowRequest it = request.identified().message;
    var message =
        CreditRequest.newBuilder()
            .setPolicy(it.getPolicy())
            .setKey(it.getKey())
            .setAmount(amount)
            .setRequestId(it.getRequestId());
    var answer = daemons.send(LimiterGrpc.getCreditMethod(), message.build());
    return new Credited(answer.getCredit(), answer.getRemaining(), answer.getDuplicate());
  }

  /** Blocks a key for up to an hour, as when the service that it stands for has answered 429. */
  public void backOff(Request request, Duration time) {
    AllowRequest it = request.message;
    var message = BackOffRequest.newBuilder().setPolicy(it.getPolicy()).setKey(it.getKey());
    daemons.send(LimiterGrpc.getBackOffMethod(), message.setForSec(Times.seconds(time)).build());
  }

  /** Gives how long a lease now lasts, unless it has ended. A {@link Lease} does this by itself. */
  public Optional<Duration> renew(Request request, String leaseId) {
    AllowRequest it = request.message;
    var message =
        RenewRequest.newBuilder()
            .setPolicy(it.getPolicy())
            .setKey(it.getKey())
            .setTier(it.getTier());
    var answer = daemons.send(LimiterGrpc.getRenewMethod(), message.setLeaseId(leaseId).build());
    return Optional.of(Times.duration(answer.getLeaseSec())).filter(time -> answer.getRenewed());
  }

  /** Ends a lease. It is false if that had ended already. */
  public boolean release(Request request, String leaseId) {
    AllowRequest it = request.message;
    var message = ReleaseRequest.newBuilder().setPolicy(it.getPolicy()).setKey(it.getKey());
    return daemons
        .send(LimiterGrpc.getReleaseMethod(), message.setLeaseId(leaseId).build())
        .getReleased();
  }

  /** Makes a key the same as a new one, but for its credit and its past periods. */
  public void resetKey(Request request) {
    AllowRequest it = request.message;
    var message = ResetKeyRequest.newBuilder().setPolicy(it.getPolicy()).setKey(it.getKey());
    daemons.send(LimiterGrpc.getResetKeyMethod(), wait -> message.build(), false, 0);
  }

  /** Shows how a key stands, and changes nothing. */
  public KeyState getKey(Request request) {
    AllowRequest it = request.message;
    var message =
        GetKeyRequest.newBuilder()
            .setPolicy(it.getPolicy())
            .setKey(it.getKey())
            .setTier(it.getTier())
            .putAllOptions(it.getOptionsMap());
    if (it.hasNowSec()) {
      message.setNowSec(it.getNowSec());
    }
    return KeyState.of(daemons.send(LimiterGrpc.getGetKeyMethod(), message.build()));
  }

  /** The description of each strategy, by its name. */
  public Map<String, String> listStrategies() {
    var answer =
        daemons.send(
            LimiterGrpc.getListStrategiesMethod(), ListStrategiesRequest.getDefaultInstance());
    return answer.getStrategiesList().stream()
        .collect(toMap(Strategy::getName, Strategy::getDescription));
  }

  /** The generated stub of one daemon, for admin calls. It sends the token. */
  public LimiterGrpc.LimiterBlockingStub stub() {
    return LimiterGrpc.newBlockingStub(daemons.pick().channel);
  }

  @Override
  public void close() {
    for (var it : daemons.all) {
      if (it.transport instanceof ManagedChannel channel) {
        channel.shutdown();
      }
    }
  }

  private Batch batch(List<Request> requests, boolean asOne) {
    double maxWait =
        requests.stream().mapToDouble(it -> it.message.getMaxWaitSec()).max().orElse(0);
    var message = AllowBatchRequest.newBuilder().setAllOrNothing(asOne);
    boolean isRepeatable = true;
    for (Request given : requests) {
      Request it = maxWait > 0 ? given.identified() : given;
      isRepeatable &= it.isRepeatable();
      message.setWithHeaders(message.getWithHeaders() || it.message.getWithHeaders());
      message.addRequests(it.message.toBuilder().clearMaxWaitSec().clearWithHeaders());
    }
    try {
      var method = LimiterGrpc.getAllowBatchMethod();
      return Batch.of(
          daemons.send(method, wait -> message.setMaxWaitSec(wait).build(), isRepeatable, maxWait),
          asOne);
    } catch (LimiterException.Unavailable error) {
      return Batch.unanswered(unanswered(error), requests.size());
    }
  }

  private Decision unanswered(LimiterException.Unavailable error) {
    Log.failure(failsOpen, error);
    return Decision.unanswered(failsOpen, error);
  }
}

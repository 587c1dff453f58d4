package limiterd.testing;

import com.google.protobuf.Message;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import java.io.InputStream;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import limiterd.Client;
import limiterd.limiter.v1.AllowBatchRequest;
import limiterd.limiter.v1.AllowBatchResponse;
import limiterd.limiter.v1.AllowRequest;
import limiterd.limiter.v1.AllowResponse;
import limiterd.limiter.v1.Reason;
import limiterd.limiter.v1.SettleRequest;
import limiterd.limiter.v1.SettleResponse;

/** Stands in for a daemon. It allows everything until it is told otherwise, and keeps its calls. */
public final class FakeDaemon extends Channel {
  private final List<Call> calls = new ArrayList<>();
  private final Map<String, Denial> denials = new HashMap<>();
  private volatile Status status = Status.OK;

  /** A call, or one item of a batch or a settlement. Its method is as in the proto. */
  public record Call(String method, String key, String policy, long cost, String tier) {}

  private record Denial(int after, Duration retryAfter) {}

  /** A client of the fake. For other settings, give it to a builder as the channel. */
  public Client client() {
    return Client.builder().channel(this).build();
  }

  /** Denies a key once it has been asked about {@code after} more times. */
  public synchronized void deny(String key, int after, Duration retryAfter) {
    denials.put(key, new Denial(after, retryAfter));
  }

  /** Ends every call with this status, until it is given OK. UNAVAILABLE is an outage. */
  public void fail(Status status) {
    this.status = status;
  }

  /** Those so far, oldest first. */
  public synchronized List<Call> calls() {
    return List.copyOf(calls);
  }

  @Override
  public String authority() {
    return "fake";
  }

  @Override
  public <M, A> ClientCall<M, A> newCall(MethodDescriptor<M, A> method, CallOptions options) {
    return new ClientCall<>() {
      private Listener<A> listener;

      @Override
      public void start(Listener<A> listener, Metadata headers) {
        this.listener = listener;
      }

      @Override
      public void sendMessage(M message) {
        Message answer = answer(method.getBareMethodName(), (Message) message);
        listener.onMessage(
            method.parseResponse(
                answer == null ? InputStream.nullInputStream() : answer.toByteString().newInput()));
      }

      @Override
      public void halfClose() {
        listener.onClose(status, new Metadata());
      }

      @Override
      public void request(int messages) {}

      @Override
      public void cancel(String message, Throwable cause) {}
    };
  }

  /** It is null if it has nothing in it. */
  private synchronized Message answer(String method, Message message) {
    if (message instanceof AllowRequest request) {
      return decide(request);
    }
    if (message instanceof AllowBatchRequest batch) {
      var answer = AllowBatchResponse.newBuilder().setAllowed(true);
      for (AllowRequest request : batch.getRequestsList()) {
        AllowResponse it = decide(request);
        answer.addResponses(it).putAllHeaders(it.getHeadersMap());
        if (!it.getAllowed()) {
          answer.setAllowed(false).setRetryAfterSec(it.getRetryAfterSec());
        }
      }
      return answer.build();
    }
    if (message instanceof SettleRequest settlement) {
      var answer = SettleResponse.newBuilder();
      for (Message charge : settlement.getChargesList()) {
        note("Charge", charge);
        answer.addChargesBuilder();
      }
      for (Message refund : settlement.getRefundsList()) {
        note("Refund", refund);
        answer.addRefundsBuilder();
      }
      return answer.build();
    }
    note(method, message);
    return null;
  }

  private AllowResponse decide(AllowRequest request) {
    note("Allow", request);
    Denial denial =
        denials.computeIfPresent(
            request.getKey(), (key, it) -> new Denial(it.after - 1, it.retryAfter));
    if (denial == null || denial.after >= 0) {
      return AllowResponse.newBuilder().setAllowed(true).build();
    }
    double wait = denial.retryAfter.toMillis() / 1e3;
    return AllowResponse.newBuilder()
        .setReason(Reason.REASON_OVER_LIMIT)
        .setRetryAfterSec(wait)
        .putHeaders("retry-after", String.valueOf((long) Math.ceil(wait)))
        .build();
  }

  private void note(String method, Message message) {
    Map<String, Object> it = new HashMap<>(Map.of("key", "", "policy", "", "cost", 1L, "tier", ""));
    message.getAllFields().forEach((field, value) -> it.put(field.getName(), value));
    calls.add(
        new Call(
            method,
            (String) it.get("key"),
            (String) it.get("policy"),
            (Long) it.get("cost"),
            (String) it.get("tier")));
  }
}

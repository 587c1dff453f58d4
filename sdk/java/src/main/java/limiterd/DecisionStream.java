package limiterd;

import io.grpc.StatusException;
import io.grpc.stub.BlockingClientCall;
import limiterd.limiter.v1.AllowRequest;
import limiterd.limiter.v1.AllowResponse;
import limiterd.limiter.v1.LimiterGrpc;

/**
 * A stream of requests, which are answered in order. It has no deadline, and throws if it breaks.
 * The daemon stops reading while answers go unread, so one thread can send while another receives.
 */
public final class DecisionStream implements AutoCloseable {
  private final String address;
  private final BlockingClientCall<AllowRequest, AllowResponse> call;

  DecisionStream(Daemons.Daemon daemon) {
    address = daemon.address;
    call = LimiterGrpc.newBlockingV2Stub(daemon.channel).allowStream();
  }

  /** Sends a request. */
  public void send(Request request) {
    run(() -> call.write(request.message));
  }

  /** Waits for the answer to the oldest request that has had none. */
  public Decision receive() {
    return Decision.of(run(call::read));
  }

  @Override
  public void close() {
    call.cancel("it was closed", null);
  }

  private interface Step<T> {
    T run() throws InterruptedException, StatusException;
  }

  private <T> T run(Step<T> step) {
    try {
      return step.run();
    } catch (StatusException failure) {
      throw LimiterException.from(address, failure.getStatus().asRuntimeException());
    } catch (InterruptedException cause) {
      Thread.currentThread().interrupt();
      throw new LimiterException("the call was interrupted", cause);
    }
  }
}

package limiterd;

import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientStreamTracer;
import io.grpc.Context;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.DoubleFunction;
import limiterd.limiter.v1.LimiterGrpc;
import limiterd.limiter.v1.ListStrategiesRequest;

/** The daemons that a client was given: which to ask, and whether to ask again. */
final class Daemons {
  private static final int MISSES_TO_SKIP = 3;
  private static final Duration PAUSE = Duration.ofMillis(25);
  private static final Duration PROBE_PAUSE = Duration.ofMillis(100);

  final List<Daemon> all;
  final Duration timeout;
  private final AtomicInteger turns = new AtomicInteger();

  Daemons(List<Daemon> all, Duration timeout) {
    this.all = all;
    this.timeout = timeout;
  }

  /** One address, with its breaker: after a few misses it is skipped until it answers a probe. */
  static final class Daemon {
    final String address;
    final Channel channel;
    final Channel transport;
    private final AtomicInteger misses = new AtomicInteger();
    private final AtomicBoolean isSkipped = new AtomicBoolean();

    /** {@code channel} is {@code transport} with the token. */
    Daemon(String address, Channel channel, Channel transport) {
      this.address = address;
      this.channel = channel;
      this.transport = transport;
    }

    /** Whether the daemon itself answers before the deadline, if only with an error. */
    boolean probe(int seconds, boolean waitsForConnection) {
      var stub = LimiterGrpc.newBlockingStub(channel).withDeadlineAfter(seconds, SECONDS);
      try {
        (waitsForConnection ? stub.withWaitForReady() : stub)
            .listStrategies(ListStrategiesRequest.getDefaultInstance());
        return true;
      } catch (StatusRuntimeException failure) {
        return !(LimiterException.from(address, failure) instanceof LimiterException.Unavailable);
      }
    }

    private void noteMiss() {
      if (misses.incrementAndGet() >= MISSES_TO_SKIP && !isSkipped.getAndSet(true)) {
        var thread = new Thread(this::probeUntilItAnswers, "limiterd-probe");
        thread.setDaemon(true);
        thread.start();
      }
    }

    private void probeUntilItAnswers() {
      while (!probe(1, true)
          && transport instanceof ManagedChannel managed
          && !managed.isShutdown()) {
        Times.sleep(PROBE_PAUSE);
        // Left alone, gRPC can take two minutes to notice that a daemon is back.
        managed.resetConnectBackoff();
      }
      misses.set(0);
      isSkipped.set(false);
    }
  }

  /** Notes whether a call had a connection to go over. */
  private static final class Witness extends ClientStreamTracer.Factory {
    volatile boolean wasSent;

    @Override
    public ClientStreamTracer newClientStreamTracer(
        ClientStreamTracer.StreamInfo info, Metadata headers) {
      return new ClientStreamTracer() {
        @Override
        public void outboundMessage(int number) {
          wasSent = true;
        }
      };
    }
  }

  Daemon pick() {
    return pick(turns.getAndIncrement(), null);
  }

  private Daemon pick(int turn, LimiterException cause) {
    List<Daemon> ready = new ArrayList<>(all);
    ready.removeIf(it -> it.isSkipped.get());
    if (!ready.isEmpty()) {
      return ready.get(Math.floorMod(turn, ready.size()));
    }
    var addresses = all.stream().map(it -> it.address).toList();
    throw cause != null
        ? cause
        : new LimiterException.Unavailable("limiterd at " + addresses + " is not answering", null);
  }

  /** Makes a call that is safe to repeat. */
  <M, A> A send(MethodDescriptor<M, A> method, M message) {
    return send(method, wait -> message, true, 0);
  }

  /**
   * Makes as many attempts as are safe, within one deadline. {@code message} is given what is left
   * of the wait.
   */
  <M, A> A send(
      MethodDescriptor<M, A> method,
      DoubleFunction<M> message,
      boolean isRepeatable,
      double maxWaitSec) {
    long timeLeft = timeout.toNanos() + (long) (Math.max(Math.min(maxWaitSec, 1e6), 0) * 1e9);
    long deadline = System.nanoTime() + timeLeft;
    // If the first daemon is frozen, the next still has time.
    if (isRepeatable && maxWaitSec == 0 && all.size() > 1) {
      timeLeft /= 2;
    }
    LimiterException error = null;
    for (int turn = turns.getAndIncrement(); ; turn++) {
      Daemon daemon = pick(turn, error);
      var witness = new Witness();
      var options =
          CallOptions.DEFAULT
              .withDeadlineAfter(timeLeft, NANOSECONDS)
              .withStreamTracerFactory(witness);
      try {
        A answer =
            ClientCalls.blockingUnaryCall(
                daemon.channel, method, options, message.apply(maxWaitSec));
        daemon.misses.set(0);
        return answer;
      } catch (StatusRuntimeException failure) {
        // A caller that has given up must not fail open.
        if (Thread.currentThread().isInterrupted() || Context.current().isCancelled()) {
          throw new LimiterException("the call was interrupted", failure);
        }
        error = LimiterException.from(daemon.address, failure);
        if (!(error instanceof LimiterException.Unavailable
            && daemon.transport instanceof ManagedChannel)) {
          throw error;
        }
        boolean isMiss =
            !witness.wasSent || failure.getStatus().getCode() == Status.Code.DEADLINE_EXCEEDED;
        if (isMiss) {
          daemon.noteMiss();
        }
        if (witness.wasSent && !isRepeatable) {
          throw error;
        }
        Times.sleep(isMiss ? Duration.ZERO : PAUSE);
      }
      timeLeft = deadline - System.nanoTime();
      if (timeLeft < PAUSE.toNanos()) {
        throw error;
      }
      maxWaitSec = Math.max(timeLeft - timeout.toNanos(), 0) / 1e9;
    }
  }
}

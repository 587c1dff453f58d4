package limiterd;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.grpc.Context;
import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;

/** A permit that is held until it is closed. */
public final class Lease implements AutoCloseable {
  private static final long RETRY_AFTER = Duration.ofMillis(100).toNanos();
  private static final Executor KEEPERS =
      Executors.newCachedThreadPool(
          task -> {
            var thread = new Thread(task, "limiterd-lease");
            thread.setDaemon(true);
            return thread;
          });

  private final Client client;
  private final Request request;
  private final Decision decision;
  private final CompletableFuture<Void> lost = new CompletableFuture<>();
  private final CountDownLatch closed = new CountDownLatch(1);

  Lease(Client client, Request request, Decision decision, long askedAt) {
    this.client = client;
    this.request = request;
    this.decision = decision;
    if (!decision.leaseId().isEmpty()) {
      KEEPERS.execute(() -> keep(askedAt + decision.waited().toNanos()));
    }
  }

  /** The answer that it came with. */
  public Decision decision() {
    return decision;
  }

  /** Completes when it has ended or could not be renewed. Its place may be another's. */
  public CompletableFuture<Void> lost() {
    return lost;
  }

  /** Frees its place. If that fails, it logs why, and the lease runs out by itself. */
  @Override
  public void close() {
    if (decision.leaseId().isEmpty() || closed.getCount() == 0) {
      return;
    }
    closed.countDown();
    // Work that was cancelled still frees its place.
    boolean wasInterrupted = Thread.interrupted();
    try {
      Context.current().fork().run(() -> client.release(request, decision.leaseId()));
    } catch (LimiterException error) {
      Log.error("leaving a lease to run out", error);
    } finally {
      if (wasInterrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  private void keep(long began) {
    long endsAt = began + decision.window().toNanos();
    // A repeat's lease dates from the first call.
    long due = decision.duplicate() ? began : began + decision.window().toNanos() / 3;
    try {
      while (!closed.await(due - System.nanoTime(), NANOSECONDS)) {
        long askedAt = System.nanoTime();
        try {
          Optional<Duration> lasts = client.renew(request, decision.leaseId());
          if (lasts.isEmpty()) {
            break;
          }
          endsAt = askedAt + lasts.get().toNanos();
          due = askedAt + lasts.get().toNanos() / 3;
        } catch (LimiterException error) {
          due = System.nanoTime() + RETRY_AFTER;
          if (endsAt - due <= client.daemons.timeout.toNanos()) {
            break;
          }
        }
      }
    } catch (InterruptedException cause) {
      Thread.currentThread().interrupt();
    }
    if (closed.getCount() > 0) {
      lost.complete(null);
    }
  }
}

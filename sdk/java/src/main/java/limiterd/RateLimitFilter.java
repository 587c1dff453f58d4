package limiterd;

import jakarta.servlet.AsyncEvent;
import jakarta.servlet.AsyncListener;
import jakarta.servlet.DispatcherType;
import jakarta.servlet.Filter;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.ServletResponse;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** Asks before each request, and answers 429 if that is denied. It holds any leases to the end. */
public final class RateLimitFilter implements Filter {
  private static final ClientAddress PEER = ClientAddress.behind();

  private final Client client;
  private final List<Limit> limits;

  /** One limit on each request. */
  @FunctionalInterface
  public interface Limit {
    /**
     * What to ask, or null for this limit to leave the request alone. With a key that is null or
     * empty, the request is limited by its peer's address.
     */
    Request of(HttpServletRequest request);
  }

  /** Of several limits, all are counted or none. */
  public RateLimitFilter(Client client, Limit... limits) {
    this.client = client;
    this.limits = List.of(limits);
  }

  @Override
  public void doFilter(ServletRequest request, ServletResponse out, FilterChain chain)
      throws IOException, ServletException {
    var response = (HttpServletResponse) out;
    List<Lease> leases = new ArrayList<>();
    try {
      // A forward or an error page is part of a request that has been counted.
      boolean isNew = request.getDispatcherType() == DispatcherType.REQUEST;
      int refusal = isNew ? ask((HttpServletRequest) request, response, leases) : 0;
      if (refusal == 0) {
        chain.doFilter(request, response);
      } else {
        response.setStatus(refusal);
      }
    } finally {
      if (!leases.isEmpty() && request.isAsyncStarted()) {
        request.getAsyncContext().addListener(new Holder(leases));
      } else {
        leases.forEach(Lease::close);
      }
    }
  }

  /** Gives the status to refuse the request with, or 0. */
  private int ask(HttpServletRequest request, HttpServletResponse response, List<Lease> leases) {
    long askedAt = System.nanoTime();
    List<Request> asked = new ArrayList<>();
    Batch batch;
    try {
      for (Limit limit : limits) {
        Request it = limit.of(request);
        if (it != null) {
          asked.add(it.orKey(PEER.of(request)).withHeaders());
        }
      }
      if (asked.isEmpty()) {
        return 0;
      }
      batch = client.allowAll(asked);
    } catch (LimiterException.InvalidArgument error) {
      // Else a key that is too long would be a way round the limit.
      Log.error("refusing a request", error);
      return HttpServletResponse.SC_BAD_REQUEST;
    } catch (LimiterException error) {
      boolean passes = client.failsOpen && !Thread.currentThread().isInterrupted();
      Log.failure(passes, error);
      return passes ? 0 : HttpServletResponse.SC_SERVICE_UNAVAILABLE;
    }
    batch.headers().forEach(response::setHeader);
    if (!batch.allowed()) {
      return batch.error().isPresent() ? HttpServletResponse.SC_SERVICE_UNAVAILABLE : 429;
    }
    for (int place = 0; place < asked.size(); place++) {
      Decision decision = batch.decisions().get(place);
      if (!decision.leaseId().isEmpty()) {
        leases.add(new Lease(client, asked.get(place), decision, askedAt));
      }
    }
    Times.sleep(batch.delay());
    return 0;
  }

  /** A timeout or an error is followed by completion. */
  private record Holder(List<Lease> leases) implements AsyncListener {
    @Override
    public void onComplete(AsyncEvent event) {
      leases.forEach(Lease::close);
    }

    @Override
    public void onStartAsync(AsyncEvent event) {
      event.getAsyncContext().addListener(this);
    }

    @Override
    public void onTimeout(AsyncEvent event) {}

    @Override
    public void onError(AsyncEvent event) {}
  }
}

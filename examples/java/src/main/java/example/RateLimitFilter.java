package example;

import static java.util.concurrent.TimeUnit.MICROSECONDS;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Status.Code;
import io.grpc.StatusRuntimeException;
import jakarta.servlet.Filter;
import jakarta.servlet.FilterChain;
import jakarta.servlet.FilterConfig;
import jakarta.servlet.ServletException;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.ServletResponse;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.List;
import java.util.Set;
import java.util.UUID;
import java.util.function.Function;
import limiterd.limiter.v1.AllowRequest;
import limiterd.limiter.v1.AllowResponse;
import limiterd.limiter.v1.LimiterGrpc;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A servlet filter that asks limiterd before each request. */
public final class RateLimitFilter implements Filter {
  private static final Logger LOG = LoggerFactory.getLogger(RateLimitFilter.class);
  private static final long DEADLINE_MS = 250;
  // In Java, a call whose connection closes under it can also end as UNKNOWN or INTERNAL.
  private static final Set<Code> NO_ANSWER =
      Set.of(Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED, Code.UNKNOWN, Code.INTERNAL);

  private final List<ManagedChannel> daemons;
  private final Function<HttpServletRequest, String> key;
  private final boolean failOpen;
  private volatile int lastToAnswer;

  /** Limits each key. When no daemon answers, it serves everyone if failOpen, and else nobody. */
  public RateLimitFilter(
      List<String> addresses, Function<HttpServletRequest, String> key, boolean failOpen) {
    this.daemons = addresses.stream().map(RateLimitFilter::connect).toList();
    this.key = key;
    this.failOpen = failOpen;
  }

  private static ManagedChannel connect(String address) {
    return Grpc.newChannelBuilder(address, InsecureChannelCredentials.create())
        // Spreads calls over all the addresses that a name has.
        .defaultLoadBalancingPolicy("round_robin")
        .build();
  }

  /** A JVM's first call loads gRPC, which outlasts the deadline. So a dry run goes first. */
  @Override
  public void init(FilterConfig config) {
    try {
      ask(AllowRequest.newBuilder().setKey("warm-up").setDryRun(true).build(), 5_000);
    } catch (StatusRuntimeException error) {
      LOG.error("starting without limiterd: {}", error.getStatus().getCode());
    }
  }

  @Override
  public void doFilter(ServletRequest request, ServletResponse out, FilterChain chain)
      throws IOException, ServletException {
    var response = (HttpServletResponse) out;
    var question =
        AllowRequest.newBuilder()
            .setKey(key.apply((HttpServletRequest) request))
            // The id makes all the tries count once.
            .setRequestId(UUID.randomUUID().toString())
            .setWithHeaders(true);
    try {
      AllowResponse answer = ask(question.build(), DEADLINE_MS);
      answer.getHeadersMap().forEach(response::setHeader);
      if (!answer.getAllowed()) {
        response.setStatus(429);
        return;
      }
      // A pacing strategy gives each request its turn.
      MICROSECONDS.sleep(Math.round(answer.getDelaySec() * 1e6));
    } catch (StatusRuntimeException error) {
      // A key that is too long must not be a way round the limit.
      if (error.getStatus().getCode() == Code.INVALID_ARGUMENT) {
        response.setStatus(400);
        return;
      }
      LOG.error("limiterd gave no verdict: {}", error.getStatus().getCode());
      if (!failOpen) {
        response.setStatus(503);
        return;
      }
    } catch (InterruptedException error) {
      Thread.currentThread().interrupt();
      throw new ServletException(error);
    }
    chain.doFilter(request, response);
  }

  /** Goes round the daemons twice, since a connection may have broken while it was idle. */
  private AllowResponse ask(AllowRequest request, long deadlineMs) {
    for (int daemon = lastToAnswer, tries = 1; ; daemon = (daemon + 1) % daemons.size(), tries++) {
      var stub = LimiterGrpc.newBlockingStub(daemons.get(daemon));
      try {
        AllowResponse answer = stub.withDeadlineAfter(deadlineMs, MILLISECONDS).allow(request);
        lastToAnswer = daemon;
        return answer;
      } catch (StatusRuntimeException error) {
        // Left alone, gRPC can take two minutes to notice that a daemon is back.
        daemons.get(daemon).resetConnectBackoff();
        if (tries >= 2 * daemons.size() || !NO_ANSWER.contains(error.getStatus().getCode())) {
          throw error;
        }
      }
    }
  }

  @Override
  public void destroy() {
    daemons.forEach(ManagedChannel::shutdown);
  }
}

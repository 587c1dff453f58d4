package limiterd;

import java.io.IOException;
import java.math.BigInteger;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.time.ZonedDateTime;
import java.time.format.DateTimeFormatter;
import java.time.format.DateTimeParseException;
import java.util.function.Function;

/**
 * Keeps outgoing requests to another service's limit. After a 429 with Retry-After, every caller
 * with the same key waits that long.
 *
 * @param ask what to ask for each request, with its {@link Request#maxWait}
 */
public record LimitedHttp(HttpClient http, Client client, Function<HttpRequest, Request> ask) {
  private static final long LONGEST_BACK_OFF_SEC = 3600;

  /** Limits each host under this policy, and waits for up to a minute. */
  public LimitedHttp(HttpClient http, Client client, String policy) {
    this(
        http,
        client,
        it -> Request.of(it.uri().getHost()).policy(policy).maxWait(Duration.ofMinutes(1)));
  }

  /**
   * Waits for a permit, and then sends the request.
   *
   * @throws LimiterException.RateLimited if none comes in time
   */
  public <T> HttpResponse<T> send(HttpRequest request, HttpResponse.BodyHandler<T> body)
      throws IOException, InterruptedException {
    Request asked = ask.apply(request);
    Lease permit = client.acquire(asked);
    try (permit) {
      HttpResponse<T> response = http.send(request, body);
      long seconds =
          response.headers().firstValue("retry-after").map(LimitedHttp::seconds).orElse(0L);
      if (response.statusCode() == 429 && seconds > 0) {
        backOff(asked, Duration.ofSeconds(Math.min(seconds, LONGEST_BACK_OFF_SEC)));
      }
      return response;
    }
  }

  private void backOff(Request asked, Duration time) {
    try {
      client.backOff(asked, time);
    } catch (LimiterException error) {
      Log.error("not backing off", error);
    }
  }

  private static long seconds(String retryAfter) {
    if (retryAfter.matches("\\d+")) {
      return new BigInteger(retryAfter).min(BigInteger.valueOf(Long.MAX_VALUE)).longValue();
    }
    try {
      var date = ZonedDateTime.parse(retryAfter, DateTimeFormatter.RFC_1123_DATE_TIME);
      return date.toEpochSecond() - ZonedDateTime.now().toEpochSecond();
    } catch (DateTimeParseException notDate) {
      return 0;
    }
  }
}

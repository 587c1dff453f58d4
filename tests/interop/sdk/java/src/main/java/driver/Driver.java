package driver;

import static java.util.stream.Collectors.joining;

import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.TlsChannelCredentials;
import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.LongSupplier;
import limiterd.Balance;
import limiterd.Client;
import limiterd.ClientAddress;
import limiterd.Decision;
import limiterd.Lease;
import limiterd.LimitedHttp;
import limiterd.LimiterException;
import limiterd.RateLimitFilter;
import limiterd.Request;
import limiterd.limiter.v1.AllowRequest;
import limiterd.limiter.v1.LimiterGrpc;
import limiterd.limiter.v1.ListPoliciesRequest;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;

/** Drives the Java library. */
public final class Driver {
  private static final Map<Class<?>, String> ERRORS =
      Map.of(
          LimiterException.Unavailable.class, "unavailable",
          LimiterException.Unauthorized.class, "unauthorized",
          LimiterException.NotFound.class, "not_found",
          LimiterException.InvalidArgument.class, "invalid",
          LimiterException.RateLimited.class, "rate_limited");

  private final HttpClient http = HttpClient.newHttpClient();
  private Client client;
  private Lease lease;
  private String address;
  private LimiterGrpc.LimiterBlockingStub bare;

  /** Runs until its input ends. */
  public static void main(String[] args) throws IOException, InterruptedException {
    PrintStream results = System.out;
    // Spring logs there.
    System.setOut(System.err);
    var driver = new Driver();
    var json = new JsonMapper();
    var input = new BufferedReader(new InputStreamReader(System.in));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      Map<String, ?> result;
      try {
        result = driver.run(json.readTree(line));
      } catch (LimiterException error) {
        result =
            Map.of(
                "error",
                ERRORS.getOrDefault(error.getClass(), "other"),
                "message",
                error.getMessage());
      }
      results.println(json.writeValueAsString(result));
    }
  }

  private Map<String, ?> run(JsonNode it) throws IOException, InterruptedException {
    switch (it.get("do").asString()) {
      case "connect" -> connect(it);
      case "back_off" ->
          client.backOff(request(it), Duration.ofSeconds(it.get("seconds").asLong()));
      case "reset_key" -> client.resetKey(request(it));
      case "release" -> lease.close();
      case "serve" -> serve(it);
      default -> {
        return ask(it);
      }
    }
    return Map.of();
  }

  private Map<String, ?> ask(JsonNode it) throws IOException, InterruptedException {
    List<Request> items = requests(it.path("items"));
    return switch (it.get("do").asString()) {
      case "allow" -> fields(client.allow(request(it)));
      case "allow_all" -> verdicts(client.allowAll(items).decisions());
      case "allow_each" -> verdicts(client.allowEach(items).decisions());
      case "allow_stream" -> {
        try (var stream = client.allowStream()) {
          items.forEach(stream::send);
          yield verdicts(items.stream().map(item -> stream.receive()).toList());
        }
      }
      case "charge" -> fields(client.charge(request(it)));
      case "refund" -> fields(client.refund(request(it)));
      case "settle" ->
          fields(
              client
                  .settle(requests(it.get("charges")), requests(it.get("refunds")))
                  .charges()
                  .get(0));
      case "credit" -> {
        var credited = client.credit(request(it), it.get("amount").asLong());
        yield Map.of("credit", credited.credit(), "duplicate", credited.duplicate());
      }
      case "get_key" -> {
        var key = client.getKey(request(it));
        yield Map.of("used", key.used(), "strategy", key.strategy());
      }
      case "list_strategies" -> Map.of("count", client.listStrategies().size());
      case "list_policies" ->
          Map.of(
              "count",
              client
                  .stub()
                  .listPolicies(ListPoliciesRequest.getDefaultInstance())
                  .getPoliciesCount());
      case "acquire" -> {
        lease = client.acquire(request(it));
        yield fields(lease.decision());
      }
      case "lost" -> Map.of("lost", lease.lost().isDone());
      case "fetch" -> {
        var limited = new LimitedHttp(http, client, it.get("policy").asString());
        var request = HttpRequest.newBuilder(URI.create(it.get("url").asString())).build();
        yield Map.of(
            "status", limited.send(request, HttpResponse.BodyHandlers.discarding()).statusCode());
      }
      default -> Map.of("us", median(it.get("bare").asBoolean(), it.get("calls").asInt()));
    };
  }

  private void connect(JsonNode it) throws IOException {
    var builder = Client.builder().failOpen(it.get("fail_open").asBoolean());
    if (it.has("address")) {
      address = it.get("address").asString();
      builder.address(address);
    }
    if (it.has("token")) {
      builder.token(it.get("token").asString());
    }
    if (it.has("pem")) {
      var pem = new File(it.get("pem").asString());
      builder.tls(
          TlsChannelCredentials.newBuilder()
              .trustManager(pem)
              .keyManager(pem, new File(pem + ".key"))
              .build());
    }
    if (client != null) {
      client.close();
    }
    client = builder.build();
  }

  private void serve(JsonNode step) {
    var byAddress =
        ClientAddress.behind(
            step.get("trusted").valueStream().map(JsonNode::asString).toArray(String[]::new));
    var limits = step.get("limits").valueStream().map(it -> limit(it.asString(), byAddress));
    Site.serve(
        step.get("port").asInt(),
        new RateLimitFilter(client, limits.toArray(RateLimitFilter.Limit[]::new)));
  }

  private static RateLimitFilter.Limit limit(String policy, ClientAddress byAddress) {
    return it ->
        Request.of(policy.equals("by-address") ? byAddress.of(it) : it.getHeader("x-user"))
            .policy(policy)
            .cost(Long.parseLong(Objects.requireNonNullElse(it.getHeader("x-cost"), "1")))
            .tier(it.getHeader("x-tier"));
  }

  private double median(boolean isBare, int calls) {
    if (bare == null) {
      bare =
          LimiterGrpc.newBlockingStub(
              Grpc.newChannelBuilder(address, InsecureChannelCredentials.create()).build());
    }
    LongSupplier call =
        isBare
            ? () -> bare.allow(AllowRequest.newBuilder().setKey("ann").build()).getRemaining()
            : () -> client.allow(Request.of("ann")).remaining();
    long[] times = new long[calls];
    for (int place = 0; place < calls; place++) {
      long started = System.nanoTime();
      if (call.getAsLong() == 0) {
        throw new IllegalStateException("it got no verdict");
      }
      times[place] = System.nanoTime() - started;
    }
    Arrays.sort(times);
    return times[calls / 2] / 1e3;
  }

  private static Request request(JsonNode it) {
    return Request.of(it.get("key").asString())
        .policy(it.get("policy").asString())
        .cost(it.get("cost").asLong())
        .tier(it.get("tier").asString())
        .priority(it.get("priority").asString())
        .id(it.get("id").asString())
        .maxWait(Duration.ofSeconds(it.get("max_wait").asLong()));
  }

  private static List<Request> requests(JsonNode all) {
    return all.valueStream().map(Driver::request).toList();
  }

  private static Map<String, ?> fields(Decision it) {
    return Map.of(
        "allowed",
        it.allowed(),
        "reason",
        it.reason(),
        "limit",
        it.limit(),
        "remaining",
        it.remaining(),
        "retry_after",
        it.retryAfter().orElse(Duration.ZERO).toMillis() / 1e3,
        "duplicate",
        it.duplicate(),
        "failed",
        it.error().isPresent());
  }

  private static Map<String, ?> fields(Balance it) {
    String crossed = it.crossed().stream().map(String::valueOf).collect(joining(","));
    return Map.of("used", it.used(), "duplicate", it.duplicate(), "crossed", crossed);
  }

  private static Map<String, ?> verdicts(List<Decision> all) {
    return Map.of("verdicts", all.stream().map(it -> it.allowed() ? "+" : "-").collect(joining()));
  }
}

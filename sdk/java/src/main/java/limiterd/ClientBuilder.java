package limiterd;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.grpc.Channel;
import io.grpc.ChannelCredentials;
import io.grpc.ClientInterceptors;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import io.grpc.TlsChannelCredentials;
import io.grpc.stub.MetadataUtils;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import limiterd.Daemons.Daemon;

/** How to reach a daemon. It comes from {@link Client#builder}. */
public final class ClientBuilder {
  private String address = System.getenv().getOrDefault("LIMITERD_ADDR", "");
  private String token = System.getenv().getOrDefault("LIMITERD_TOKEN", "");
  private Duration timeout = Duration.ofMillis(250);
  private boolean failsOpen = true;
  private ChannelCredentials tls;
  private Channel channel;

  ClientBuilder() {}

  /**
   * HOST:PORT, https://HOST:PORT or unix:PATH, or several of one fleet with commas between them. It
   * defaults to LIMITERD_ADDR, and then to 127.0.0.1:50051.
   */
  public ClientBuilder address(String address) {
    this.address = address;
    return this;
  }

  /** It defaults to LIMITERD_TOKEN. */
  public ClientBuilder token(String token) {
    this.token = token;
    return this;
  }

  /** The deadline of a whole call, to which its wait is added. The default is 250 ms. */
  public ClientBuilder timeout(Duration timeout) {
    this.timeout = timeout;
    return this;
  }

  /** The verdict when no daemon answers. The default is true. */
  public ClientBuilder failOpen(boolean failsOpen) {
    this.failsOpen = failsOpen;
    return this;
  }

  /**
   * From {@link TlsChannelCredentials}. An https:// address alone trusts the system's certificates.
   */
  public ClientBuilder tls(ChannelCredentials credentials) {
    this.tls = credentials;
    return this;
  }

  /** Uses this in place of an address and TLS. */
  public ClientBuilder channel(Channel channel) {
    this.channel = channel;
    return this;
  }

  /** It tries to connect for a few seconds at most, and succeeds even if no daemon is up. */
  public Client build() {
    if (channel != null) {
      return new Client(new Daemons(List.of(daemon("its channel", channel)), timeout), failsOpen);
    }
    String[] addresses = (address.isBlank() ? "127.0.0.1:50051" : address.strip()).split("[\\s,]+");
    List<Daemon> daemons = Arrays.stream(addresses).map(it -> daemon(it, connect(it))).toList();
    // A JVM's first call loads gRPC, which would outlast the deadline.
    daemons.get(0).probe(3, false);
    return new Client(new Daemons(daemons, timeout), failsOpen);
  }

  private Daemon daemon(String name, Channel transport) {
    if (token.isBlank()) {
      return new Daemon(name, transport, transport);
    }
    // gRPC's own warning would show it.
    if (!token.strip().matches("[ -~]+")) {
      throw new IllegalArgumentException("limiterd's token is not plain text");
    }
    var headers = new Metadata();
    headers.put(
        Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER),
        "Bearer " + token.strip());
    var signing = MetadataUtils.newAttachHeadersInterceptor(headers);
    return new Daemon(name, ClientInterceptors.intercept(transport, signing), transport);
  }

  private Channel connect(String given) {
    var usual =
        given.startsWith("https://")
            ? TlsChannelCredentials.create()
            : InsecureChannelCredentials.create();
    String target = given.replaceFirst("^https?://", "");
    if (given.startsWith("unix:")) {
      target = "unix://" + Path.of(given.substring("unix:".length())).toAbsolutePath();
    }
    return Grpc.newChannelBuilder(target, tls == null ? usual : tls)
        // Spreads calls over all the addresses that a name has.
        .defaultLoadBalancingPolicy("round_robin")
        // Drops a frozen one from among those.
        .keepAliveTime(10, SECONDS)
        .keepAliveTimeout(2, SECONDS)
        .keepAliveWithoutCalls(true)
        .build();
  }
}

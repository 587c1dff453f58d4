package limiterd;

import com.google.common.net.InetAddresses;
import jakarta.servlet.http.HttpServletRequest;
import java.math.BigInteger;
import java.net.InetAddress;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.regex.Pattern;

/** A key by the client's address, which the client cannot forge. */
public final class ClientAddress {
  private static final Pattern PORT_OR_ZONE = Pattern.compile("^\\[([^]%]*).*|^([^:]*):\\d+$|%.*");

  private final List<Range> trusted;

  private ClientAddress(List<Range> trusted) {
    this.trusted = trusted;
  }

  /**
   * X-Forwarded-For is read from its end, and only as far as it was written by these proxies, which
   * are addresses or ranges. A Unix socket counts as 127.0.0.1.
   */
  public static ClientAddress behind(String... trustedProxies) {
    return new ClientAddress(Arrays.stream(trustedProxies).map(Range::of).toList());
  }

  /** That of this request. */
  public String of(HttpServletRequest request) {
    InetAddress address =
        parse(String.valueOf(request.getRemoteAddr())).orElse(InetAddresses.forString("127.0.0.1"));
    String[] hops =
        String.join(",", Collections.list(request.getHeaders("x-forwarded-for"))).split(",", -1);
    for (int place = hops.length - 1; place >= 0 && isTrusted(address); place--) {
      Optional<InetAddress> earlier = parse(hops[place]);
      if (earlier.isEmpty()) {
        break;
      }
      address = earlier.get();
    }
    return InetAddresses.toAddrString(address);
  }

  private boolean isTrusted(InetAddress address) {
    return trusted.stream().anyMatch(it -> it.holds(address.getAddress()));
  }

  /** It never asks DNS. */
  private static Optional<InetAddress> parse(String text) {
    String bare = PORT_OR_ZONE.matcher(text.strip()).replaceFirst("$1$2");
    return Optional.of(bare).filter(InetAddresses::isInetAddress).map(InetAddresses::forString);
  }

  private record Range(byte[] first, int hostBits) {
    static Range of(String text) {
      String[] parts = text.split("/", 2);
      byte[] first = InetAddresses.forString(parts[0]).getAddress();
      return new Range(
          first, parts.length == 1 ? 0 : 8 * first.length - Integer.parseInt(parts[1]));
    }

    boolean holds(byte[] address) {
      var difference = new BigInteger(1, first).xor(new BigInteger(1, address));
      return first.length == address.length && difference.bitLength() <= hostBits;
    }
  }
}

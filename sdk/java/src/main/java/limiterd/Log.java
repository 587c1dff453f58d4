package limiterd;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Tells of each kind of failure once a second at most, since it can come with every request. */
final class Log {
  private static final System.Logger LOGGER = System.getLogger("limiterd");
  private static final Map<String, Long> LOGGED_AT = new ConcurrentHashMap<>();

  private Log() {}

  static void error(String consequence, Exception error) {
    String kind = consequence + error.getClass();
    long now = System.nanoTime();
    Long last = LOGGED_AT.get(kind);
    if (last == null || now - last >= 1_000_000_000) {
      LOGGED_AT.put(kind, now);
      LOGGER.log(System.Logger.Level.ERROR, consequence + ": " + error.getMessage());
    }
  }

  static void failure(boolean failsOpen, LimiterException error) {
    error((failsOpen ? "allowing" : "refusing") + " without a verdict", error);
  }
}

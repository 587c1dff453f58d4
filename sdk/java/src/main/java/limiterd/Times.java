package limiterd;

import java.time.Duration;
import java.time.Instant;
import java.util.concurrent.TimeUnit;

/** Between Java's times and the daemon's, which are seconds to the microsecond. */
final class Times {
  private Times() {}

  static Duration duration(double seconds) {
    return Duration.ofSeconds((long) seconds, Math.round(seconds % 1 * 1e6) * 1000);
  }

  static Instant instant(double seconds) {
    return Instant.EPOCH.plus(duration(seconds));
  }

  static double seconds(Duration time) {
    return time.getSeconds() + time.getNano() / 1e9;
  }

  static double seconds(Instant moment) {
    return seconds(Duration.between(Instant.EPOCH, moment));
  }

  static void sleep(Duration time) {
    try {
      TimeUnit.NANOSECONDS.sleep(time.toNanos());
    } catch (InterruptedException cause) {
      Thread.currentThread().interrupt();
      throw new LimiterException("the call was interrupted", cause);
    }
  }
}

package limiterd.testing;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** A real daemon on a free port, until it is closed. */
public final class TestDaemon implements AutoCloseable {
  private static final String LISTENING = "listening on ";

  private final Process process;
  private final String address;

  private TestDaemon(Process process, String address) {
    this.process = process;
    this.address = address;
  }

  /** Runs the {@code limiterd serve} that is on the PATH, with these flags. */
  public static TestDaemon start(String... flags) throws IOException {
    List<String> command = new ArrayList<>(List.of("limiterd", "serve", "--listen", "127.0.0.1:0"));
    command.addAll(List.of(flags));
    var builder = new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT);
    // A developer's own settings could point it at a real store.
    builder.environment().keySet().removeIf(it -> it.startsWith("LIMITERD_"));
    Process process = builder.start();
    String line = process.inputReader().readLine();
    if (line == null || !line.startsWith(LISTENING)) {
      process.destroyForcibly();
      throw new IOException("limiterd did not start: see its standard error");
    }
    return new TestDaemon(process, line.substring(LISTENING.length()));
  }

  /** Where it listens. */
  public String address() {
    return address;
  }

  @Override
  public void close() {
    process.destroyForcibly().onExit().join();
  }
}

package example;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import jakarta.servlet.DispatcherType;
import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.EnumSet;
import java.util.List;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.server.Server;

/** A web service that limits each x-user with {@link RateLimitFilter}. */
public final class Main {
  private Main() {}

  /** Serves until it is stopped. */
  public static void main(String[] args) throws Exception {
    var env = System.getenv();
    var addresses = List.of(env.getOrDefault("LIMITERD_ADDR", "127.0.0.1:50051").split(","));
    // When no daemon answers, serve everyone. A login page should refuse everyone instead.
    boolean failOpen = !"1".equals(env.get("FAIL_CLOSED"));

    var site = new ServletContextHandler();
    var limit = new RateLimitFilter(addresses, Main::user, failOpen);
    site.addFilter(limit, "/*", EnumSet.of(DispatcherType.REQUEST));
    site.addServlet(new Hello(), "/*");

    int port = Integer.parseInt(env.getOrDefault("PORT", "8080"));
    var server = new Server(new InetSocketAddress("127.0.0.1", port));
    server.setHandler(site);
    server.start();
    System.out.println("listening on 127.0.0.1:" + server.getURI().getPort());
    server.join();
  }

  /** A real service takes the user from its own authentication. */
  private static String user(HttpServletRequest request) {
    String header = request.getHeader("x-user");
    // A servlet reads a header as Latin-1, and keys are UTF-8.
    return header == null || header.isEmpty()
        ? "anonymous"
        : new String(header.getBytes(ISO_8859_1), UTF_8);
  }

  private static final class Hello extends HttpServlet {
    private static final long serialVersionUID = 1;

    @Override
    protected void service(HttpServletRequest request, HttpServletResponse response)
        throws IOException {
      response.getWriter().println("hello");
    }
  }
}

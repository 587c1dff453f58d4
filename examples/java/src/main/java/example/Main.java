package example;

import limiterd.Client;
import limiterd.RateLimitFilter;
import limiterd.Request;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

/** A service that limits each x-user. A real one takes the user from its authentication. */
@SpringBootApplication
@RestController
public class Main {
  @Bean
  RateLimitFilter rateLimit() {
    return new RateLimitFilter(Client.create(), request -> Request.of(request.getHeader("x-user")));
  }

  @GetMapping("/")
  String hello() {
    return "hello\n";
  }

  /** Listens on PORT. */
  public static void main(String[] args) {
    SpringApplication.run(Main.class, "--server.address=127.0.0.1", "--server.port=${PORT:8080}");
  }
}

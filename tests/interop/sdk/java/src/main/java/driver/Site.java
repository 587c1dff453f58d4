package driver;

import java.util.Map;
import java.util.concurrent.Callable;
import limiterd.RateLimitFilter;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RequestHeader;
import org.springframework.web.bind.annotation.RestController;

/** A Spring Boot application behind a filter. */
@EnableAutoConfiguration
@RestController
public class Site {
  private static ConfigurableApplicationContext running;

  /** Takes the place of any that is running. */
  static void serve(int port, RateLimitFilter filter) {
    if (running != null) {
      running.close();
    }
    var application = new SpringApplication(Site.class);
    application.setDefaultProperties(
        Map.of(
            "server.port",
            port,
            "server.address",
            "127.0.0.1",
            "server.shutdown",
            "immediate",
            "spring.main.banner-mode",
            "off",
            "logging.level.root",
            "error",
            "spring.mvc.servlet.load-on-startup",
            1));
    application.addInitializers(it -> it.getBeanFactory().registerSingleton("limit", filter));
    running = application.run();
  }

  /** It answers on another thread, after the filter has returned. */
  @GetMapping("/")
  Callable<String> hello(@RequestHeader(name = "x-sleep", defaultValue = "0") double seconds) {
    return () -> {
      Thread.sleep((long) (1000 * seconds));
      return "hello";
    };
  }
}

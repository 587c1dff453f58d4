package limiterd;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.grpc.Status;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import limiterd.testing.FakeDaemon;
import limiterd.testing.FakeDaemon.Call;
import limiterd.testing.TestDaemon;
import org.junit.jupiter.api.Test;

/** The helpers for an application's tests. The conformance suite covers the client itself. */
class TestingTest {
  private final FakeDaemon fake = new FakeDaemon();
  private final Client client = Client.builder().channel(fake).failOpen(false).build();

  @Test
  void theFakeDeniesAndCanBeDown() {
    List<Request> ann = List.of(Request.of("ann"));
    fake.deny("ann", 1, Duration.ofSeconds(7));
    assertTrue(client.allowAll(ann).allowed());
    assertEquals("7", client.allowAll(ann).headers().get("retry-after"));
    fake.fail(Status.UNAVAILABLE);
    Decision decision = client.allow(Request.of("bo"));
    assertFalse(decision.allowed());
    assertTrue(decision.error().isPresent());
  }

  @Test
  void theFakeKeepsEachItemAndCanRefuseTokens() {
    client.settle(List.of(Request.of("ann").cost(3)), List.of(Request.of("bo").tier("pro")));
    assertEquals(
        List.of(new Call("Charge", "ann", "", 3, ""), new Call("Refund", "bo", "", 1, "pro")),
        fake.calls());
    fake.fail(Status.UNAUTHENTICATED);
    assertThrows(LimiterException.Unauthorized.class, () -> client.allow(Request.of("ann")));
  }

  @Test
  void failingToStartIsAnError() {
    assertThrows(IOException.class, () -> TestDaemon.start("--strategy", "nope"));
  }
}

package limiterd;

import io.grpc.Status;
import io.grpc.StatusRuntimeException;

/** A call that gave no result. */
public class LimiterException extends RuntimeException {
  private static final long serialVersionUID = 1;

  LimiterException(String message, Throwable cause) {
    super(message, cause);
  }

  /** A connection that breaks can end a call with any of the other codes. */
  static LimiterException from(String address, StatusRuntimeException cause) {
    Status status = cause.getStatus();
    String message = "limiterd at " + address + ": " + cause.getMessage();
    return switch (status.getCode()) {
      case UNAUTHENTICATED, PERMISSION_DENIED -> new Unauthorized(message, cause);
      case NOT_FOUND -> new NotFound(message, cause);
      case INVALID_ARGUMENT, OUT_OF_RANGE -> new InvalidArgument(message, cause);
      case FAILED_PRECONDITION, RESOURCE_EXHAUSTED, UNIMPLEMENTED ->
          new LimiterException(message, cause);
      default -> new Unavailable(message, cause);
    };
  }

  /** No daemon answered in time. The call may have counted. */
  public static final class Unavailable extends LimiterException {
    private static final long serialVersionUID = 1;

    Unavailable(String message, Throwable cause) {
      super(message, cause);
    }
  }

  /** The token is missing or wrong, or the call is outside its role or scope. */
  public static final class Unauthorized extends LimiterException {
    private static final long serialVersionUID = 1;

    Unauthorized(String message, Throwable cause) {
      super(message, cause);
    }
  }

  /** There is no such policy. */
  public static final class NotFound extends LimiterException {
    private static final long serialVersionUID = 1;

    NotFound(String message, Throwable cause) {
      super(message, cause);
    }
  }

  /** A field is outside what is accepted, as a key that is empty or too long. */
  public static final class InvalidArgument extends LimiterException {
    private static final long serialVersionUID = 1;

    InvalidArgument(String message, Throwable cause) {
      super(message, cause);
    }
  }

  /** A lease or an outgoing request was denied. */
  public static final class RateLimited extends LimiterException {
    private static final long serialVersionUID = 1;
    private final transient Decision decision;

    RateLimited(Decision decision) {
      super("denied by limiterd: " + decision.reason(), null);
      this.decision = decision;
    }

    /** The denial. */
    public Decision decision() {
      return decision;
    }
  }
}

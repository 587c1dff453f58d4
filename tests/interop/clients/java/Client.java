import io.grpc.CallOptions;
import io.grpc.ChannelCredentials;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.MethodDescriptor;
import io.grpc.TlsChannelCredentials;
import io.grpc.stub.ClientCalls;
import java.io.ByteArrayInputStream;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.util.concurrent.TimeUnit;

/** Makes CALLS calls of Allow with grpc-java. An empty AUTHORITY or CA_FILE is left out. */
final class Client {
  /** Always asks for one key, and ignores the answer. */
  private static final class OneKey implements MethodDescriptor.Marshaller<String> {
    @Override
    public InputStream stream(String unused) {
      return new ByteArrayInputStream(new byte[] {0x0a, 3, 'k', 'e', 'y'});
    }

    @Override
    public String parse(InputStream answer) {
      return "";
    }
  }

  private Client() {}

  public static void main(String[] arguments) throws IOException {
    String authority = arguments[2];
    String caFile = arguments[3];
    ChannelCredentials credentials =
        caFile.isEmpty()
            ? InsecureChannelCredentials.create()
            : TlsChannelCredentials.newBuilder().trustManager(new File(caFile)).build();
    ManagedChannelBuilder<?> builder = Grpc.newChannelBuilder(arguments[1], credentials);
    if (!authority.isEmpty()) {
      builder.overrideAuthority(authority);
    }
    ManagedChannel channel = builder.build();
    MethodDescriptor<String, String> allow =
        MethodDescriptor.newBuilder(new OneKey(), new OneKey())
            .setType(MethodDescriptor.MethodType.UNARY)
            .setFullMethodName("limiter.v1.Limiter/Allow")
            .build();
    for (int call = 0; call < Integer.parseInt(arguments[0]); call++) {
      CallOptions options = CallOptions.DEFAULT.withDeadlineAfter(30, TimeUnit.SECONDS);
      ClientCalls.blockingUnaryCall(channel, allow, options, "");
    }
    channel.shutdownNow();
  }
}

// Makes CALLS calls of Allow with grpc-go. An empty AUTHORITY or CA_FILE is left out.
package main

import (
	"context"
	"log"
	"net"
	"os"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// toLocalhost checks the certificate for localhost, whatever the authority is.
type toLocalhost struct {
	credentials.TransportCredentials
}

func (tls toLocalhost) ClientHandshake(
	ctx context.Context, _ string, raw net.Conn,
) (net.Conn, credentials.AuthInfo, error) {
	return tls.TransportCredentials.ClientHandshake(ctx, "localhost", raw)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	calls, target, authority, caFile := must(strconv.Atoi(os.Args[1])), os.Args[2], os.Args[3], os.Args[4]
	security := insecure.NewCredentials()
	if caFile != "" {
		security = toLocalhost{must(credentials.NewClientTLSFromFile(caFile, ""))}
	}
	channel := must(grpc.NewClient(target, grpc.WithTransportCredentials(security), grpc.WithAuthority(authority)))
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	for range calls {
		// A string's wrapper has the key's field number.
		err := channel.Invoke(ctx, "/limiter.v1.Limiter/Allow", wrapperspb.String("key"), &emptypb.Empty{})
		if err != nil {
			log.Fatal(err)
		}
	}
}

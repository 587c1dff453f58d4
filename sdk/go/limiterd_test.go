// What is Go's alone, and the fake. The conformance suite covers the rest.
package limiterd_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"limiterd"
	"limiterd/limiterdtest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func expect(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestInterceptorsLimitCallsAndStreams(t *testing.T) {
	address := limiterdtest.Daemon(t, "--set", "capacity=2,refillPerSec=1/h")
	client := must(limiterd.New(limiterd.Config{Address: address}))
	byPeer := func(context.Context, string) *limiterd.Request { return &limiterd.Request{} }
	server := grpc.NewServer(
		grpc.UnaryInterceptor(client.UnaryInterceptor(byPeer)),
		grpc.StreamInterceptor(client.StreamInterceptor(byPeer)),
	)
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go server.Serve(listener)
	defer server.Stop()

	plain := grpc.WithTransportCredentials(insecure.NewCredentials())
	service := grpc_health_v1.NewHealthClient(must(grpc.NewClient(listener.Addr().String(), plain)))
	ctx, request := t.Context(), new(grpc_health_v1.HealthCheckRequest)
	var headers metadata.MD
	for _, want := range []codes.Code{codes.OK, codes.ResourceExhausted} {
		_, err := service.Check(ctx, request, grpc.Header(&headers))
		expect(t, status.Code(err), want)
		_, err = must(service.Watch(ctx, request)).Recv()
		expect(t, status.Code(err), want)
	}
	expect(t, headers.Get("x-ratelimit-remaining"), []string{"0"})
	expect(t, must(client.GetKey(ctx, limiterd.Request{Key: "127.0.0.1"})).Used, uint64(2))
}

func TestACallerThatGivesUpDoesNotFailOpen(t *testing.T) {
	client := must(limiterd.New(limiterd.Config{Address: limiterdtest.Daemon(t)}))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	decision, err := client.Allow(ctx, limiterd.Request{Key: "ann"})
	expect(t, decision.Allowed, false)
	expect(t, err, context.Canceled)
}

func TestTheFakeServesMiddlewareAndCanFail(t *testing.T) {
	var fake limiterdtest.Fake
	client := must(limiterd.New(limiterd.Config{Conn: &fake, FailClosed: true}))
	site := client.Middleware(limiterd.ByHeader("api", "x-user"))(http.NotFoundHandler())
	get := func() *httptest.ResponseRecorder {
		request, response := httptest.NewRequest("GET", "/", nil), httptest.NewRecorder()
		request.Header.Set("x-user", "ann")
		site.ServeHTTP(response, request)
		return response
	}
	fake.Deny("ann", 1, 7*time.Second)
	expect(t, get().Code, 404)
	expect(t, get().Header().Get("retry-after"), "7")
	expect(t, fake.Calls()[1], limiterdtest.Call{Method: "Allow", Key: "ann", Policy: "api", Cost: 1})
	fake.Fail(codes.Unavailable)
	expect(t, get().Code, 503)
	fake.Fail(codes.Unauthenticated)
	_, err := client.Charge(t.Context(), limiterd.Usage{Key: "bo", Cost: 3})
	expect(t, errors.Is(err, limiterd.ErrUnauthorized), true)
	expect(t, fake.Calls()[3], limiterdtest.Call{Method: "Charge", Key: "bo", Cost: 3})
}

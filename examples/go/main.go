// A web service that limits each x-user with the middleware in ratelimit.go.
package main

//go:generate buf generate

import (
	"cmp"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
)

// user stands in for a real service's own authentication.
func user(r *http.Request) string {
	// gRPC cannot send a key that is not UTF-8, and that failure must not be a way round the limit.
	return strings.ToValidUTF8(cmp.Or(r.Header.Get("x-user"), "anonymous"), "\uFFFD")
}

func hello(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprintln(w, "hello")
}

func main() {
	addresses := strings.Split(cmp.Or(os.Getenv("LIMITERD_ADDR"), "127.0.0.1:50051"), ",")
	// When no daemon answers, serve everyone. A login page should refuse everyone instead.
	failOpen := os.Getenv("FAIL_CLOSED") != "1"
	limit, err := NewRateLimit(addresses, user, failOpen)
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+cmp.Or(os.Getenv("PORT"), "8080"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening on", listener.Addr())
	log.Fatal(http.Serve(listener, limit.Wrap(http.HandlerFunc(hello))))
}

// A service that limits each x-user. A real one takes the user from its authentication.
package main

import (
	"cmp"
	"fmt"
	"log"
	"net/http"
	"os"

	"limiterd"
)

func main() {
	client, err := limiterd.New(limiterd.Config{})
	if err != nil {
		log.Fatal(err)
	}
	limit := client.Middleware(limiterd.ByHeader("", "x-user"))

	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	log.Fatal(http.ListenAndServe("127.0.0.1:"+cmp.Or(os.Getenv("PORT"), "8080"), limit(hello)))
}

// Drives the Go library.
package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"limiterd"
	pb "limiterd/gen/limiter/v1"
)

type command struct {
	Do, Address, Token, PEM, URL, Key, Policy, Tier, Priority, ID string
	FailOpen                                                      bool    `json:"fail_open"`
	MaxWait                                                       float64 `json:"max_wait"`
	Cost                                                          uint64
	Amount, Seconds, Port, Calls                                  int64
	Bare                                                          bool
	Items, Charges, Refunds                                       []command
	Limits                                                        []string
	Trusted                                                       []netip.Prefix
}

type fields = map[string]any

var (
	ctx    = context.Background()
	client *limiterd.Client
	lease  *limiterd.Lease
	bare   pb.LimiterClient
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func each[From, To any](all []From, convert func(From) To) (converted []To) {
	for _, it := range all {
		converted = append(converted, convert(it))
	}
	return converted
}

func (c command) request() limiterd.Request {
	wait := time.Duration(c.MaxWait * 1e9)
	return limiterd.Request{Key: c.Key, Policy: c.Policy, Cost: c.Cost, Tier: c.Tier, Priority: c.Priority, ID: c.ID, MaxWait: wait}
}

func (c command) usage() limiterd.Usage {
	return limiterd.Usage{Key: c.Key, Policy: c.Policy, Cost: c.Cost, ID: c.ID}
}

func decision(it limiterd.Decision, err error) (fields, error) {
	return fields{
		"allowed": it.Allowed, "reason": it.Reason, "limit": it.Limit, "remaining": it.Remaining,
		"retry_after": it.RetryAfter.Seconds(), "duplicate": it.Duplicate, "failed": it.Err != nil,
	}, err
}

func verdicts(batch limiterd.Batch, err error) (fields, error) {
	signs := each(batch.Decisions, func(it limiterd.Decision) string { return map[bool]string{true: "+", false: "-"}[it.Allowed] })
	return fields{"verdicts": strings.Join(signs, "")}, err
}

func balance(it limiterd.Balance, err error) (fields, error) {
	return fields{"used": it.Used, "duplicate": it.Duplicate, "crossed": strings.Trim(fmt.Sprint(it.Crossed), "[]")}, err
}

func (c command) connect() {
	config := limiterd.Config{Address: c.Address, Token: c.Token, FailClosed: !c.FailOpen}
	if c.PEM != "" {
		config.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		config.TLS.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(c.PEM, c.PEM+".key"))}
		config.TLS.RootCAs.AppendCertsFromPEM(must(os.ReadFile(c.PEM)))
	}
	client = must(limiterd.New(config))
	plain := grpc.WithTransportCredentials(insecure.NewCredentials())
	bare = pb.NewLimiterClient(must(grpc.NewClient("passthrough:///"+cmp.Or(c.Address, "unused"), plain)))
}

func (c command) serve() {
	limits := each(c.Limits, func(policy string) limiterd.Limit {
		return func(r *http.Request) *limiterd.Request {
			key := r.Header.Get("x-user")
			if policy == "by-address" {
				key = limiterd.ClientAddress(r, c.Trusted...)
			}
			cost, _ := strconv.ParseUint(r.Header.Get("x-cost"), 10, 64)
			return &limiterd.Request{Policy: policy, Key: key, Cost: cost, Tier: r.Header.Get("x-tier")}
		}
	})
	hello := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		length, _ := time.ParseDuration(r.Header.Get("x-sleep") + "s")
		time.Sleep(length)
		fmt.Fprint(w, "hello")
	})
	go http.Serve(must(net.Listen("tcp", fmt.Sprint("127.0.0.1:", c.Port))), client.Middleware(limits...)(hello))
}

func (c command) time() float64 {
	call := func() uint64 { return must(client.Allow(ctx, limiterd.Request{Key: "ann"})).Remaining }
	if c.Bare {
		call = func() uint64 { return must(bare.Allow(ctx, &pb.AllowRequest{Key: "ann"})).GetRemaining() }
	}
	times := make([]time.Duration, c.Calls)
	for place := range times {
		started := time.Now()
		if call() == 0 {
			panic("it got no verdict")
		}
		times[place] = time.Since(started)
	}
	slices.Sort(times)
	return times[c.Calls/2].Seconds() * 1e6
}

func (c command) run() (fields, error) {
	items := each(c.Items, command.request)
	switch c.Do {
	case "connect":
		c.connect()
	case "allow":
		return decision(client.Allow(ctx, c.request()))
	case "allow_all":
		return verdicts(client.AllowAll(ctx, items...))
	case "allow_each":
		return verdicts(client.AllowEach(ctx, items...))
	case "allow_stream":
		var all limiterd.Batch
		for it, err := range client.AllowStream(ctx, slices.Values(items)) {
			all.Decisions, all.Err = append(all.Decisions, it), err
		}
		return verdicts(all, all.Err)
	case "charge":
		return balance(client.Charge(ctx, c.usage()))
	case "refund":
		return balance(client.Refund(ctx, c.usage()))
	case "settle":
		return balance(must(client.Settle(ctx, each(c.Charges, command.usage), each(c.Refunds, command.usage))).Charges[0], nil)
	case "credit":
		it, err := client.Credit(ctx, c.Policy, c.Key, c.Amount, c.ID)
		return fields{"credit": it.Credit, "duplicate": it.Duplicate}, err
	case "back_off":
		return fields{}, client.BackOff(ctx, c.Policy, c.Key, time.Duration(c.Seconds)*time.Second)
	case "reset_key":
		return fields{}, client.ResetKey(ctx, c.Policy, c.Key)
	case "get_key":
		it, err := client.GetKey(ctx, c.request())
		return fields{"used": it.Used, "strategy": it.Strategy}, err
	case "list_strategies":
		all, err := client.ListStrategies(ctx)
		return fields{"count": len(all)}, err
	case "list_policies":
		page, err := client.Stub().ListPolicies(ctx, new(pb.ListPoliciesRequest))
		return fields{"count": len(page.GetPolicies())}, err
	case "acquire":
		it, err := client.Acquire(ctx, c.request())
		if err != nil {
			return nil, err
		}
		lease = it
		return decision(it.Decision, nil)
	case "lost":
		return fields{"lost": context.Cause(lease.Context()) == limiterd.ErrLeaseLost}, nil
	case "release":
		lease.Release()
	case "serve":
		c.serve()
	case "fetch":
		response, err := (&http.Client{Transport: &limiterd.Transport{Client: client, Policy: c.Policy}}).Get(c.URL)
		if err != nil {
			return nil, err
		}
		return fields{"status": response.StatusCode}, response.Body.Close()
	case "time":
		return fields{"us": c.time()}, nil
	}
	return fields{}, nil
}

func kind(err error) string {
	for it, name := range map[error]string{
		limiterd.ErrUnavailable: "unavailable", limiterd.ErrUnauthorized: "unauthorized",
		limiterd.ErrNotFound: "not_found", limiterd.ErrInvalidArgument: "invalid",
	} {
		if errors.Is(err, it) {
			return name
		}
	}
	if _, ok := errors.AsType[*limiterd.RateLimitedError](err); ok {
		return "rate_limited"
	}
	return "other"
}

func main() {
	for input := json.NewDecoder(os.Stdin); ; {
		var it command
		if input.Decode(&it) != nil {
			return
		}
		result, err := it.run()
		if err != nil {
			result = fields{"error": kind(err), "message": err.Error()}
		}
		fmt.Println(string(must(json.Marshal(result))))
	}
}

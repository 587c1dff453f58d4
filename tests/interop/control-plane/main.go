// Command control-plane is go-control-plane's own xDS server, under mutual TLS, for the tests.
//
// Its arguments are an address, and a folder that holds ca, cert and key. Each line of its input is a snapshot for the
// node "gateway": a version, and then a JSON list of RateLimitConfig. It prints each ACK and NACK that it gets.
package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"strings"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	ratelimit "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/encoding/protojson"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func mutualTLS(folder string) grpc.ServerOption {
	clients := x509.NewCertPool()
	clients.AppendCertsFromPEM(must(os.ReadFile(filepath.Join(folder, "ca"))))
	own := must(tls.LoadX509KeyPair(filepath.Join(folder, "cert"), filepath.Join(folder, "key")))
	return grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{own},
		ClientCAs:    clients,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}))
}

func report(_ context.Context, _ int64, request *discovery.DiscoveryRequest) error {
	if request.ErrorDetail != nil {
		fmt.Printf("NACK, still at %s: %s\n", request.VersionInfo, request.ErrorDetail.Message)
	} else if request.ResponseNonce != "" {
		fmt.Printf("ACK %s\n", request.VersionInfo)
	}
	return nil
}

func snapshot(line string) *cache.Snapshot {
	version, list, _ := strings.Cut(line, " ")
	var texts []json.RawMessage
	check(json.Unmarshal([]byte(list), &texts))
	configs := []types.Resource{}
	for _, text := range texts {
		config := &ratelimit.RateLimitConfig{}
		check(protojson.Unmarshal(text, config))
		configs = append(configs, config)
	}
	return must(cache.NewSnapshot(version, map[resource.Type][]types.Resource{resource.RateLimitConfigType: configs}))
}

func main() {
	ctx := context.Background()
	snapshots := cache.NewSnapshotCache(true, cache.IDHash{}, nil)
	grpcServer := grpc.NewServer(mutualTLS(os.Args[2]))
	xds := server.NewServer(ctx, snapshots, server.CallbackFuncs{StreamRequestFunc: report})
	discovery.RegisterAggregatedDiscoveryServiceServer(grpcServer, xds)
	listener := must(net.Listen("tcp", os.Args[1]))
	go func() { check(grpcServer.Serve(listener)) }()

	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		check(snapshots.SetSnapshot(ctx, "gateway", snapshot(lines.Text())))
	}
}

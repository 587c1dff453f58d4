# A site on port 8000 that asks limiterd, on 8080, about each request, in front of an application on 3000.
static_resources:
  listeners:
    - address:
        socket_address: { address: 127.0.0.1, port_value: 8000 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: site
                # Envoy then adds the end user's address to X-Forwarded-For.
                use_remote_address: true
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes:
                        - match: { prefix: / }
                          route: { cluster: application }
                http_filters:
                  # Set X-Plan from your own records, or strip it.
                  - name: envoy.filters.http.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations:
                        request_mutations: [{ remove: x-plan }]
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      http_service:
                        path_prefix: /check/site-envoy
                        # The timeout must be longer than the check's max_wait and any pacing delay together.
                        server_uri: { uri: "http://limiterd", cluster: limiterd, timeout: 5s }
                        # The secret of a token, if limiterd asks for one.
                        authorization_request:
                          headers_to_add: [{ key: x-limiterd-token, value: your-secret }]
                      # All headers go to limiterd, so that it sees whichever spelling the application might read.
                      allowed_headers:
                        patterns: [{ safe_regex: { regex: ".*" } }]
                      # When limiterd cannot be reached, requests pass. Remove this line to answer 502 instead.
                      failure_mode_allow: true
                      status_on_error: { code: BadGateway }
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: application
      load_assignment:
        cluster_name: application
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 3000 }
    - name: limiterd
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          # Less than limiterd's --keep-alive, so that Envoy is the one to close.
          common_http_protocol_options: { idle_timeout: 20s }
          explicit_http_config: { http_protocol_options: {} }
      load_assignment:
        cluster_name: limiterd
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 8080 }

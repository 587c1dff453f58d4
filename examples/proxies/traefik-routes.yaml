# Asks limiterd, on port 8080, about each request, in front of an application on 3000.
#
# When limiterd cannot be reached, every request gets 500. Traefik has no setting that would let them pass,
# so run two daemons or more behind one address.
http:
  routers:
    site:
      rule: PathPrefix(`/`)
      middlewares: [no-plan, token, limiterd, no-token]
      service: application

  middlewares:
    # Set X-Plan from your own records, or strip it.
    no-plan:
      headers:
        customRequestHeaders:
          X-Plan: ""
    # The secret of a token, if limiterd asks for one. It is taken off again, so that the application never sees it.
    token:
      headers:
        customRequestHeaders:
          X-Limiterd-Token: your-secret
    no-token:
      headers:
        customRequestHeaders:
          X-Limiterd-Token: ""
    limiterd:
      forwardAuth:
        address: http://127.0.0.1:8080/check/site
        # Traefik then replaces the X-Forwarded headers that the end user sent.
        trustForwardHeader: false
        maxResponseBodySize: 4096

  services:
    application:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000

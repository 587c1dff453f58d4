# A site on port 8000. Start Traefik in this folder, where it finds its routes.
entryPoints:
  site:
    address: 127.0.0.1:8000

providers:
  file:
    filename: traefik-routes.yaml

global:
  checkNewVersion: false

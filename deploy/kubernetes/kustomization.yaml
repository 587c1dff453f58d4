# A fleet of three daemons on one Valkey. docs/deploying.md says how to use it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - daemons.yaml
  - services.yaml
  # Leave this out if you have a Redis or Valkey, and put its URL below.
  - store.yaml

images:
  # Build it from deploy/Dockerfile, and name your registry here.
  - name: limiterd
    newName: registry.example/limiterd
    newTag: 0.1.0

configMapGenerator:
  - name: limiterd
    files: [limits.toml, tokens.toml]
    # The name stays the same, so running daemons reload an edit and nothing restarts.
    options:
      disableNameSuffixHash: true

secretGenerator:
  - name: limiterd-store
    literals: ["url=redis://limiterd-store:6379"]

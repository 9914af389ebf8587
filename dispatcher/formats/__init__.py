"""Reading and writing job files, fleet files, scenarios and Kubernetes manifests."""

"""The cluster's nodes, pods and events, kept current by watches."""

"""What surrounds every gRPC call."""

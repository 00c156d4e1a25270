"""The client side of a remote run over ssh. The worker side is `resources/workers/worker.sh`."""

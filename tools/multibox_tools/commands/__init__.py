"""One file a command. Each parses options, calls a public function and prints; heavy imports wait until it runs."""
